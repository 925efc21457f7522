"""Fits the scaling of each number to a sample of the training rows."""

import numpy as np

from nightgate_core.tensors import Array
from nightgate_training.features import Scaling

MAX_KNOTS = 49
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
    knots = np.unique(((_knots(values).clip(low, high) - centre) / spread).astype(np.float32))
    return Scaling(float(low), float(high), centre, spread, has_missing, tuple(knots.tolist()))


def _knots(values: Array) -> Array:
    """Quantiles, in which a common value counts for less than its rows.

    Plain quantiles of a column that is mostly zero would leave no knot for the other values.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= MAX_KNOTS:
        return distinct
    mass = np.sqrt(counts).cumsum()
    places = np.searchsorted(mass, np.linspace(mass[0], mass[-1], MAX_KNOTS))
    return distinct[places]
