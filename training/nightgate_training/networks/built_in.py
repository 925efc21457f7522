"""The built-in networks. Each is a pure function of its weights, for training and for export."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Features
from nightgate_training.networks.optimizers import Tensor
from nightgate_training.planning.recipe import Recipe

Weights = Mapping[str, Tensor]
EMBEDDINGS = "embeddings"  # A row for each category id.
OUTPUT_KERNEL, OUTPUT_BIAS = "output/kernel", "output/bias"
EMBEDDING_WIDTH = 8


@dataclass(frozen=True)
class Weight:
    """Describes one array of a network's weights: its shape, first value and decay."""

    shape: tuple[int, ...]
    deviation: float = 0.0  # Of the random part of its initial value.
    start: Any = 0.0
    decay: float = 0.0  # A step at the full learning rate takes off this share.
    is_trained: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass
class Pass:
    """A training step's randomness, and what a network reports besides its outputs."""

    seed: Tensor  # A uint32 that differs between steps and between workers.
    penalty: Tensor = 0.0
    updates: dict[str, Tensor] = field(default_factory=dict)  # To weights that are not trained.


class Network:
    """The base of every network: it declares its weights, and maps encoded rows to outputs.

    The outputs are a logit for each class, or each regression label in standard deviations.
    """

    def __init__(self, features: Features, embedding_width: int = EMBEDDING_WIDTH) -> None:
        self.features = features
        self.weights: dict[str, Weight] = {}
        self.flagged = [i for i, scaling in enumerate(features.numbers) if scaling.has_missing]
        self.embedded_width = len(features.vocabularies) * embedding_width
        if features.ids:
            # From zero, so that a category which training never met has no effect.
            self.weights[EMBEDDINGS] = Weight((features.ids, embedding_width))

    def __call__(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None = None
    ) -> Tensor:
        """`weights` include the tables. `numbers` are raw, with NaN for missing."""
        raise NotImplementedError

    def tables(self, weights: Weights) -> dict[str, Tensor]:
        """Arrays that are computed from the weights alone, so that an export can store them."""
        return {}

    @property
    def input_width(self) -> int:
        return len(self.features.numbers) + len(self.flagged) + self.embedded_width

    @property
    def prior(self) -> Array:
        """The outputs of the best constant guess."""
        if not self.features.class_shares:
            return np.zeros(self.features.outputs, np.float32)
        logits = np.log(np.maximum(self.features.class_shares, 1e-6))
        return np.asarray(logits - logits.max(), np.float32)

    def scaled(self, numbers: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The numbers, and flags for those that were ever missing in training, if any were."""
        low, high, centre, spread = np.array(
            [(s.low, s.high, s.centre, s.spread) for s in self.features.numbers], np.float32
        ).T
        is_missing = tf.math.is_nan(numbers)
        scaled = (tf.maximum(tf.minimum(numbers, high), low) - centre) * (1 / spread)
        if not self.flagged:
            return tf.where(is_missing, 0.0, scaled), []
        flags = tf.gather(is_missing, self.flagged, axis=1)
        return tf.where(is_missing, 0.0, scaled), [tf.cast(flags, tf.float32)]

    def number_inputs(
        self, weights: Weights, numbers: Tensor, training: Pass | None
    ) -> list[Tensor]:
        scaled, flags = self.scaled(numbers)
        return [scaled, *flags]

    def inputs(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None
    ) -> Tensor:
        parts = self.number_inputs(weights, numbers, training) if self.features.numbers else []
        if self.features.ids:
            vectors = tf.gather(weights[EMBEDDINGS], ids)
            parts.append(tf.reshape(vectors, [-1, self.embedded_width]))
        return joined(parts)


class Linear(Network):
    """Logistic or linear regression."""

    def __init__(self, features: Features) -> None:
        super().__init__(features, features.outputs)
        if width := len(features.numbers) + len(self.flagged):
            self.weights[OUTPUT_KERNEL] = Weight((width, features.outputs))
        self.weights[OUTPUT_BIAS] = Weight((features.outputs,), start=self.prior)

    def __call__(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None = None
    ) -> Tensor:
        outputs = weights[OUTPUT_BIAS]
        if self.features.numbers:
            inputs = joined(self.number_inputs(weights, numbers, training))
            outputs = _dense(weights, "output", inputs, training)
        if self.features.ids:
            outputs += tf.reduce_sum(tf.gather(weights[EMBEDDINGS], ids), axis=1)
        return outputs


class Dense(Network):
    """Fully connected layers with ReLU."""

    dropout = 0.0

    def __init__(self, features: Features, recipe: Recipe) -> None:
        super().__init__(features)
        self._layers = [f"hidden_{index}" for index in range(len(recipe.hidden_units))]
        shapes = itertools.pairwise((self.input_width, *recipe.hidden_units))
        for name, (inputs, units) in zip(self._layers, shapes, strict=True):
            deviation = math.sqrt(1 / inputs)
            self.weights[f"{name}/kernel"] = Weight(
                (inputs, units), deviation, 0, recipe.weight_decay
            )
            # A little above zero, so that units are awake when every embedding is still zero.
            self.weights[f"{name}/bias"] = Weight((units,), start=0.05)
        last = recipe.hidden_units[-1]
        self.weights[OUTPUT_KERNEL] = Weight(
            (last, features.outputs), 0.3 / math.sqrt(last), 0, recipe.weight_decay
        )
        self.weights[OUTPUT_BIAS] = Weight((features.outputs,), start=self.prior)

    def __call__(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None = None
    ) -> Tensor:
        values = self.inputs(weights, numbers, ids, training)
        for salt, name in enumerate(self._layers):
            values = tf.nn.relu(_dense(weights, name, values, training))
            if training and self.dropout:
                values = dropped_out(values, self.dropout, training.seed, salt)
        return _dense(weights, "output", values, training)


def _dense(weights: Weights, name: str, values: Tensor, training: Pass | None) -> Tensor:
    product = (_trained_product if training else tf.matmul)(values, weights[f"{name}/kernel"])
    return tf.nn.bias_add(product, weights[f"{name}/bias"])


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _trained_product(values: Tensor, kernel: Tensor) -> Tensor:
    """A matrix product with a faster gradient.

    XLA is slow at a product whose left side is transposed, so the narrower side is copied into its
    transposed layout first.
    """

    def across(left: Tensor, right: Tensor) -> Tensor:
        return tf.matmul(_unfused(tf.transpose(left)), right)

    def gradients(above: Tensor) -> tuple[Tensor, Tensor]:
        below = tf.matmul(above, kernel, transpose_b=True)
        if kernel.shape[0] < kernel.shape[1]:
            return below, across(values, above)
        return below, tf.transpose(_unfused(across(above, values)))

    return tf.matmul(values, kernel), gradients


def _unfused(tensor: Tensor) -> Tensor:
    """Keeps XLA from folding a transpose back into the product that follows it.

    The barrier is not part of TensorFlow's public API. Without it, training is only slower.
    """
    try:
        from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier
    except ImportError:
        return tensor
    return xla_optimization_barrier([tensor])[0]


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else tf.concat(parts, axis=1)


def dropped_out(values: Tensor, share: float, seed: Tensor, salt: int) -> Tensor:
    """Dropout by hashing each cell's place, as random numbers would cost more than the layer."""
    places = np.random.default_rng(salt).integers(2**32, size=values.shape, dtype=np.uint32)
    bits = tf.bitwise.bitwise_xor(places, seed) * np.uint32(0x9E3779B1)
    return tf.where(bits >= np.uint32(share * 2**32), values * (1 / (1 - share)), 0.0)
