"""Measures which columns matter to a version, for its manifest."""

import numpy as np

from nightgate_core.data.rows import row_count, take
from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import NightgateError
from nightgate_core.runtime.adapter import ModelAdapter

# Every column costs a run over all the columns, so a wide table is measured on fewer rows.
_MAX_CELLS, _MIN_ROWS, _MAX_ROWS = 20_000_000, 5, 1000
_ROWS_A_RUN = 2048  # A run has a cost for each input, so several shuffled copies share one.


def column_importance(adapter: ModelAdapter, schema: Schema, held_out: Tensors) -> dict[str, float]:
    """How far the predictions move when one column is shuffled, as shares of 1, largest first.

    It is empty if that cannot be measured, which is no reason to hold a version back.
    """
    cells = sum(column.width or 1 for column in schema.columns) * len(schema.columns)
    if not (schema.labels and 0 < cells * _MIN_ROWS <= _MAX_CELLS):
        return {}
    random = np.random.default_rng(0)
    size = min(_MAX_CELLS // cells, _MAX_ROWS)
    rows = take(held_out, random.permutation(row_count(held_out) or 0)[:size])
    try:
        usual = adapter.predictions(adapter.served_outputs(rows), schema)
        # Labels may be in different units. Probabilities are all in one.
        scale = 1 if schema.classes else np.where(usual.std(axis=0) > 0, usual.std(axis=0), 1)
        moves: dict[str, float] = {}
        names, step = [column.name for column in schema.columns], _ROWS_A_RUN // len(usual)
        for group in (names[start : start + step] for start in range(0, len(names), step)):
            moved = adapter.predictions(adapter.served_outputs(_shuffled(rows, group)), schema)
            gaps = np.abs(moved.reshape(len(group), *usual.shape) - usual) / scale
            moves |= dict(zip(group, gaps.mean(axis=(1, 2)).tolist(), strict=True))
    except NightgateError:  # Another trainer's model may refuse a row that never occurred.
        return {}
    if not 0 < (total := sum(moves.values())) < np.inf:
        return {}
    return {name: round(moves[name] / total, 4) for name in sorted(moves, key=lambda n: -moves[n])}


def _shuffled(rows: Tensors, names: list[str]) -> Tensors:
    """A copy of the rows for each name, in which that column is moved on by one row."""
    count = row_count(rows) or 0
    copies = take(rows, np.tile(np.arange(count), len(names)))
    for place, name in enumerate(names):
        copies[name][place * count : (place + 1) * count] = np.roll(rows[name], 1, axis=0)
    return copies
