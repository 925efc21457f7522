"""Measures which columns matter to a version, for its manifest."""

import numpy as np

from nightgate_core.data.rows import row_count, take
from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import NightgateError
from nightgate_core.runtime.adapter import ModelAdapter

# Every column costs a run over all the columns, so a wide table is measured on fewer rows.
_MAX_CELLS, _MIN_ROWS, _MAX_ROWS = 20_000_000, 16, 1000


def column_importance(adapter: ModelAdapter, schema: Schema, held_out: Tensors) -> dict[str, float]:
    """How far the predictions move when one column is shuffled, as shares of 1, largest first.

    It is empty if that cannot be measured, which is no reason to hold a version back.
    """
    cells = sum(column.width or 1 for column in schema.columns) * len(schema.columns)
    if not (schema.labels and cells):
        return {}
    random = np.random.default_rng(0)
    size = min(max(_MAX_CELLS // cells, _MIN_ROWS), _MAX_ROWS)
    rows = take(held_out, random.permutation(row_count(held_out) or 0)[:size])
    try:
        usual = adapter.predictions(adapter.served_outputs(rows), schema)
        # Labels may be in different units. Probabilities are all in one.
        scale = 1 if schema.classes else np.where(usual.std(axis=0) > 0, usual.std(axis=0), 1)
        moves = {}
        for column in schema.columns:
            shuffled = rows | {column.name: np.roll(rows[column.name], 1, axis=0)}
            moved = adapter.predictions(adapter.served_outputs(shuffled), schema)
            moves[column.name] = float((np.abs(moved - usual) / scale).mean())
    except NightgateError:  # Another trainer's model may refuse a row that never occurred.
        return {}
    if not 0 < (total := sum(moves.values())) < np.inf:
        return {}
    return {name: round(moves[name] / total, 4) for name in sorted(moves, key=lambda n: -moves[n])}
