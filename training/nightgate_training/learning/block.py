"""The training step, written once, and compiled by XLA in blocks of many steps.

A block is a pure function from one state to the next, so that every kind of cluster can run it.
The state is one float32 matrix. Its rows are the weights, their moving average, and the optimizer's
slots.
"""

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_training.networks.built_in import Network, Pass
from nightgate_training.networks.objective import Objective
from nightgate_training.networks.optimizers import OPTIMIZERS, Tensor, initial_slots, moving_average
from nightgate_training.planning.recipe import Recipe

AVERAGE = 1  # The state's row that is evaluated and exported.
FIRST_SLOT = 2
_SCORED_ROWS = 2048


class Block:
    """A network's compiled training steps, and the conversions between its weights and a state."""

    def __init__(
        self, network: Network, recipe: Recipe, workers: int, *, imitates: bool = False
    ) -> None:
        """If it `imitates`, the targets of its rows are a teacher's estimates, and not labels."""
        self.network, self.recipe = network, recipe
        self.objective = objective = Objective(features := network.features)
        self._losses = objective.imitation_losses if imitates else objective.losses
        self.optimizer = OPTIMIZERS[recipe.optimizer]
        self._sizes = [weight.size for weight in network.weights.values()]
        self.state_shape = (FIRST_SLOT + len(self.optimizer.initial_slots), sum(self._sizes))
        width = features.input_width + features.outputs + 1 if imitates else features.row_width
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
            input_signature=[
                tf.TensorSpec(self.state_shape[1:]),
                tf.TensorSpec([None, features.input_width]),
            ],
            autograph=False,
        )

    def compile(self) -> None:
        """The first block would do this too. Here it can be done ahead, while other work runs."""
        self.run(
            *(np.zeros(spec.shape, spec.dtype.as_numpy_dtype) for spec in self.run.input_signature)
        )

    def pack(self, weights: dict[str, Array]) -> Array:
        return np.concatenate([weights[n].ravel() for n in self.network.weights], dtype=np.float32)

    def initial_state(self, weights: dict[str, Array]) -> Array:
        flat = self.pack(weights)
        return np.stack([flat, flat, *initial_slots(self.recipe.optimizer, flat)])

    def unpack(self, flat: Tensor) -> dict[str, Tensor]:
        parts = zip(self.network.weights.items(), tf.split(flat, self._sizes), strict=True)
        return {name: tf.reshape(part, weight.shape) for (name, weight), part in parts}

    def outputs(self, weights: Array, rows: Array) -> Array:
        rows = rows[:, : self.network.features.input_width]
        flat, starts = tf.constant(weights), range(0, len(rows), _SCORED_ROWS)
        return np.concatenate([self._outputs(flat, rows[i : i + _SCORED_ROWS]) for i in starts])

    def estimates(self, weights: Array, rows: Array) -> Array:
        return np.asarray(self.objective.estimates(self.outputs(weights, rows)))

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """The mean over rows, whose weights have mean 1 over the table."""
        targets = rows[:, self.network.features.input_width : -1]
        return tf.reduce_mean(self._losses(outputs, targets) * rows[:, -1])

    def _forward(
        self, weights: dict[str, Tensor], rows: Tensor, this: Pass | None = None
    ) -> Tensor:
        features = self.network.features
        numbers = len(features.numbers)
        inputs = rows[:, :numbers], tf.cast(rows[:, numbers : features.input_width], tf.int32)
        return self.network(weights | self.network.tables(weights, this), *inputs, this)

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
        decays = self.network.decays(weights)
        for name, weight in weights.items():
            own_slots = [slot[name] for slot in slots]
            if name in trained:
                gradient = tf.convert_to_tensor(gradients[name])  # An embedding's is sparse.
                if name in decays:
                    weight *= 1 - rate * decays[name]
                weight, *own_slots = self.optimizer.update(weight, gradient, own_slots, rate, step)
            else:
                weight = tf.convert_to_tensor(this.updates.get(name, weight))
            average = moving_average(averages[name], weight, step, self.recipe.ema_decay)
            for part, value in zip(new, (weight, average, *own_slots), strict=True):
                part[name] = value
        return new, loss


def _scrambled(bits: Tensor) -> Tensor:
    for factor in (0x85EBCA6B, 0xC2B2AE35, 1):
        shifted = tf.bitwise.right_shift(bits, np.uint32(16))
        bits = tf.bitwise.bitwise_xor(bits, shifted) * np.uint32(factor)
    return bits
