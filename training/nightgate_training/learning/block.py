"""The training step, written once, and compiled by XLA in blocks of many steps.

A block is a pure function from one state to the next, so that every kind of cluster can run it.
The state is one float32 matrix. Its rows are the weights, their moving average, and the optimizer's
slots.
"""

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_training.networks.built_in import Network, Pass
from nightgate_training.networks.optimizers import OPTIMIZERS, Tensor, initial_slots, moving_average
from nightgate_training.planning.recipe import Recipe

AVERAGE = 1  # The state's row that is evaluated and exported.
FIRST_SLOT = 2
_SCORED_ROWS = 2048


class Block:
    """A network's compiled training steps, and the conversions between its weights and a state."""

    def __init__(self, network: Network, recipe: Recipe, workers: int) -> None:
        self.network, self.recipe = network, recipe
        self.optimizer = OPTIMIZERS[recipe.optimizer]
        self._sizes = [weight.size for weight in network.weights.values()]
        self.state_shape = (FIRST_SLOT + len(self.optimizer.initial_slots), sum(self._sizes))
        width = network.features.row_width
        self.rows_shape = (recipe.sync_steps, recipe.batch_size // workers, width)
        self.signature = [
            tf.TensorSpec(self.rows_shape),
            tf.TensorSpec([recipe.sync_steps]),  # The learning rate of each step.
            tf.TensorSpec([3], tf.int32),  # The first step, the number of steps, and a seed.
        ]
        self.run = tf.function(
            self._run,
            input_signature=[tf.TensorSpec(self.state_shape), *self.signature],
            jit_compile=True,
            autograph=False,
        )
        self._outputs = tf.function(
            lambda weights, rows: self._forward(self.unpack(weights), rows),
            input_signature=[tf.TensorSpec(self.state_shape[1:]), tf.TensorSpec([None, width])],
            autograph=False,
        )

    def initial_weights(self) -> dict[str, Array]:
        random = np.random.default_rng(self.recipe.seed)
        return {
            name: weight.start + weight.deviation * random.standard_normal(weight.shape, np.float32)
            for name, weight in self.network.weights.items()
        }

    def pack(self, weights: dict[str, Array]) -> Array:
        return np.concatenate([weights[n].ravel() for n in self.network.weights], dtype=np.float32)

    def initial_state(self, weights: dict[str, Array]) -> Array:
        flat = self.pack(weights)
        return np.stack([flat, flat, *initial_slots(self.recipe.optimizer, flat)])

    def unpack(self, flat: Tensor) -> dict[str, Tensor]:
        parts = zip(self.network.weights.items(), tf.split(flat, self._sizes), strict=True)
        return {name: tf.reshape(part, weight.shape) for (name, weight), part in parts}

    def outputs(self, weights: Array, rows: Array) -> Array:
        flat, starts = tf.constant(weights), range(0, len(rows), _SCORED_ROWS)
        return np.concatenate([self._outputs(flat, rows[i : i + _SCORED_ROWS]) for i in starts])

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The mean over rows, whose weights have mean 1 over the table."""
        features = self.network.features
        targets, weights = rows[:, -1 - len(features.schema.labels) : -1], rows[:, -1]
        if features.schema.classes:
            is_true = tf.equal(targets, np.arange(features.outputs, dtype=np.float32))
            each = -tf.reduce_sum(tf.where(is_true, tf.nn.log_softmax(outputs), 0.0), axis=-1)
        else:
            each = tf.reduce_mean(tf.square(outputs - targets), axis=-1)
        return tf.reduce_mean(each * weights)

    def _forward(
        self, weights: dict[str, Tensor], rows: Tensor, this: Pass | None = None
    ) -> Tensor:
        features = self.network.features
        numbers, ids = len(features.numbers), len(features.vocabularies)
        inputs = rows[:, :numbers], tf.cast(rows[:, numbers : numbers + ids], tf.int32)
        return self.network(weights | self.network.tables(weights), *inputs, this)

    def _run(self, state: Tensor, rows: Tensor, rates: Tensor, place: Tensor) -> list[Tensor]:
        """The new state, and the mean loss. A short block leaves the last rows unused."""
        first, count, seed = tf.unstack(place)

        def turn(
            index: Tensor, parts: list[dict[str, Tensor]], total: Tensor
        ) -> tuple[Tensor, ...]:
            step = first + index
            bits = _scrambled(_scrambled(tf.cast(seed, tf.uint32)) + tf.cast(step, tf.uint32))
            parts, loss = self._step(parts, tf.gather(rows, index), rates[index], step, Pass(bits))
            return index + 1, parts, total + loss

        start = (0, [self.unpack(flat) for flat in tf.unstack(state)], 0.0)
        _, parts, total = tf.while_loop(lambda index, *_: index < count, turn, start)
        flat = [tf.reshape(part[name], [-1]) for part in parts for name in self.network.weights]
        return [tf.reshape(tf.concat(flat, 0), state.shape), total / tf.cast(count, tf.float32)]

    def _step(
        self, parts: list[dict[str, Tensor]], rows: Tensor, rate: Tensor, step: Tensor, this: Pass
    ) -> tuple[list[dict[str, Tensor]], Tensor]:
        weights, averages, *slots = parts
        trained = {n: w for n, w in weights.items() if self.network.weights[n].is_trained}
        with tf.GradientTape() as tape:
            tape.watch(trained)
            loss = self.loss(self._forward(weights, rows, this), rows)
            penalised = loss + this.penalty
        gradients = tape.gradient(penalised, trained, unconnected_gradients="zero")
        new: list[dict[str, Tensor]] = [{} for _ in parts]
        for name, weight in weights.items():
            own_slots = [slot[name] for slot in slots]
            if name in trained:
                gradient = tf.convert_to_tensor(gradients[name])  # An embedding's is sparse.
                if decay := self.network.weights[name].decay:
                    weight *= 1 - rate * (decay / self.recipe.learning_rate)
                weight, *own_slots = self.optimizer.update(weight, gradient, own_slots, rate, step)
            else:
                weight = tf.convert_to_tensor(this.updates[name])
            average = moving_average(averages[name], weight, step, self.recipe.ema_decay)
            for part, value in zip(new, (weight, average, *own_slots), strict=True):
                part[name] = value
        return new, loss


def _scrambled(bits: Tensor) -> Tensor:
    for factor in (0x85EBCA6B, 0xC2B2AE35, 1):
        shifted = tf.bitwise.right_shift(bits, np.uint32(16))
        bits = tf.bitwise.bitwise_xor(bits, shifted) * np.uint32(factor)
    return bits
