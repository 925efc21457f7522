"""Keeps distinct live rows for replaying, in memory only and within bounds."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.gate.pairs import PERIOD_ROWS
from nightgate_serving.ipc.messages import SampledRows

MAX_BYTES = 32 << 20
_REMEMBERED_ROWS = 50_000
_MAX_ROWS, _MAX_PERIODS, _MAX_AGE_SECONDS = 3000, 12, 2 * 24 * 3600
_PERIOD_SECONDS, _PERIOD_BYTES = 60, MAX_BYTES // _MAX_PERIODS
# A period of large images may pass the budget, because with too few rows it could show nothing.
_MIN_PERIOD_ROWS, _MAX_PERIOD_BYTES = 32, 128 << 20
_SPREAD_COLUMNS = 64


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


class Latest:
    """The latest samples, up to a number of rows and of bytes. The newest is always kept."""

    def __init__(self, max_samples: int, max_bytes: int, max_rows: float = math.inf) -> None:
        self.samples: list[SampledRows] = []
        self._limits = max_samples, max_rows, max_bytes
        self._rows = self._bytes = 0

    def add(self, sampled: SampledRows) -> None:
        if not len(sampled):
            return
        self.samples.append(sampled)
        self._rows, self._bytes = self._rows + len(sampled), self._bytes + sampled.bytes
        max_samples, max_rows, max_bytes = self._limits
        while (count := len(self.samples)) > 1 and (
            count > max_samples or self._rows > max_rows or self._bytes > max_bytes
        ):
            oldest = self.samples.pop(0)
            self._rows, self._bytes = self._rows - len(oldest), self._bytes - oldest.bytes

    def take(self) -> list[SampledRows]:
        taken, self.samples, self._rows, self._bytes = self.samples, [], 0, 0
        return taken


@dataclass(eq=False)
class _Period:
    started: float
    samples: list[SampledRows] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(map(len, self.samples))

    @property
    def bytes(self) -> int:
        return sum(sampled.bytes for sampled in self.samples)

    @cached_property
    def spreads(self) -> dict[str, float]:
        """How much each input varies. Ask only once the period is complete."""
        cells: dict[str, list[Array]] = {}
        for sampled in self.samples:
            for name, array in sampled.inputs.items():
                if array.size:
                    table = array.reshape(len(array), -1)
                    places = np.linspace(0, table.shape[1] - 1, _SPREAD_COLUMNS).astype(int)
                    cells.setdefault(name, []).append(table[:, places])
        return {name: _spread(np.concatenate(parts)) for name, parts in cells.items()}


class PeriodSample:
    """One signature's rows, in periods that are spread evenly over the last two days.

    A burst or a probe fills only the periods in which it came, so it pushes out little else.
    """

    def __init__(self) -> None:
        self._complete: list[_Period] = []  # Oldest first.
        self._open: _Period | None = None
        self._keys: set[int] = set()

    @property
    def periods(self) -> list[list[SampledRows]]:
        """The most telling first, since a slow model may have time for only one."""
        newest_first = [*filter(None, [self._open]), *reversed(self._complete)]
        best = self._most_varied()
        return [p.samples[:] for p in sorted(newest_first, key=lambda period: period is not best)]

    def add(self, samples: list[SampledRows], now: float, min_rows: int) -> None:
        """Takes a fair share of what one worker reported."""
        period = self._open or _Period(now)
        full_rows, least_rows = max(PERIOD_ROWS, min_rows), max(_MIN_PERIOD_ROWS, min_rows)
        fresh = [new for sampled in samples if len(new := self._unseen(sampled))]
        rows, size = sum(map(len, fresh)), sum(sampled.bytes for sampled in fresh)
        if not rows:
            return
        room = max(_MAX_ROWS - len(self._keys), full_rows)
        room = min(room, max(least_rows, _PERIOD_BYTES * rows // max(size, 1)))
        period.samples += _thinned(fresh, room)
        self._keys.update(key for sampled in period.samples for key in sampled.keys.tolist())
        is_long = period.bytes >= _PERIOD_BYTES or now - period.started >= _PERIOD_SECONDS
        is_full = period.rows >= (least_rows if is_long else full_rows)
        self._open = period
        if is_full or period.bytes >= _MAX_PERIOD_BYTES:
            self._complete.append(period)
            self._open = None
            self._make_room(now, full_rows)

    def _unseen(self, sampled: SampledRows) -> SampledRows:
        rows = {key: row for row, key in enumerate(sampled.keys.tolist()) if key not in self._keys}
        return sampled.only(np.fromiter(rows.values(), np.intp, len(rows)))

    def _make_room(self, now: float, full_rows: int) -> None:
        periods = self._complete
        while len(periods) > 1:
            largest = max(periods, key=lambda period: period.rows)
            is_crowded = sum(period.rows for period in periods) > _MAX_ROWS
            if now - periods[0].started > _MAX_AGE_SECONDS:
                del periods[0]
            elif is_crowded and largest.rows > 2 * full_rows:
                largest.samples = _thinned(largest.samples, largest.rows // 2)
            elif len(periods) > _MAX_PERIODS or sum(p.bytes for p in periods) > MAX_BYTES:
                periods.remove(self._least_needed())
            else:
                break
        self._keys = {
            key for p in periods for sampled in p.samples for key in sampled.keys.tolist()
        }

    def _least_needed(self) -> _Period:
        """The one that leaves the smallest gap in time. The most varied one always stays."""
        periods, best = self._complete, self._most_varied()
        gaps = {
            period: after.started - before.started
            for before, period, after in zip(periods, periods[1:], periods[2:], strict=False)
            if period is not best
        }
        if gaps:
            return min(gaps, key=gaps.__getitem__)
        return periods[0] if periods[0] is not best else periods[-1]

    def _most_varied(self) -> _Period | None:
        """By rank in each input, so that no input's unit and no wild value decides."""

        def rank(period: _Period) -> int:
            others = (other.spreads for other in self._complete)
            return sum(
                s > other.get(name, 0) for other in others for name, s in period.spreads.items()
            )

        return max(reversed(self._complete), key=rank, default=None)


def _thinned(samples: list[SampledRows], rows: int) -> list[SampledRows]:
    """About `rows` of the rows, evenly spaced."""
    total = sum(map(len, samples))
    if total <= rows:
        return samples
    is_kept = np.zeros(total, bool)
    is_kept[np.linspace(0, total - 1, rows).astype(int)] = True
    masks = np.split(is_kept, np.cumsum([len(sampled) for sampled in samples])[:-1])
    return [
        s.only(np.flatnonzero(mask)) for s, mask in zip(samples, masks, strict=True) if mask.any()
    ]


def _spread(table: Array) -> float:
    if table.dtype.hasobject:
        return len(set(table[:, 0].tolist())) / len(table)
    return float(
        np.nan_to_num(np.real(table).astype(np.float64), posinf=0, neginf=0).std(axis=0).mean()
    )
