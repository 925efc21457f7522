"""Widens a prediction interval for rows that are later than any that the model learned."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import tensorflow as tf

from nightgate_training.networks.objective import Objective
from nightgate_training.networks.optimizers import Tensor

# Part of a later day's error is its own luck, and part is a drift that builds up as a random walk
# does. One backtest cannot tell them apart, and this share suited backtests of five real tables.
_DRIFT_SHARE = 1 / 3
_MAX_LEADS = 4  # Twice the backtest's length. It says nothing about times beyond that.


@dataclass(frozen=True)
class Widening:
    """An error that later rows have on top of the usual one. It is normal, and grows with time."""

    deviation: float  # In quantile units, for a row that is `lead` later than `learned_until`.
    learned_until: float
    lead: float

    def __call__(self, objective: Objective, estimates: Tensor, times: Tensor | None) -> Tensor:
        """With no `times`, every row counts as a later one."""
        means, quantiles = estimates[:, :1], estimates[:, 1:]
        scores = np.array([NormalDist().inv_cdf(level) for level in objective.levels], np.float32)
        sides, added = np.sign(scores), scores * self.deviation * objective.quantile_units(means)
        reaches = tf.nn.relu(sides * (quantiles - means))
        growth = 1.0 if times is None else self._growth(times)
        widened = tf.sqrt(tf.square(reaches) + growth * tf.square(added))
        return tf.concat([means, quantiles + sides * (widened - reaches)], axis=1)

    def _growth(self, times: Tensor) -> Tensor:
        """Of the variance. A row whose time is missing gets the backtest's own."""
        leads = (times - self.learned_until) / self.lead
        leads = tf.where(tf.math.is_nan(leads), 1.0, tf.minimum(leads, _MAX_LEADS))
        return tf.where(leads > 0, 1 + _DRIFT_SHARE * (leads - 1), 0.0)
