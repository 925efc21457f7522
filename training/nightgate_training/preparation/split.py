"""Decides which rows train, which choose when to stop, and which the gate judges on.

A row's part follows from a hash of its key, never from its label, its place or the seed. So it is
the same every night, and neither the candidate nor the incumbent is judged on rows that it learned.
"""

from dataclasses import dataclass, field

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.preparation.hashing import mix
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.spool import FOLDS

HELD_OUT_SHARE = 0.1  # The gate takes this share, and stopping as much again.
MAX_HELD_OUT_ROWS = 50_000  # More would change no verdict, and they are kept in memory.
MAX_HELD_OUT_CELLS = 10_000_000
MIN_SEPARATE_ROWS = 200  # With fewer, the gate's rows also serve for stopping.
MIN_SEPARATE_EVALUATION_ROWS = 10_000
_MIN_REPEATS = 4  # Two or three equal rows are more likely to be a mistake than a common case.
_COMMON_SHARE = 0.01

Masks = tuple[Array, Array, Array]  # Training, validation and gate. The last two may overlap.


@dataclass(frozen=True)
class Split:
    """Each row draws a number from 0 to 1. The gate takes the low ones, and stopping the high."""

    gate_share: float = 0.0
    validation_share: float = 0.0  # Zero if the gate's rows serve for stopping too.
    common_keys: Array = field(default_factory=lambda: np.empty(0))
    trains: bool = True
    run_rows: int = 0  # If set, runs of this many neighbouring rows share a fold.

    def masks(self, start: int, records: Array) -> Masks:
        draws = self._draws(start, records)
        gate = draws < self.gate_share
        validation = (draws >= 1 - self.validation_share) & ~gate if self.validation_share else gate
        return ~(gate | validation) & self.trains, validation, gate

    def folds(self, start: int, records: Array) -> Array:
        """For cross-validation. They usually follow from the key too, so a group is in one fold."""
        if self.run_rows:
            return np.arange(start, start + len(records)) // self.run_rows % FOLDS
        return (self._draws(start, records) * 2**32).astype(np.int64) % FOLDS

    def _draws(self, start: int, records: Array) -> Array:
        keys = records["key"]
        if len(self.common_keys):
            # Holding out every copy of a common row would hide a whole case from the model.
            places = np.arange(start, start + len(records), dtype=np.uint64)
            keys = np.where(np.isin(keys, self.common_keys), mix(keys ^ places), keys)
        return as_draws(keys)


def as_draws(hashes: Array) -> Array:
    return np.asarray((hashes >> np.uint64(11)) / 2.0**53)


def plan_split(scan: Scan, sample: Array, incumbent_share: float) -> Split:
    share = min(HELD_OUT_SHARE, max_held_out_rows(scan) / scan.rows)
    validation_share = share if share * scan.rows >= MIN_SEPARATE_ROWS else 0
    # The incumbent learned the rows beyond its own share, so that share is kept while it will do.
    gate_share = incumbent_share if share / 4 < incumbent_share < share else share
    if not scan.roles.is_grouped:
        return Split(gate_share, validation_share, _common_keys(sample))
    # Among a few large groups, such as hospitals, none may fall within a tenth.
    draws = as_draws(sample["key"])
    gate_share = max(gate_share, float(np.nextafter(draws.min(), 1)))
    return Split(gate_share, validation_share and max(validation_share, 1 - float(draws.max())))


def plan_evaluation(scan: Scan) -> Split:
    """Shares the rows of `--eval-data` between the gate and stopping."""
    limit, common = max_held_out_rows(scan), _common_keys(scan.sample(MAX_HELD_OUT_ROWS))
    if scan.rows < min(2 * MIN_SEPARATE_EVALUATION_ROWS, limit):
        return Split(1.0, 0, common, trains=False)
    share = min(0.5, limit / scan.rows)
    return Split(share, share, common, trains=False)


def max_held_out_rows(scan: Scan) -> int:
    return min(MAX_HELD_OUT_ROWS, MAX_HELD_OUT_CELLS // row_cells(scan))


def row_cells(scan: Scan) -> int:
    """About how many numbers a row and a model's outputs for it take."""
    label = scan.roles.labels[0].name
    return scan.row_bytes // 4 + (
        len(scan.codes[label].names) if scan.roles.is_classification else 1
    )


def _common_keys(sample: Array) -> Array:
    """The keys of rows that are alike by nature, as in a table of a few categories.

    Where most rows are unique, a repeated one is a copy, and all its copies stay together.
    """
    keys, counts = np.unique(sample["key"], return_counts=True)
    is_repeated = counts >= _MIN_REPEATS
    if counts[is_repeated].sum() * 2 > len(sample):
        return np.asarray(keys[is_repeated])
    return np.asarray(keys[is_repeated & (counts >= _COMMON_SHARE * len(sample))])
