"""What a network's outputs mean, and the loss that it is trained to lower."""

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Features
from nightgate_training.networks.optimizers import Tensor

_MAX_EXCESS = 1.5  # Under a log link, a mean is at most this many times the largest label.


class Objective:
    """Turns outputs into estimates, and scores them against labels or a teacher's estimates.

    Estimates are a classifier's probabilities. For a regressor they are the mean of each label and
    then its quantiles, in standard deviations from the label's mean.

    Under a log link the output is the logarithm of the mean, and the loss is Poisson's deviance.
    Inputs then multiply the mean, as they do for most counts and amounts, and it stays above zero.
    """

    def __init__(self, features: Features) -> None:
        self._features, self._labels = features, len(features.schema.labels)
        self.levels = np.array(features.quantiles, np.float32)
        scalings = np.array([(s.centre, s.spread, s.low, s.high) for s in features.targets])
        self._centre, self._spread, low, high = scalings.reshape(-1, 4).T.astype(np.float32)
        self._floor = np.where(low >= 0, 0, -np.inf).astype(np.float32)
        if features.has_log_link:
            self._variation = self._spread / self._centre
            # An output of one then moves the mean by about a deviation, as with no link.
            self._log_unit = np.minimum(self._variation, 1)
            self._max_log = np.log(_MAX_EXCESS * high / self._centre)

    def estimates(self, outputs: Tensor) -> Tensor:
        if self._features.schema.classes:
            return tf.nn.softmax(outputs)
        means = self._means(outputs)
        if not len(self.levels):
            return means
        return tf.concat([means, self._quantiles(outputs, means)], axis=1)

    def predictions(self, estimates: Tensor) -> Tensor:
        """In the labels' units. A label that is never negative gets no negative prediction."""
        if self._features.schema.classes:
            return estimates
        scaled = estimates * self._spread + self._centre
        return tf.maximum(scaled, self._floor) if np.isfinite(self._floor).any() else scaled

    def may_bias_mean(self, outputs: Array) -> bool:
        """Whether the way from these outputs to predictions is other than a straight line."""
        scaled = outputs[:, : self._labels] * self._spread + self._centre
        return self._features.has_log_link or bool((scaled < self._floor).any())

    def quantile_units(self, means: Tensor) -> Tensor:
        """What an output of one adds to a quantile. Under a log link it grows with the mean."""
        return 1 + self._variation * means if self._features.has_log_link else 1.0

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For each row. `targets` are a class's index, or labels in standard deviations."""
        if self._features.schema.classes:
            is_true = tf.equal(targets, np.arange(self._features.outputs, dtype=np.float32))
            return -tf.reduce_sum(tf.where(is_true, tf.nn.log_softmax(outputs), 0.0), axis=-1)
        losses = self._mean_losses(outputs, targets)
        if len(self.levels):
            misses = targets - self._quantiles(outputs, self._means(outputs))
            losses += tf.reduce_mean(
                tf.maximum(self.levels * misses, (self.levels - 1) * misses), -1
            )
        return losses

    def imitation_losses(self, outputs: Tensor, estimates: Tensor) -> Tensor:
        """For each row. They are least at the mean of whatever estimates a row is given."""
        if self._features.schema.classes:
            return -tf.reduce_sum(estimates * tf.nn.log_softmax(outputs), axis=-1)
        losses = self._mean_losses(outputs, estimates[:, : self._labels])
        if len(self.levels):
            gaps = estimates[:, 1:] - self._quantiles(outputs, self._means(outputs))
            losses += tf.reduce_mean(tf.square(gaps), axis=-1)
        return losses

    def _own(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self._labels] if len(self.levels) else outputs

    def _means(self, outputs: Tensor) -> Tensor:
        if not self._features.has_log_link:
            return self._own(outputs)
        logs = tf.minimum(self._own(outputs) * self._log_unit, self._max_log)
        return tf.math.expm1(logs) * (1 / self._variation)

    def _quantiles(self, outputs: Tensor, means: Tensor) -> Tensor:
        """Their loss must not pull the mean towards the median."""
        means = tf.stop_gradient(means)
        return means + self.quantile_units(means) * outputs[:, 1:]

    def _mean_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not self._features.has_log_link:
            return tf.reduce_mean(tf.square(self._own(outputs) - targets), axis=-1)
        logs = self._own(outputs) * self._log_unit
        capped = tf.minimum(logs, self._max_log)
        # Past the cap the exponential goes on straight, so a wild output cannot overflow.
        excess = tf.math.expm1(capped) + np.exp(self._max_log) * (logs - capped)
        true_excess = tf.maximum(targets * self._variation, -1)
        ratios = 1 + true_excess
        halves = tf.math.xlog1py(ratios, true_excess) - ratios * logs + excess - true_excess
        return tf.reduce_mean(halves * (2 / (self._variation * self._log_unit)), axis=-1)
