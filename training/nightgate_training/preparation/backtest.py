"""Chooses the rows for a backtest, which shows how a model does on rows unlike any that it learned.

The gate's rows lie among the training rows, in time and by user. Tomorrow's rows do not, so the
gate's figures may flatter a model. A backtest is a second, shorter fit that leaves out the latest
rows, or some of the users, and is scored on them. The published model learns those rows too.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.preparation.hashing import mix, number_bits
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import HELD_OUT_SHARE, as_draws, max_held_out_rows
from nightgate_training.preparation.timeline import spelled_time

_ENTITY_SHARE = 0.2  # There are far fewer entities than rows, so a tenth would be too noisy.
_MAX_WITHHELD_SHARE = 0.5  # A fit on less than half of the rows says little about the real one.


@dataclass(frozen=True)
class BacktestRows:
    """The rows that a backtest does not learn, and how to speak of them."""

    description: str  # Follows "rows", as in "rows from 2026-03-28 on".
    withholds: Callable[[Array], Array]  # From records to a mask.
    share: float  # Of all rows, roughly.
    unknown_column: str | None = None  # An input whose values the backtest has never seen.


def choose_backtest(scan: Scan, sample: Array, returning: str | None) -> BacktestRows | None:
    """With a time column, the latest rows show how many of tomorrow's entities are new too."""
    rows = _latest(scan, sample) or (_some_entities(scan, sample, returning) if returning else None)
    return rows if rows and 0 < rows.share <= _MAX_WITHHELD_SHARE else None


def _latest(scan: Scan, sample: Array) -> BacktestRows | None:
    if not (time := scan.roles.time):
        return None
    share = min(HELD_OUT_SHARE, max_held_out_rows(scan) / scan.rows)
    # Of grouped rows only the held-out groups can be scored, so a longer time is needed.
    share *= 2 if scan.roles.is_grouped else 1
    first = float(np.sort(sample["time"])[-max(int(share * len(sample)), 1)])
    if not (sample["time"] < first).any():
        return None
    return BacktestRows(
        f"from {time.name} {spelled_time(first, time)} on",
        lambda records: records["time"] >= first,
        float(np.mean(sample["time"] >= first)),
    )


def _some_entities(scan: Scan, sample: Array, name: str) -> BacktestRows:
    column = next((column for column in scan.roles.inputs if column.name == name), None)

    def withholds(records: Array) -> Array:
        if column:
            hashes = number_bits(scan.cells(records, column)[:, 0]).astype(np.uint64)
        else:
            hashes = scan.identifier(records, name)
        return np.asarray(as_draws(mix(hashes)) < _ENTITY_SHARE)

    return BacktestRows(f"with a new {name!r}", withholds, float(withholds(sample).mean()), name)
