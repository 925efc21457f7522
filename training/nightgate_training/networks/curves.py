"""Embeds each number as a point on a learned curve, which is straight between two knots.

The curves are tabulated before they are used. A request then pays for one binary search and a few
look-ups, however many knots there are.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Scaling
from nightgate_training.networks.built_in import Weight, Weights
from nightgate_training.networks.optimizers import Tensor
from nightgate_training.networks.xla import reshaped, unfused

TREND, BENDS, SPIKES = "curves/trend", "curves/bends", "curves/spikes"
STARTS, _SLOPES = "curves/starts", "curves/slopes"
_SPIKE_PACE = 4  # Beside that of the bends.
_SOFT_LIMIT, _HARD_LIMIT = 3, 20  # In standard deviations.
_MIN_SKEW = 3  # How many times further a skewed number reaches above its median than below.
_MIN_GAP = 1e-30  # Its inverse is still a float32.


class Curves:
    """The curves of all of a table's numbers.

    A curve is a trend, plus a bend at each knot, plus a spike at each often repeated value.

    A column has a slot for each stretch: before its first knot, from each knot on, and last of all
    for a missing number. Curves are level beyond their outer knots.
    """

    def __init__(self, scalings: Sequence[Scaling], width: int) -> None:
        columns, slots = len(scalings), max(len(s.knots) for s in scalings) + 2
        self.width = columns * width
        self.weights = {
            TREND: Weight((columns, 1, width), 1.2 / math.sqrt(width)),
            BENDS: Weight((columns, slots, width)),
            SPIKES: Weight((columns, slots, width)),
        }
        self._first_slots = np.arange(columns, dtype=np.int32) * slots
        self._knots = np.full((columns, slots - 1), np.inf, np.float32)
        self._trend = np.zeros((columns, slots, width), np.float32)
        tables = np.zeros((5, columns, slots, 1), np.float32)
        self._origins, self._inverse_gaps = tables[:2]
        self._is_knot, self._spike_paces, self._is_missing = tables[2:]
        for column, scaling in enumerate(scalings):
            if scaling.knots:
                self._describe(column, scaling)
            self._is_missing[column, -1] = scaling.has_missing

    def _describe(self, column: int, scaling: Scaling) -> None:
        knots = np.array(scaling.knots)
        own = np.s_[column, 1 : len(knots) + 1, 0]
        self._knots[column, : len(knots)] = self._origins[own] = knots
        self._inverse_gaps[own] = 1 / np.maximum(np.diff(knots, append=np.inf), _MIN_GAP)
        trends = _trends(scaling)
        self._trend[own[:2]] = trends[:, np.arange(self._trend.shape[2]) % trends.shape[1]]
        self._is_knot[own] = 1
        self._spike_paces[own] = _SPIKE_PACE * scaling.is_discrete

    def fitted_to(
        self, scalings: Sequence[Scaling], table: Array, bend_pace: float
    ) -> tuple[dict[str, Array], Array]:
        """Weights that make these curves follow another model's, whose knots were `scalings`'.

        `table` is that model's `STARTS`. A curve has no constant term, so this also returns what
        is left over in each of its outputs.
        """
        columns, slots, width = self.weights[BENDS].shape
        weights = {name: np.zeros(own.shape, np.float32) for name, own in self.weights.items()}
        offsets, tables = np.zeros((columns, width), np.float32), table.reshape(columns, -1, width)
        for column, (scaling, old) in enumerate(zip(scalings, tables, strict=True)):
            count = int(self._is_knot[column].sum())
            if count and scaling.knots:
                own, old_points = slice(1, count + 1), old[1 : len(scaling.knots) + 1]
                knots = self._knots[column, :count]
                points = np.column_stack([np.interp(knots, scaling.knots, p) for p in old_points.T])
                trend = self._trend[column, own]
                centred = trend - trend.mean(axis=0)
                slopes = (centred * points).sum(0) / np.maximum(np.square(centred).sum(0), _MIN_GAP)
                rest = points - trend * slopes
                weights[TREND][column], offsets[column] = slopes, rest.mean(axis=0)
                bends = np.diff(rest - offsets[column], axis=0, prepend=0) / bend_pace
                weights[BENDS][column, own] = bends
            weights[SPIKES][column, slots - 1] = old[-1] - offsets[column]
        return weights, offsets.ravel()

    def tabulated(
        self, weights: Weights, bend_pace: Tensor, *, is_compiled: bool = False
    ) -> dict[str, Tensor]:
        """Tables of each slot's first point and its slope."""
        columns, slots, width = self.weights[BENDS].shape
        reshape = functools.partial(reshaped, is_compiled=is_compiled)
        shares = self._is_knot / np.maximum(self._is_knot.sum(axis=1, keepdims=True), 1)
        # XLA is slow at a running sum, and at any sum across short rows. So each output of a curve
        # gets a row of slots, and a product sums along it.
        rows = reshape(tf.transpose(weights[BENDS], [0, 2, 1]), [self.width, slots])
        rows = tf.matmul(rows, np.tri(slots, dtype=np.float32).T)
        rows -= tf.reduce_sum(rows * shares[..., 0].repeat(width, axis=0), axis=1, keepdims=True)
        bends = tf.transpose(reshape(rows, [columns, width, slots]), [0, 2, 1])
        points = self._trend * weights[TREND] + self._is_missing * weights[SPIKES]
        points += (bends * self._is_knot + self._spike_paces * weights[SPIKES]) * bend_pace
        starts = tf.concat([points[:, 1:2], points[:, 1:]], axis=1)
        slopes = (tf.concat([points[:, 1:], points[:, -1:]], axis=1) - points) * self._inverse_gaps
        return {STARTS: reshape(starts, [-1, width]), _SLOPES: reshape(slopes, [-1, width])}

    def __call__(self, tables: Weights, numbers: Tensor, *, is_compiled: bool) -> Tensor:
        """The points for [rows, columns] of numbers, as [rows, width]."""
        if is_compiled:
            slots = unfused(self._compiled_search(numbers) + self._first_slots)
        else:
            slots = tf.raw_ops.UpperBound(sorted_inputs=self._knots, values=tf.transpose(numbers))
            slots = tf.transpose(slots) + self._first_slots
        beyond = numbers - tf.gather(self._origins.ravel(), slots)
        if is_compiled:  # The slope's gradient must be finite too.
            beyond = unfused(tf.where(tf.math.is_finite(beyond), beyond, 0.0))
        rises = tf.raw_ops.MulNoNan(
            x=tf.expand_dims(beyond, 2), y=tf.gather(tables[_SLOPES], slots)
        )
        points = tf.gather(tables[STARTS], slots) + rises
        return reshaped(points, [-1, self.width], is_compiled=is_compiled)

    def _compiled_search(self, numbers: Tensor) -> Tensor:
        """A binary search. XLA's own compares with every knot, and gives a NaN the wrong slot."""
        columns, count = self._knots.shape
        size = 1 << count.bit_length()
        knots = np.pad(self._knots, [(0, 0), (0, size - count)], constant_values=np.inf).ravel()
        firsts = np.arange(columns, dtype=np.int32) * size
        places = tf.broadcast_to(firsts, numbers.shape)
        for power in reversed(range(count.bit_length())):
            is_below = numbers < tf.gather(knots, places + (2**power - 1))
            places = tf.where(is_below, places, places + 2**power)
        return tf.minimum(places - firsts, count)


def _trends(scaling: Scaling) -> Array:
    """A column's trends at its knots, which the outputs of its curve take in turn.

    Too few rows reach a long tail for bends to shape it. So one trend levels off there, one goes on
    straight, as a total does with a count, and one is a logarithm, for laws of proportion.
    """
    knots, centre = np.array(scaling.knots), scaling.centre
    scaled = (knots - centre) / scaling.spread
    levelled = scaled / np.hypot(1, scaled / _SOFT_LIMIT)
    straight = logarithm = scaled.clip(-_HARD_LIMIT, _HARD_LIMIT)
    if len(knots) > 2 and knots[-1] - centre > _MIN_SKEW * (centre - knots[0]):
        logs = np.log(knots - knots[0] + max((centre - knots[0]) / 10, knots[1] - knots[0]))
        logarithm = (logs - np.interp(centre, knots, logs)) / logs.std()
    return np.column_stack([levelled, logarithm, straight, levelled])
