"""`--model auto`: numbers on learned curves and embedded categories, under a few dense layers."""

import math

import numpy as np
import tensorflow as tf
from msgspec.structs import astuple

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Features, trend_cells
from nightgate_training.networks.built_in import (
    EMBEDDING_WIDTH,
    EMBEDDINGS,
    WORD_WIDTH,
    WORDS,
    Dense,
    Pass,
    Weight,
    Weights,
    dropped_out,
    kept,
)
from nightgate_training.networks.curves import BENDS, SPIKES, TREND, Curves
from nightgate_training.networks.optimizers import Tensor
from nightgate_training.networks.xla import product
from nightgate_training.planning.recipe import Recipe, Style

_CURVE_WIDTH = 8
_MAX_CURVES_WIDTH = 128  # A wide table gets narrower curves, which bounds the first layer.
_STYLE, _USED, _SHORTCUT = "style", "used", "shortcut/kernel"
_TIME_SALT, _WORD_SALT = -1, -2  # The layers' dropout has the salts from zero up.


class Auto(Dense):
    """The default network. Its first layer takes the curves' outputs, and then the embeddings."""

    def __init__(self, features: Features, recipe: Recipe) -> None:
        self.curves, self._style = None, recipe.style
        if numbers := features.numbers:
            width = min(max(_MAX_CURVES_WIDTH // len(numbers), 1), _CURVE_WIDTH)
            self.curves = Curves(numbers, width)
        super().__init__(features, recipe)
        self.weights |= self.curves.weights if self.curves else {}

    @property
    def input_width(self) -> int:
        return (self.curves.width if self.curves else 0) + self.embedded_width

    @property
    def owners(self) -> Array:
        """For each input of the first layer, the cell of an encoded row that it comes from."""
        features = self.features
        numbers, ids = len(features.numbers), len(features.id_columns)
        widths = [self.curves.width // numbers] * numbers if self.curves else []
        widths += [EMBEDDING_WIDTH] * ids + [WORD_WIDTH] * len(features.texts)
        cells = np.cumsum([0, *[1] * (numbers + ids), *(text.slots for text in features.texts)])
        return np.repeat(cells[:-1], widths)

    def style(self, weights: Weights) -> Style:
        return self._style

    def tables(self, weights: Weights, training: Pass | None = None) -> dict[str, Tensor]:
        if not self.curves:
            return {}
        pace = self.style(weights).bend_pace
        return self.curves.tabulated(weights, pace, is_compiled=training is not None)

    def decays(self, weights: Weights) -> dict[str, Tensor]:
        style = self.style(weights)
        kernels = (name for name in self.weights if name.endswith("/kernel"))
        curves = dict.fromkeys((BENDS, SPIKES), style.curve_decay)
        return dict.fromkeys(kernels, style.kernel_decay) | curves

    def inputs(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None
    ) -> Tensor:
        if training:
            style = self.style(weights)
            priors = {EMBEDDINGS: style.embedding_penalty, WORDS: style.word_penalty}
            for name in filter(weights.__contains__, priors):
                training.penalty += priors[name] * tf.nn.l2_loss(weights[name])
        inputs = super().inputs(weights, numbers, ids, training)
        if not training or self.features.time is None:
            return inputs
        # Without the time, the other inputs must explain what they can. Unlike the time, they still
        # say something about later rows. All that could stand in for the curve is hidden with it,
        # or that would take over the trend, which later rows would then lack.
        has_time = kept((inputs.shape[0], 1), style.time_dropout, training.seed, _TIME_SALT)
        return tf.where(has_time | ~np.isin(self.owners, trend_cells(self.features)), inputs, 0.0)

    def number_inputs(
        self, weights: Weights, numbers: Tensor, training: Pass | None
    ) -> list[Tensor]:
        assert self.curves
        return [self.curves(weights, numbers, is_compiled=training is not None)]

    def activated(
        self, weights: Weights, sums: Tensor, training: Pass | None, layer: int
    ) -> Tensor:
        values, share = self._activation(weights, sums), self.style(weights).dropout
        if training and (tf.is_tensor(share) or share):
            return dropped_out(values, share, training.seed, layer)
        return values

    def _activation(self, weights: Weights, sums: Tensor) -> Tensor:
        return tf.nn.relu(sums)


class Member(Auto):
    """A network of an ensemble, which is never exported.

    Its style is among its weights, so that one compiled step trains members of every style. So is
    `is_used`, which says which cells of a row it sees.
    """

    def __init__(self, features: Features, recipe: Recipe, is_used: Array | None = None) -> None:
        super().__init__(features, recipe)
        used = 1.0 if is_used is None else is_used[self.owners].astype(np.float32)
        self.weights[_USED] = Weight((self.input_width,), start=used, is_trained=False)
        style = np.array(astuple(recipe.style), np.float32)
        self.weights[_STYLE] = Weight(style.shape, start=style, is_trained=False)
        shape = (self.input_width, features.outputs)
        self.weights[_SHORTCUT] = Weight(shape, 0.1 / math.sqrt(self.input_width))

    def style(self, weights: Weights) -> Style:
        return Style(*tf.unstack(weights[_STYLE]))

    def layers(self, weights: Weights, inputs: Tensor, training: Pass | None) -> Tensor:
        style, inputs = self.style(weights), inputs * weights[_USED]
        if training and self.curves:
            penalties = {TREND: style.trend_penalty, BENDS: style.bend_penalty}
            for name, penalty in (penalties | {SPIKES: style.bend_penalty}).items():
                # The small constant gives a length of zero a gradient.
                lengths = tf.sqrt(tf.reduce_sum(tf.square(weights[name]), axis=2) + 1e-4)
                training.penalty += penalty * tf.reduce_sum(lengths)
        shortcut = (
            product(inputs, weights[_SHORTCUT], is_compiled=training is not None) * style.shortcut
        )
        return super().layers(weights, inputs, training) + shortcut

    def word_shares(self, weights: Weights, words: Tensor, training: Pass | None) -> Tensor:
        style = self.style(weights)
        shares = super().word_shares(weights, words, training) * style.word_pace
        if training:
            return dropped_out(shares, style.word_dropout, training.seed, _WORD_SALT)
        return shares

    def _activation(self, weights: Weights, sums: Tensor) -> Tensor:
        """Hard swish, which is ReLU if it is sharp enough."""
        return sums * tf.clip_by_value(sums * self.style(weights).sharpness + 0.5, 0, 1)
