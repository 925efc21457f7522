"""Watches one version's live traffic by itself. What this finds is an alert, never a rollback."""

import math
from collections.abc import Container, Mapping

import numpy as np
from msgspec import Struct

from nightgate_core.data.rows import join, row_count, take
from nightgate_core.data.tensors import Array, Tensors, as_text, strings
from nightgate_core.data.values import MISSING_SPELLINGS, UNKNOWN, Spellings
from nightgate_core.statistics.distribution import describe, distance
from nightgate_core.statistics.summaries import Distribution, Variation
from nightgate_core.statistics.variation import magnitude, watched

WINDOW_ROWS = 5000
MIN_ROWS = 500
BASELINE_ROWS = 2000  # For a model that came with no reference.
# Sampling noise passes this many times sqrt(1/n + 1/m) in one look in a million.
_NOISE = math.sqrt(math.log(2 / 1e-6) / 2)
_RARE = "\0"  # Stands for every category that the reference lacks, however long its text.
_EMPTY_SHARE, _USUALLY_PRESENT_SHARE = 0.95, 0.2
_UNIT_FACTOR = 3  # Beyond the largest or smallest stretch of the table.
_CALENDAR_VALUES = 31


class Drift(Struct, frozen=True):
    """`value` is the largest change in the share of rows in any part of the column.

    `usual` and `present` describe that part in figures. They never quote a category.
    """

    drifted: bool
    part: str
    value: float
    limit: float
    usual: str = ""
    present: str = ""


class Window:
    """The latest rows of some columns."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._parts: list[Tensors] = []
        self._rows = 0

    def __len__(self) -> int:
        return min(self._rows, self._max_rows)

    def add(self, columns: Tensors) -> None:
        # An output whose width varies has no fixed columns to follow.
        if (rows := row_count(columns)) and (
            not self._parts or self._parts[0].keys() == columns.keys()
        ):
            self._parts.append(columns)
            self._rows += rows
            if self._rows > 2 * self._max_rows or len(self._parts) > 100:
                self.latest()

    def latest(self) -> Tensors:
        if len(self._parts) > 1 or self._rows > self._max_rows:
            kept = take(join(self._parts), slice(-self._max_rows, None))
            self._parts, self._rows = [{k: a.copy() for k, a in kept.items()}], len(self)
        return self._parts[0] if self._parts else {}


class DriftWindow:
    """Compares the latest rows of some columns with what is usual for them.

    With no reference, the first rows become one.
    """

    def __init__(
        self, held_out: Mapping[str, Distribution] | None, usual: Mapping[str, Variation]
    ) -> None:
        self.held_out = held_out
        self._usual = {name: usual.get(name) or _steady(d) for name, d in (held_out or {}).items()}
        # Exports from 0.1.0, which have no variations, take another spelling for another category.
        self._reads_any_spelling = bool(usual)
        self._spellings: dict[str, tuple[Spellings, list[str]]] = {}
        self.distinct, self.recent = Window(WINDOW_ROWS), Window(MIN_ROWS)

    def add(self, columns: Tensors, new_rows: Array) -> None:
        """`new_rows` are those never seen before. Emptying a column makes the rest repeat."""
        columns = {name: self._compact(name, cells) for name, cells in columns.items()}
        self.recent.add(columns)
        self.distinct.add(take(columns, new_rows))
        if self.held_out is None and len(self.distinct) >= BASELINE_ROWS:
            self.held_out = {
                name: describe(cells) for name, cells in self.distinct.latest().items()
            }
            self._usual = {name: _steady(reference) for name, reference in self.held_out.items()}
            self.distinct = Window(WINDOW_ROWS)

    def drift(
        self, max_drift: float, *, are_recent_rows_varied: bool, unitless: Container[str] = ()
    ) -> dict[str, Drift]:
        """A column is left out while there is too little data. Probabilities are `unitless`."""
        found = {}
        for name, cells in self.distinct.latest().items() if len(self.distinct) >= MIN_ROWS else ():
            if (usual := self._usual.get(name)) and usual.whole.rows:
                found[name] = _judge_shift(cells, usual, max_drift)
        if are_recent_rows_varied and len(self.recent) >= MIN_ROWS:
            for name, cells in self.recent.latest().items():
                if (held_out := (self.held_out or {}).get(name)) and held_out.rows:
                    gross = _judge_emptiness(cells, held_out)
                    if not gross and name not in unitless:
                        gross = _judge_unit(cells, self._usual[name])
                    found |= {name: gross} if gross else {}
        return found

    def _compact(self, name: str, cells: Array) -> Array:
        """Text becomes the reference's spelling of its category, as the model would read it."""
        if not cells.dtype.hasobject:
            return watched(cells)
        if name not in self._spellings:
            usual = self._usual.get(name)
            known = ["", *(usual.whole.categories if usual else ())]
            self._spellings[name] = Spellings(known, MISSING_SPELLINGS), known
        (spellings, known), values = self._spellings[name], cells.ravel().tolist()
        names = {}
        for value in set(values):
            place = spellings.place(text := as_text(value))
            is_known = place != UNKNOWN and (self._reads_any_spelling or known[place] == text)
            names[value] = known[place] if is_known else _RARE
        return strings([names[value] for value in values])


def _steady(reference: Distribution) -> Variation:
    """For a column about which nothing more is known."""
    size = max(abs(reference.quantile(0.1)), abs(reference.quantile(0.9)))
    return Variation(reference, 0.0, reference.missing, (size, size) if reference.edges else None)


def _judge_shift(cells: Array, usual: Variation, max_drift: float) -> Drift:
    value, part, usual_share, share = distance(usual.whole, cells)
    noise = _NOISE * math.sqrt(1 / len(cells) + 1 / usual.whole.rows)
    limit = max(max_drift + usual.distance, noise)
    was, now = f"{usual_share:.0%} of rows", f"{share:.0%} of rows"
    missing = _missing_share(cells)
    if value <= limit and missing - usual.missing > (missing_limit := max(max_drift, noise)):
        part, value, limit = "missing values", missing - usual.missing, missing_limit
        was, now = f"{usual.whole.missing:.0%} of rows", f"{missing:.0%} of rows"
    elif part in ("shift", "values out of range") and missing < 1:
        was, now = _medians(cells, usual.whole)
    return Drift(value > limit, part, round(value, 4), round(min(limit, 1), 4), was, now)


def _judge_emptiness(cells: Array, held_out: Distribution) -> Drift | None:
    missing = _missing_share(cells)
    if missing < _EMPTY_SHARE or 1 - held_out.missing < _USUALLY_PRESENT_SHARE:
        return None
    was, now = f"{held_out.missing:.0%} of rows", f"{missing:.0%} of rows"
    value, limit = missing - held_out.missing, _EMPTY_SHARE - held_out.missing
    return Drift(True, "missing values", round(value, 4), round(limit, 4), was, now)


def _judge_unit(cells: Array, usual: Variation) -> Drift | None:
    if not usual.magnitudes or cells.dtype.hasobject or _missing_share(cells) > _EMPTY_SHARE:
        return None
    numbers, edges = cells[np.isfinite(cells)].astype(np.float64), usual.whole.edges
    smallest, largest = usual.magnitudes
    sizes, reach = np.abs(numbers), (edges[-1] - edges[0]) / 2
    outside = float(((numbers < edges[0] - reach) | (numbers > edges[-1] + reach)).mean())
    # An hour or a weekday is rightly small for a while, and a month starts again at 1.
    is_calendar = len(edges) <= _CALENDAR_VALUES and bool((numbers == numbers.round()).all())
    ceiling = _UNIT_FACTOR * max(largest, 1 if is_calendar else 0)
    larger = float((sizes > ceiling).mean())
    # Each sign is a share of the rows, with the share that chance or an odd day does not reach.
    signs = [
        (0.0 if is_calendar else float((sizes * _UNIT_FACTOR < smallest).mean()), 0.97),
        (larger if ceiling else 0.0, 0.5),  # A column that is mostly zero has no usual size.
        (min(larger, outside), 0.1),
        (0.0 if is_calendar and magnitude(numbers) <= _CALENDAR_VALUES else outside, 0.5),
    ]
    for share, limit in signs:
        if share > limit:
            return Drift(True, "scale", round(share, 4), limit, *_medians(cells, usual.whole))
    return None


def _missing_share(cells: Array) -> float:
    return float((cells == "" if cells.dtype.hasobject else ~np.isfinite(cells)).mean())


def _medians(cells: Array, whole: Distribution) -> tuple[str, str]:
    """Rounded, so that they show the size of the numbers and no one caller's value."""
    levels = (0.1, 0.5, 0.9)
    present = np.quantile(cells[np.isfinite(cells)].astype(np.float64), levels)
    was, now = (
        f"a median of {middle:.2g}, mostly {low:.2g} to {high:.2g}"
        for low, middle, high in ([whole.quantile(level) for level in levels], present)
    )
    return was, now
