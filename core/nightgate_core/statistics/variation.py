"""Measures how much a column differs from one stretch of its table to another.

One day's weekday and weather are not a month's. Live traffic is always such a stretch, so it has
drifted only if it is further from the whole table than the table's own stretches are.
"""

import math

import numpy as np

from nightgate_core.data.tensors import Array, Tensors, as_text
from nightgate_core.statistics.distribution import describe
from nightgate_core.statistics.summaries import Distribution, Variation

BLOCK_ROWS = 480  # A sample of a large table is made of runs of this many neighbouring rows.
_STRETCH_ROWS = (24, 96, BLOCK_ROWS)
_MAX_STRETCHES = 2000  # Of the whole table: about one for each day, in five years.
_MIN_STRETCHES = 4
_MAX_VECTOR_WIDTH = 16
_FALSE_ALARMS = 0.01  # The chance that shuffled rows seem to vary.


def variations(columns: Tensors, table_rows: int) -> dict[str, Variation]:
    return {name: variation_of(watched(cells), table_rows) for name, cells in columns.items()}


def watched(cells: Array) -> Array:
    """A few evenly spaced places stand for a wide vector."""
    if cells.ndim > 1 and cells.shape[1] > _MAX_VECTOR_WIDTH:
        return cells[:, np.linspace(0, cells.shape[1] - 1, _MAX_VECTOR_WIDTH).astype(int)]
    return cells


def variation_of(values: Array, table_rows: int) -> Variation:
    """`values` are in the order of time, or else of the table."""
    whole = describe(values)
    sizes = [
        rows
        for rows in _STRETCH_ROWS
        if rows * _MIN_STRETCHES <= len(values)
        and rows >= min(table_rows / _MAX_STRETCHES, BLOCK_ROWS)
    ]
    bins, distance, missing = _bins(values, whole), 0.0, whole.missing
    width = int(bins.max(initial=0)) + 1
    for rows in sizes:
        stretches = _stretches(bins, rows)
        cells = stretches + width * np.arange(len(stretches))[:, None]
        counts = np.bincount(cells.ravel(), minlength=width * len(stretches))
        shares = counts.reshape(-1, width) / stretches.shape[1]
        gaps = shares - shares.mean(axis=0)
        if not values.dtype.hasobject:
            gaps[:, 1:] = gaps[:, 1:].cumsum(axis=1)
        noise = math.sqrt(math.log(2 * len(stretches) / _FALSE_ALARMS) / (2 * rows))
        if (largest := float(np.abs(gaps).max())) > noise:
            distance = max(distance, largest)
        if gaps[:, 0].max() > noise:
            missing = max(missing, float(shares[:, 0].max()))
    if values.dtype.hasobject or not whole.edges:
        return Variation(whole, distance, missing)
    stretches = _stretches(values, sizes[0] if sizes else len(values))
    magnitudes = np.append(_magnitudes(stretches), magnitude(values))
    low, high = np.nanquantile(magnitudes, [0.02, 0.98])
    return Variation(whole, distance, missing, (float(low), float(high)))


def magnitude(values: Array) -> float:
    """The size that nine in ten of the numbers stay within. NaN if none is present."""
    return float(_magnitudes(values.reshape(1, -1))[0]) if values.size else math.nan


def _magnitudes(stretches: Array) -> Array:
    is_present = np.isfinite(stretches)
    sizes = np.sort(np.where(is_present, np.abs(stretches), np.nan), axis=1)  # NaN sorts last.
    places = (0.9 * np.maximum(is_present.sum(axis=1) - 1, 0)).astype(int)
    return np.asarray(sizes[np.arange(len(sizes)), places], np.float64)


def _bins(values: Array, whole: Distribution) -> Array:
    """Bin 0 is for missing values."""
    if values.dtype.hasobject:
        places = {"": 0} | {name: place for place, name in enumerate(whole.categories, start=2)}
        known = {value: places.get(as_text(value), 1) for value in set(values.ravel().tolist())}
        return np.array(list(map(known.__getitem__, values.ravel().tolist()))).reshape(values.shape)
    return np.where(np.isfinite(values), np.searchsorted(whole.edges, values) + 1, 0)


def _stretches(values: Array, rows: int) -> Array:
    count = len(values) // rows
    return values[len(values) - count * rows :].reshape(count, -1)
