"""Fits the scaling of each number to a sample of the training rows."""

import math

import numpy as np
from msgspec.structs import replace

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Scaling

MAX_KNOTS = 128
MIN_ROWS_A_VALUE = 20  # In a discrete column, on average.
_MAX_FLOAT = 1e37  # A difference of two such numbers is still a finite float32.
_MARGIN = 10  # In ranges. A model may extrapolate this far, and infinity stays finite.
_TREND_STRETCHES = 12
_MIN_TREND_GAP = 7  # In distinct times, such as days.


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


def with_trend_knots(scaling: Scaling, times: Array) -> Scaling:
    """For the time of a row. Its knots are few, so that a curve follows weeks and not days.

    They are closer together near the end, whose level is the one that later rows get.
    """
    distinct = np.unique(times[np.isfinite(times)])
    if not scaling.knots:
        return scaling
    last = len(distinct) - 1
    ages = np.array([1 / 8, 1 / 4, 1 / 2, *range(1, _TREND_STRETCHES)]) / _TREND_STRETCHES
    places = [last]
    for place in (last * (1 - ages)).astype(int).tolist():
        if _MIN_TREND_GAP <= place <= places[-1] - _MIN_TREND_GAP:
            places.append(place)
    knots = distinct[[0, *places[::-1]]].clip(-_MAX_FLOAT, _MAX_FLOAT)
    return replace(scaling, knots=tuple(knots.tolist()), is_discrete=False)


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
