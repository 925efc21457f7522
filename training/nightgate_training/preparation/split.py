"""Which rows train, which choose when to stop, and which the gate judges on.

A row's part follows from its own cells, never from its label, its place or the seed. So it is the
same every night, and neither the candidate nor the incumbent is judged on rows that it learned.
"""

from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.features.dates import SECONDS_A_DAY
from nightgate_training.preparation.scan import Scan, mix

HELD_OUT_SHARE = 0.1  # For the gate, and as much again for stopping.
MAX_HELD_OUT_ROWS = 50_000
MAX_HELD_OUT_CELLS = 10_000_000
MIN_SEPARATE_ROWS = 200  # With fewer, the gate's rows also serve for stopping.
MIN_SEPARATE_EVALUATION_ROWS = 10_000
MAX_LATEST_SHARE = 0.02
MIN_REPEATS = 4

Masks = tuple[Array, Array, Array]  # Training, validation and gate. The last two may overlap.


@dataclass(frozen=True)
class Split:
    """Each row draws a number from 0 to 1. The gate takes the low ones, and stopping the high."""

    gate_share: float
    validation_share: float  # Zero if the gate's rows serve.
    repeated_keys: Array
    latest: tuple[float, float] | None = None  # The gate's first time, and its share of that time.
    trains: bool = True

    def masks(self, start: int, records: Array) -> Masks:
        draws = _draws(start, records, self.repeated_keys)
        if self.latest:
            time, share = self.latest
            gate = (records["time"] > time) | ((records["time"] == time) & (draws <= share))
        else:
            gate = draws < self.gate_share
        validation = (draws >= 1 - self.validation_share) & ~gate if self.validation_share else gate
        return ~(gate | validation) & self.trains, validation, gate


def plan_split(scan: Scan, sample: Array, outputs: int, earlier_share: float) -> Split:
    share = min(HELD_OUT_SHARE, _max_rows(scan, outputs) / scan.rows)
    is_enough = share * scan.rows >= MIN_SEPARATE_ROWS
    repeated = _repeated_keys(sample)
    if scan.roles.time:
        latest = _latest(scan, repeated, _max_rows(scan, outputs))
        return Split(share, share, repeated, latest)
    # The incumbent learned the rows beyond its own share.
    gate_share = earlier_share if share / 4 < earlier_share < share else share
    return Split(gate_share, share if is_enough else 0, repeated)


def plan_evaluation(scan: Scan, outputs: int) -> Split:
    """For `--eval-data`."""
    limit, repeated = _max_rows(scan, outputs), _repeated_keys(scan.sample(MAX_HELD_OUT_ROWS))
    if scan.rows < min(2 * MIN_SEPARATE_EVALUATION_ROWS, limit):
        return Split(1.0, 0, repeated, trains=False)
    share = min(0.5, limit / scan.rows)
    return Split(share, share, repeated, trains=False)


def _max_rows(scan: Scan, outputs: int) -> int:
    return min(MAX_HELD_OUT_ROWS, MAX_HELD_OUT_CELLS // (scan.record.itemsize // 4 + outputs))


def _repeated_keys(sample: Array) -> Array:
    keys, counts = np.unique(sample["key"], return_counts=True)
    return keys[counts >= MIN_REPEATS]


def _draws(start: int, records: Array, repeated_keys: Array) -> Array:
    keys = records["key"]
    if len(repeated_keys):
        # Holding out every copy of a common row would hide a whole case from the model.
        places = np.arange(start, start + len(records), dtype=np.uint64)
        keys = np.where(np.isin(keys, repeated_keys), mix(keys ^ places), keys)
    return np.asarray((keys >> np.uint64(11)) / 2.0**53)


def _latest(scan: Scan, repeated_keys: Array, max_rows: int) -> tuple[float, float]:
    times, draws = np.empty(0), np.empty(0)
    for start, records in scan.chunks():
        times = np.concatenate([times, records["time"]])
        draws = np.concatenate([draws, _draws(start, records, repeated_keys)])
        newest = np.lexsort((draws, -times))[: 3 * max_rows]
        times, draws = times[newest], draws[newest]
    rows = min(MAX_LATEST_SHARE * scan.rows, max_rows)
    if scan.roles.time and scan.roles.time.kind == "date":
        newest_day = np.count_nonzero(times > times[0] - SECONDS_A_DAY)
        rows = min(rows, newest_day / 3)
    last = int(max(rows, min(MIN_SEPARATE_ROWS, HELD_OUT_SHARE * scan.rows), 1)) - 1
    return float(times[last]), float(draws[last])
