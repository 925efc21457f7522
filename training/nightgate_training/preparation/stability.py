"""Tells whether tonight's split holds out the same rows as the incumbent's did.

A table that is exported afresh may have a column that changes every night, such as an age in days.
If that column is part of the key, every row draws anew, and the incumbent has learned most of the
rows that it is then judged on.

No row is stored to find that out. Each version records how many of a column's cells hash to each of
a few buckets, among all rows and among the held-out ones. If two nights share most of their rows,
the counts of a stable column differ far less than those of two random samples would. The counts
among the held-out rows must then be as close, unless the split has moved.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import Array
from nightgate_training.preparation.hashing import hash_texts, number_bits
from nightgate_training.preparation.inheritance import ValueCounts
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import HELD_OUT_SHARE, as_draws

_BUCKET_BITS = 7  # 128 buckets measure a distance to within about an eighth.
_MAX_COLUMNS = 16  # That many of the most varied columns tell rows apart, in 12 KB of manifest.
_CLEAR_DEVIATIONS = 4
_MIN_MOVED_SHARE = 0.05  # Fewer learned rows than this hardly flatter the incumbent.


@dataclass(frozen=True)
class _Distance:
    """Near 0 for the same rows, and near 1 for unrelated rows of the same kind."""

    value: float
    degrees_of_freedom: int

    @property
    def shows_shared_rows(self) -> bool:
        """Whether it is too small for chance, by Wilson and Hilferty's form of chi-squared."""
        variance = 2 / (9 * max(self.degrees_of_freedom, 1))
        return bool(np.cbrt(self.value) < 1 - variance - _CLEAR_DEVIATIONS * math.sqrt(variance))


def count_values(scan: Scan, sample: Array) -> dict[str, ValueCounts]:
    def variety(column: Column) -> int:
        return len(np.unique(scan.cells(sample[:10_000], column)[:, 0]))

    columns = sorted(scan.roles.inputs, key=variety, reverse=True)[:_MAX_COLUMNS]
    # A category's code depends on the order of the rows, and the hash of its name does not.
    by_code = {
        column.name: hash_texts(pl.Series(scan.codes[column.name].names)).astype(np.uint32)
        for column in columns
        if column.kind == "category"
    }
    counts = np.zeros((len(columns), 2, 1 << _BUCKET_BITS), np.int64)
    for _, records in scan.chunks():
        is_held_out = as_draws(records["key"]) < HELD_OUT_SHARE
        for column, (all_rows, held_out) in zip(columns, counts, strict=True):
            cells = scan.cells(records, column)[:, 0]
            if column.name in by_code:
                buckets = _buckets(by_code[column.name][cells.astype(np.int64)])
            else:
                buckets = _buckets(number_bits(cells))
            all_rows += np.bincount(buckets, minlength=len(all_rows))
            held_out += np.bincount(buckets[is_held_out], minlength=len(held_out))
    return {
        column.name: ValueCounts(*map(tuple, both))
        for column, both in zip(columns, counts.tolist(), strict=True)
    }


def _buckets(bits: Array) -> Array:
    mixed = (bits ^ (bits >> np.uint32(16))) * np.uint32(0x9E3779B1)
    return np.asarray(mixed >> np.uint32(32 - _BUCKET_BITS), np.uint8)


def stable_columns_if_moved(
    now: Mapping[str, ValueCounts], before: Mapping[str, ValueCounts]
) -> list[str] | None:
    """None if the split has not moved. Otherwise, the columns whose cells have not changed."""
    distances = {n: _distance(now[n].all_rows, before[n].all_rows) for n in now if n in before}
    shared = {name: found for name, found in distances.items() if found.shows_shared_rows}
    if not shared:  # Tonight's rows are new, so the incumbent has learned none of them.
        return None
    # A column that changes in only some rows also shows shared rows, but fewer of them.
    least = min(found.value for found in shared.values() if _is_precise(found, shared))
    stable = [name for name, found in distances.items() if found.value <= 2 * least + 0.01]
    witnesses = [name for name in stable if name in shared]
    usual = _pooled([distances[name] for name in witnesses])
    held_out = _pooled([_distance(now[n].held_out, before[n].held_out) for n in witnesses])
    noise = math.exp(_CLEAR_DEVIATIONS * 2 / math.sqrt(max(held_out.degrees_of_freedom, 1)))
    return stable if held_out.value > usual.value * noise + _MIN_MOVED_SHARE else None


def _is_precise(distance: _Distance, among: Mapping[str, _Distance]) -> bool:
    return 2 * distance.degrees_of_freedom >= max(d.degrees_of_freedom for d in among.values())


def _distance(first: tuple[int, ...], second: tuple[int, ...]) -> _Distance:
    """The chi-squared statistic of two sets of counts, over its degrees of freedom."""
    counts = np.array([first, second], np.float64)
    counts, totals = counts[:, counts.any(axis=0)], counts.sum(axis=1)
    if counts.shape[1] < 2 or not totals.all():
        return _Distance(0.0, 0)
    gaps = counts[0] / totals[0] - counts[1] / totals[1]
    variances = counts.sum(axis=0) / totals.sum() * (1 / totals).sum()
    freedom = counts.shape[1] - 1
    return _Distance(float((gaps**2 / variances).sum() / freedom), freedom)


def _pooled(distances: list[_Distance]) -> _Distance:
    freedom = sum(distance.degrees_of_freedom for distance in distances)
    total = sum(distance.value * distance.degrees_of_freedom for distance in distances)
    return _Distance(total / max(freedom, 1), freedom)
