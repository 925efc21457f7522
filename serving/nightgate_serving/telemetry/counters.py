"""Counters in a mapped file for each worker, so that a killed worker's counts are not lost."""

import bisect
import mmap
import os
import uuid
from collections import defaultdict
from pathlib import Path

import numpy as np
import orjson

from nightgate_core.data.tensors import Array

Series = tuple[str, tuple[tuple[str, str], ...]]  # A name and its labels.

BUCKETS = tuple(10 * 1.8**power for power in range(33))  # TensorFlow Serving's.
_CELL_BYTES = 8
_CAPACITY_BYTES = 64 << 20  # Address space only: the file is sparse.


class LatencyHistogram:
    """A cell for each bucket, one for larger values, and the sum."""

    __slots__ = ("_cells",)

    def __init__(self, cells: "memoryview[float]") -> None:
        self._cells = cells

    def add(self, value: float) -> None:
        cells = self._cells
        cells[bisect.bisect_left(BUCKETS, value)] += 1
        cells[-1] += value

    def add_all(self, values: list[float]) -> None:
        """Quick when all are in one bucket, as the latencies of one batch mostly are."""
        cells, lowest = self._cells, bisect.bisect_left(BUCKETS, min(values))
        if lowest == bisect.bisect_left(BUCKETS, max(values)):
            cells[lowest] += len(values)
        else:
            for value in values:
                cells[bisect.bisect_left(BUCKETS, value)] += 1
        cells[-1] += sum(values)


class Counters:
    """Make series on the event loop only. Each series then needs one writer at a time."""

    def __init__(self, folder: Path) -> None:
        stem = folder / uuid.uuid4().hex
        self._file = os.open(stem.with_suffix(".cells"), os.O_RDWR | os.O_CREAT)
        os.truncate(self._file, _CAPACITY_BYTES)
        self._cells = memoryview(mmap.mmap(self._file, _CAPACITY_BYTES)).cast("d")
        self._index = stem.with_suffix(".index").open("ab", buffering=0)
        self._series: dict[Series, memoryview[float]] = {}
        self._used = 0

    def counter(self, name: str, **labels: str) -> "memoryview[float]":
        """Add to its only cell."""
        return self._allocate((name, tuple(labels.items())), 1)

    def histogram(self, name: str, **labels: str) -> LatencyHistogram:
        return LatencyHistogram(self._allocate((name, tuple(labels.items())), len(BUCKETS) + 2))

    def _allocate(self, series: Series, size: int) -> "memoryview[float]":
        if series not in self._series:
            start, blank = self._used, bytes(size * _CELL_BYTES)
            self._used += size
            try:
                # Touching a mapped page that a full disk cannot back would kill the process.
                os.pwrite(self._file, blank, start * _CELL_BYTES)
                self._index.write(orjson.dumps([*series, start, size]) + b"\n")
                self._series[series] = self._cells[start : self._used]
            except OSError:
                return memoryview(bytearray(blank)).cast("d")
        return self._series[series]


def read_totals(folder: Path) -> dict[Series, Array]:
    """Summed over every worker that this server has had."""
    parts: dict[Series, list[Array]] = defaultdict(list)
    for index in folder.glob("*.index"):
        entries = [orjson.loads(line) for line in index.read_bytes().split(b"\n")[:-1]]
        used = max((start + size for *_, start, size in entries), default=0)
        cells = np.fromfile(index.with_suffix(".cells"), np.float64, used)
        for name, labels, start, size in entries:
            parts[name, tuple(map(tuple, labels))].append(cells[start : start + size])
    return {series: np.sum(arrays, axis=0) for series, arrays in sorted(parts.items())}
