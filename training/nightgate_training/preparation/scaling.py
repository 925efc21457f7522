"""Fits the scaling of each number to a sample of the training rows."""

import math

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Scaling

MAX_KNOTS = 128
MIN_ROWS_A_VALUE = 20  # In a discrete column, on average.
_MAX_FLOAT = 1e37  # A difference of two such numbers is still a finite float32.
_MARGIN = 10  # In ranges. A model may extrapolate this far, and infinity stays finite.


def fit_scaling(cells: Array, *, extrapolates: bool = True) -> Scaling:
    values = np.sort(cells[~np.isnan(cells)]).astype(np.float64).clip(-_MAX_FLOAT, _MAX_FLOAT)
    has_missing = 0 < len(values) < len(cells)
    if not len(values) or values[0] == values[-1]:
        # Nothing can be learned about other values, so they must have no effect.
        only = float(values[0]) if len(values) else 0.0
        return Scaling(only, only, only, 1.0, has_missing)
    # One wild cell would otherwise squeeze all the others together.
    trimmed = len(values) // 1000
    low, high = values[trimmed], values[-1 - trimmed]
    if low == high:
        low, high = values[0], values[-1]
    centre = float(values[len(values) // 2])
    spread = max(float(values.clip(low, high).std()), 1 / _MAX_FLOAT)
    margin = _MARGIN * (high - low)
    low = max(low - margin, -_MAX_FLOAT if extrapolates else values[0])
    high = min(high + margin, _MAX_FLOAT if extrapolates else values[-1])
    return Scaling(float(low), float(high), centre, spread, has_missing, *_knots(values))


def _knots(values: Array) -> tuple[tuple[float, ...], bool]:
    """Every value of a discrete column, or quantiles in which a common one counts for less.

    Plain quantiles of a column that is mostly zero would leave no knot for the other values.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= min(MAX_KNOTS, len(values) // MIN_ROWS_A_VALUE):
        return tuple(distinct.tolist()), True
    count = min(max(math.isqrt(len(values)), 2), MAX_KNOTS)
    mass = np.sqrt(counts).cumsum()
    places = np.searchsorted(mass, np.linspace(mass[0], mass[-1], count))
    return tuple(np.unique(distinct[places]).tolist()), False
