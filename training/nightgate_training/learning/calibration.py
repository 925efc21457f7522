"""Corrects a trained network's last layer, so that its outputs match their record on known rows.

Rows are encoded, so they end with their labels and their weight.
"""

import bisect

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import row_times
from nightgate_training.learning.block import Block
from nightgate_training.networks.widening import Widening

_SCALES = np.exp(np.linspace(-0.7, 0.7, 29))
_PRIOR_DEVIATION = 0.15  # Of the scale's logarithm. It keeps a few rows from moving it far.
_BISECTIONS = 14
_DEVIATIONS = [0.0, *np.geomspace(0.001, 5, 500).tolist()]
_LAST_TIME = 0.98  # Of a backtest's rows, by quantile. The very last may be a mistyped date.
_LUCK = 1.5  # In standard errors: how far a share of misses may be from the promised one by chance.


def with_temperature(block: Block, flat: Array, logits: Array, rows: Array) -> Array:
    """Scales a classifier's confidence. `logits` are for `rows` that were not learned."""
    prior = block.network.prior
    leads, labels = logits - prior, rows[:, -2:-1]

    def cost(scale: float) -> float:
        losses = block.objective.losses(prior + np.float32(scale) * leads, labels)
        return float(rows[:, -1] @ losses.numpy() + (np.log(scale) / _PRIOR_DEVIATION) ** 2 / 2)

    scale = min(_SCALES.tolist(), key=cost)
    return _changed(block, flat, scale, prior * (1 - scale))


def with_right_mean(block: Block, flat: Array, rows: Array) -> Array:
    """Shifts a regressor until its mean on these training rows is the labels' own.

    Least squares does that by itself. But under a log link, dropout raises the mean while training,
    and otherwise it rises where a negative prediction becomes zero.
    """
    objective, labels = block.objective, len(block.network.features.targets)
    outputs, weights = block.outputs(flat, rows), rows[:, -1].astype(np.float64)
    if not objective.may_bias_mean(outputs):
        return flat
    wanted = weights @ objective.predictions(tf.constant(rows[:, -1 - labels : -1])).numpy()
    shifts = np.zeros(outputs.shape[1], np.float32)
    for step in 0.5 ** np.arange(_BISECTIONS):
        found = objective.predictions(objective.estimates(tf.constant(outputs + shifts))).numpy()
        shifts[:labels] += step * np.sign(wanted - weights @ found[:, :labels])
    return _changed(block, flat, 1, shifts)


def with_coverage(
    block: Block, flat: Array, estimates: Array, rows: Array, *, allows_luck: bool = False
) -> Array:
    return _changed(
        block, flat, 1, coverage_shifts(block, estimates, rows, allows_luck=allows_luck)
    )


def coverage_shifts(
    block: Block, estimates: Array, rows: Array, *, allows_luck: bool = False
) -> Array:
    """What to add to each output, for each quantile to have its share of the labels below it.

    `estimates` are for `rows` that were not learned, which makes this conformal prediction. If it
    `allows_luck`, a quantile moves only as far as these rows prove that it must.
    """
    objective, weights, shifts = block.objective, rows[:, -1], [0.0]
    units = np.maximum(objective.quantile_units(estimates[:, :1]), 1e-6)
    every_miss = (rows[:, -2:-1] - estimates[:, 1:]) / units
    for level, misses in zip(objective.levels, every_miss.T, strict=True):
        luck, order = _luck(level, weights) * allows_luck, misses.argsort()
        below = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
        shifts.append(np.clip(0, *np.interp([level - luck, level + luck], below, misses[order])))
    return np.array(shifts, np.float32)


def later_widening(block: Block, estimates: Array, rows: Array) -> Widening | None:
    """As much as a backtest's `rows`, which are the table's latest, prove that later rows need."""
    objective, times, weights = (
        block.objective,
        row_times(block.network.features, rows),
        rows[:, -1],
    )
    sides = np.sign(objective.levels - 0.5)
    promised = np.minimum(objective.levels, 1 - objective.levels)[sides != 0]
    allowed = promised.sum() + np.hypot.reduce([0, *_luck(promised, weights)])
    start, end, lead = 0.0, 0.0, 1.0
    if times is not None and len(known := times[np.isfinite(times)]):
        first, middle, end = np.quantile(known, [0, 0.5, _LAST_TIME], method="higher").tolist()
        start = first - float(min(np.diff(np.unique(known[known <= end])), default=1))
        lead = middle - start

    def is_enough(deviation: float) -> bool:
        quantiles = Widening(deviation, start, lead)(objective, estimates, times)[:, 1:].numpy()
        missed = weights @ (sides * (rows[:, -2:-1] - quantiles) > 0)
        return bool(missed.sum() <= allowed * weights.sum())

    place = bisect.bisect_left(_DEVIATIONS, True, key=is_enough)
    # If none is enough, the misses have some other cause.
    return Widening(_DEVIATIONS[place], end, lead) if 0 < place < len(_DEVIATIONS) else None


def _luck(shares: Array, weights: Array) -> Array:
    rows = weights.sum() ** 2 / np.square(weights).sum()
    return np.asarray(_LUCK * np.sqrt(shares * (1 - shares) / rows))


def _changed(block: Block, flat: Array, scales: Array | float, shifts: Array | float) -> Array:
    weights = {name: weight.numpy() for name, weight in block.unpack(flat).items()}
    block.network.rescale(weights, scales, shifts)
    return block.pack(weights)
