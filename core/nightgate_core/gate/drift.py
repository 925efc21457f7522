"""Watches one version's live traffic by itself. What this finds is an alert, never a rollback."""

import math
from collections import deque
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from nightgate_core.data.rows import join, row_count, take
from nightgate_core.data.tensors import Tensors
from nightgate_core.gate.agreement import is_flat
from nightgate_core.gate.rollback import SHORT_WINDOW_ROWS
from nightgate_core.statistics.distribution import describe, distance
from nightgate_core.statistics.summaries import Distribution

WINDOW_ROWS = 5000
MIN_ROWS = 500
BASELINE_ROWS = 2000  # For a model that came with no reference.
# Sampling noise passes this many times sqrt(1/n + 1/m) in one look in a million.
_NOISE = math.sqrt(math.log(2 / 1e-6) / 2)


class Drift(Struct, frozen=True):
    """`value` is the largest change in the share of rows in any part of the column."""

    drifted: bool
    part: str
    value: float
    limit: float


class DriftWindow:
    """The latest distinct rows of some columns. With no reference, the first rows become one."""

    def __init__(self, reference: Mapping[str, Distribution] | None) -> None:
        self.reference = reference
        self.rows = 0
        self._parts: deque[Tensors] = deque()

    def add(self, columns: Tensors) -> None:
        if not (rows := row_count(columns)):
            return
        parts = self._parts
        if parts and parts[-1].keys() != columns.keys():
            return  # An output whose width varies has no fixed columns to follow.
        if parts and (row_count(parts[-1]) or 0) < SHORT_WINDOW_ROWS // 5:  # Keeps the parts few.
            columns = join([parts.pop(), columns])
        parts.append(columns)
        self.rows += rows
        if self.reference is None and self.rows >= BASELINE_ROWS:
            self.reference = {name: describe(cells) for name, cells in self.latest().items()}
            parts.clear()
            self.rows = 0
        while parts and self.rows - (oldest := row_count(parts[0]) or 0) >= WINDOW_ROWS:
            parts.popleft()
            self.rows -= oldest

    def latest(self, rows: int = WINDOW_ROWS) -> Tensors:
        return take(join(list(self._parts)), slice(-rows, None)) if self._parts else {}

    def drift(self, max_drift: float) -> dict[str, Drift]:
        """Empty while there is too little data."""
        if self.reference is None or self.rows < MIN_ROWS:
            return {}
        found = {}
        for name, cells in self.latest().items():
            if (reference := self.reference.get(name)) and reference.rows:
                value, part = distance(reference, cells)
                limit = max(max_drift, _NOISE * math.sqrt(1 / len(cells) + 1 / reference.rows))
                found[name] = Drift(value > limit, part, round(value, 4), round(limit, 4))
        return found

    def collapsed(self) -> list[str]:
        """Outputs that give one value for all of the latest rows, and did not always."""
        if self.rows < SHORT_WINDOW_ROWS:
            return []
        flat = []
        for name, cells in self.latest(SHORT_WINDOW_ROWS).items():
            finite, reference = cells[np.isfinite(cells)], (self.reference or {}).get(name)
            usual = [[reference.quantile(0.05)], [reference.quantile(0.95)]] if reference else []
            if (
                len(finite)
                and is_flat(finite[:, None])
                and not (usual and is_flat(np.array(usual)))
            ):
                flat.append(name)
        return flat
