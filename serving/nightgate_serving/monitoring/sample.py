"""Keeps distinct live rows, in memory only and within bounds."""

from collections import deque

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_serving.ipc.messages import SampledRows

_REMEMBERED_ROWS = 50_000
_MAX_BYTES = 32 << 20
_MAX_PIECES = 2000


class SeenRows:
    """Knows at least the latest 50,000 distinct rows, and any row that keeps coming."""

    def __init__(self) -> None:
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def admit(self, sampled: SampledRows) -> Array:
        """The numbers of the rows that are new."""
        newer, older, fresh = self._newer, self._older, []
        for row, key in enumerate(sampled.keys.tolist()):
            if key not in newer:
                newer.add(key)
                if key not in older:
                    fresh.append(row)
        if len(newer) >= _REMEMBERED_ROWS:
            self._newer, self._older = set(), newer
        return np.array(fresh, np.intp)


class Sample:
    """The latest distinct rows."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._parts: deque[tuple[SampledRows, list[int], int]] = deque()
        self._keys: set[int] = set()
        self._bytes = 0

    @property
    def samples(self) -> list[SampledRows]:
        return [sampled for sampled, _, _ in self._parts]

    def add(self, sampled: SampledRows, max_displaced: int | None = None) -> None:
        """`max_displaced` keeps one burst from pushing out every other caller's rows."""
        rows = {key: row for row, key in enumerate(sampled.keys.tolist()) if key not in self._keys}
        room = self._max_rows
        if max_displaced is not None:
            room = max(self._max_rows - len(self._keys), max_displaced)
        if not (keys := list(rows)[:: -(-len(rows) // room) or 1]):
            return
        kept = sampled.only(np.array([rows[key] for key in keys]))
        self._parts.append((kept, keys, size := kept.bytes))
        self._keys.update(keys)
        self._bytes += size
        while len(self._parts) > 1 and (
            len(self._keys) - len(self._parts[0][1]) >= self._max_rows
            or self._bytes > _MAX_BYTES
            or len(self._parts) > _MAX_PIECES
        ):
            _, keys, size = self._parts.popleft()
            self._keys.difference_update(keys)
            self._bytes -= size
