"""Columns of values as a manifest stores them. Free of NumPy, so that `status` starts quickly."""

import bisect
import math

from msgspec import Struct


class Distribution(Struct, frozen=True, omit_defaults=True):
    """How one column's values are spread, in shares of all its rows.

    A column of numbers has `edges` and `below`. A column of text has `categories`.
    """

    rows: int
    missing: float
    edges: tuple[float, ...] = ()
    below: tuple[float, ...] = ()  # The share at or below each edge.
    categories: dict[str, float] = {}

    def quantile(self, level: float) -> float:
        """A quantile of the numbers that are present, or NaN if there are none."""
        if not self.edges:
            return math.nan
        place = bisect.bisect_left(self.below, level * self.below[-1])
        return self.edges[min(place, len(self.edges) - 1)]


class Variation(Struct, frozen=True):
    """How one column of a training table differs from one stretch of rows to another."""

    whole: Distribution
    distance: float  # The furthest that a stretch is from the whole. Zero if that is only chance.
    missing: float  # The highest share of missing values in a stretch.
    magnitudes: tuple[float, float] | None = None  # Of the numbers, in a small and a large stretch.


class Summary(Struct, frozen=True):
    """The moments and quantiles of a column's finite values. They are null if there are none."""

    count: int
    non_finite: int
    mean: float | None = None
    variance: float | None = None
    min: float | None = None
    max: float | None = None
    quantiles: dict[str, float] = {}
