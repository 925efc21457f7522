"""Sorts a scan's records into their parts, and writes them to the spool."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError
from nightgate_training.preparation.backtest import BacktestRows
from nightgate_training.preparation.encoder import Encoder
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import Split, as_draws, max_held_out_rows
from nightgate_training.preparation.spool import Segment, Spool, write_rows
from nightgate_training.progress import counted

MIN_BACKTEST_ROWS = 30  # With fewer to learn from or to score, its figures would be only noise.
# A returning entity's id is hidden in this share of the rows, to teach what to say of a new one.
_HIDDEN_SHARE = 0.1


@dataclass(frozen=True)
class Parts:
    """A table's held-out records, and the numbers of rows that train."""

    training_rows: int
    validation: Array
    gate: Array  # In time order, or else in the table's.
    backtest: Array  # The records that a backtest is scored on, in the same order.
    withheld_rows: int  # The training rows that a backtest does not learn.


def sort_into_parts(scan: Scan, split: Split, backtest: BacktestRows | None) -> Parts:
    training_rows, withheld_rows = 0, 0
    validation, gate, scored = [], [], []
    # Of grouped rows, a backtest is scored only on groups that it has not learned.
    is_grouped = scan.roles.is_grouped
    kept_share = max_held_out_rows(scan) / (backtest.share * scan.rows) if backtest else 0
    for start, records in scan.chunks():
        trains, validates, judges = split.masks(start, records)
        is_withheld = backtest.withholds(records) if backtest else np.zeros(len(records), bool)
        training_rows += int(trains.sum())
        withheld_rows += int((trains & is_withheld).sum())
        validation.append(records[validates])
        gate.append(records[judges])
        is_scored = ~trains if is_grouped else as_draws(records["row"]) < kept_share
        scored.append(records[is_withheld & is_scored])
    return Parts(
        training_rows,
        np.concatenate(validation),
        _in_time_order(gate),
        _in_time_order(scored),
        withheld_rows,
    )


def _in_time_order(chunks: list[Array]) -> Array:
    records = np.concatenate(chunks)
    return records[np.argsort(records["time"], kind="stable")]


def write_spool(
    file: int,
    scan: Scan,
    split: Split,
    parts: Parts,
    encoder: Encoder,
    *,
    backtest: BacktestRows | None,
    returning: str | None,
    workers: int,
    has_folds: bool,
) -> tuple[Spool, Spool | None]:
    """The spool, and a view of it for the backtest, if that has enough rows.

    The rows that a backtest withholds come last in each segment, so its view only stops short.
    """
    if parts.training_rows < workers:
        rows = counted(parts.training_rows, "row")
        raise InputError(f"{rows} cannot be shared by {workers} workers.")
    validation, late = parts.validation, np.zeros(len(parts.validation), bool)
    if backtest:
        late = backtest.withholds(validation)
    sizes = parts.training_rows, len(validation), len(parts.gate)
    spool = Spool.sized(encoder.features.row_width + has_folds, *sizes, workers)

    def encode(records: Array, folds: Array | int = 0) -> Array:
        rows = encoder.encode(records)
        return np.insert(rows, rows.shape[1], folds, axis=1) if has_folds else rows

    random, dealt = np.random.default_rng(0), 0
    for start, chunk, is_chosen in _training_chunks(scan, split, backtest):
        records, folds = chunk[is_chosen], split.folds(start, chunk)[is_chosen] if has_folds else 0
        # Unshuffled, a pattern in the table, such as alternating labels, could match the deal.
        encoded = encode(records, folds).take(random.permutation(len(records)), 0)
        encoder.hide(encoded, returning, slice(None, None, round(1 / _HIDDEN_SHARE)))
        spool.deal(file, dealt, encoded)
        dealt += len(records)
    write_rows(file, spool.validation.start, encode(validation[np.argsort(late, kind="stable")]))
    write_rows(file, spool.gate.start, encode(parts.gate))

    learned, stopping = parts.training_rows - parts.withheld_rows, int((~late).sum())
    enough = max(MIN_BACKTEST_ROWS, len(spool.piles))
    if not (backtest and stopping and min(learned, len(parts.backtest)) >= enough):
        return spool, None
    scored = Segment(spool.gate.start + spool.gate.rows, len(parts.backtest))
    encoded = encode(parts.backtest)
    encoder.hide(encoded, backtest.unknown_column, slice(None))
    write_rows(file, scored.start, encoded)
    return spool, spool.shortened(learned, stopping, scored)


def _training_chunks(
    scan: Scan, split: Split, backtest: BacktestRows | None
) -> Iterator[tuple[int, Array, Array]]:
    """The place of each chunk, its records, and which of them to write now."""
    for is_withheld in (False, True) if backtest else (False,):
        for start, records in scan.chunks():
            is_chosen = split.masks(start, records)[0]
            if backtest:
                is_chosen &= backtest.withholds(records) == is_withheld
            yield start, records, is_chosen
