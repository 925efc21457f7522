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
from nightgate_training.networks.xla import product, reshaped
from nightgate_training.planning.recipe import Recipe

Weights = Mapping[str, Tensor]
EMBEDDINGS = "embeddings"  # A row for each category id.
WORDS = "words"  # A row for each known word of the texts.
OUTPUT_KERNEL, OUTPUT_BIAS = "output/kernel", "output/bias"
EMBEDDING_WIDTH, WORD_WIDTH = 8, 24


@dataclass(frozen=True)
class Weight:
    """Describes one array of a network's weights: its shape and its first value."""

    shape: tuple[int, ...]
    deviation: float = 0.0  # Of the random part of its initial value.
    start: Any = 0.0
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

    `Objective` says what the outputs mean.
    """

    output_weights: tuple[str, ...] = (OUTPUT_KERNEL,)  # They have a column for each output.

    def __init__(
        self, features: Features, id_width: int = EMBEDDING_WIDTH, word_width: int = WORD_WIDTH
    ) -> None:
        self.features = features
        self.weights: dict[str, Weight] = {}
        self.flagged = [i for i, scaling in enumerate(features.numbers) if scaling.has_missing]
        self.embedded_width = len(features.id_columns) * id_width + len(features.texts) * word_width
        # From zero, so that a category or a word which training never met has no effect.
        if features.ids:
            self.weights[EMBEDDINGS] = Weight((features.ids, id_width))
        if features.words:
            self.weights[WORDS] = Weight((features.words, word_width))

    def __call__(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None = None
    ) -> Tensor:
        """`weights` include the tables. `numbers` are raw, and `ids` end with the texts' words."""
        raise NotImplementedError

    def initial_weights(self, seed: int) -> dict[str, Array]:
        random = np.random.default_rng(seed)
        return {
            name: weight.start + weight.deviation * random.standard_normal(weight.shape, np.float32)
            for name, weight in self.weights.items()
        }

    def tables(self, weights: Weights, training: Pass | None = None) -> dict[str, Tensor]:
        """Arrays that are computed from the weights alone, so that an export can store them."""
        return {}

    def rescale(self, weights: dict[str, Array], scales: Any, shifts: Any) -> None:
        """Changes the weights so that each output is multiplied by its scale, and then shifted."""
        for name in filter(weights.__contains__, self.output_weights):
            weights[name] = weights[name] * scales
        weights[OUTPUT_BIAS] = weights[OUTPUT_BIAS] * scales + shifts

    def decays(self, weights: Weights) -> dict[str, Tensor]:
        """By a weight's name: the share of it that a step takes off, for each unit of its rate."""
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
        own, texts = self.split_ids(ids)
        if self.features.ids:
            vectors = tf.gather(weights[EMBEDDINGS], own)
            shape = [-1, vectors.shape[1] * vectors.shape[2]]
            parts.append(reshaped(vectors, shape, is_compiled=training is not None))
        return joined([*parts, *(self.text_vectors(weights, words, training) for words in texts)])

    def split_ids(self, ids: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The ids of categories and lookups, and the words of each text."""
        if not (texts := self.features.texts):
            return ids, []
        own, *words = tf.split(ids, [len(self.features.id_columns), *(t.slots for t in texts)], 1)
        return own, words

    def text_vectors(self, weights: Weights, words: Tensor, training: Pass | None) -> Tensor:
        shares = self.word_shares(weights, words, training)
        return tf.reduce_sum(tf.gather(weights[WORDS], words) * shares[..., None], axis=1)

    def word_shares(self, weights: Weights, words: Tensor, training: Pass | None) -> Tensor:
        """Dividing by the root of their number gives long and short texts the same noise."""
        is_word = tf.cast(words > 0, tf.float32)
        return is_word * tf.math.rsqrt(tf.maximum(tf.reduce_sum(is_word, 1, keepdims=True), 1))


class Linear(Network):
    """Logistic or linear regression."""

    output_weights = (OUTPUT_KERNEL, EMBEDDINGS, WORDS)

    def __init__(self, features: Features) -> None:
        super().__init__(features, features.outputs, features.outputs)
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
        own, texts = self.split_ids(ids)
        if self.features.ids:
            outputs += tf.reduce_sum(tf.gather(weights[EMBEDDINGS], own), axis=1)
        for words in texts:
            outputs += self.text_vectors(weights, words, training)
        return outputs


class Dense(Network):
    """Fully connected layers with ReLU."""

    def __init__(self, features: Features, recipe: Recipe) -> None:
        super().__init__(features)
        self._layers = [f"hidden_{index}" for index in range(len(recipe.hidden_units))]
        shapes = itertools.pairwise((self.input_width, *recipe.hidden_units))
        for name, (inputs, units) in zip(self._layers, shapes, strict=True):
            self.weights[f"{name}/kernel"] = Weight((inputs, units), math.sqrt(1 / inputs))
            # A little above zero, so that units are awake when every embedding is still zero.
            self.weights[f"{name}/bias"] = Weight((units,), start=0.05)
        last = recipe.hidden_units[-1]
        self.weights[OUTPUT_KERNEL] = Weight((last, features.outputs), 0.3 / math.sqrt(last))
        self.weights[OUTPUT_BIAS] = Weight((features.outputs,), start=self.prior)

    def __call__(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None = None
    ) -> Tensor:
        return self.layers(weights, self.inputs(weights, numbers, ids, training), training)

    def layers(self, weights: Weights, inputs: Tensor, training: Pass | None) -> Tensor:
        for layer, name in enumerate(self._layers):
            inputs = self.activated(
                weights, _dense(weights, name, inputs, training), training, layer
            )
        return _dense(weights, "output", inputs, training)

    def activated(
        self, weights: Weights, sums: Tensor, training: Pass | None, layer: int
    ) -> Tensor:
        return tf.nn.relu(sums)


def _dense(weights: Weights, name: str, values: Tensor, training: Pass | None) -> Tensor:
    sums = product(values, weights[f"{name}/kernel"], is_compiled=training is not None)
    return tf.nn.bias_add(sums, weights[f"{name}/bias"])


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else tf.concat(parts, axis=1)


def dropped_out(values: Tensor, share: Tensor, seed: Tensor, salt: int) -> Tensor:
    return tf.where(kept(values.shape, share, seed, salt), values * (1 / (1 - share)), 0.0)


def kept(shape: tuple[int, ...], share: Tensor, seed: Tensor, salt: int) -> Tensor:
    """False in this share of cells, by a hash. Random numbers would cost more than a layer."""
    places = np.random.default_rng(salt % 2**32).integers(2**32, size=shape, dtype=np.uint32)
    bits = tf.bitwise.bitwise_xor(places, seed) * np.uint32(0x9E3779B1)
    return bits >= tf.cast(share * 2.0**32, tf.uint32)
