"""Optimizers and the moving average as pure functions, which one compiled block can loop over.

They follow Keras's, with its default constants. Keras's own keep their state in variables, which
XLA cannot reach on a parameter server.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array

Tensor = Any
_EPSILON = 1e-7
_BETA_1, _BETA_2 = 0.9, 0.999


@dataclass(frozen=True)
class Optimizer:
    """An update rule, and the first values of the slots that it keeps for each weight."""

    # (weight, gradient, slots, rate, step) -> the new weight and then the new slots
    update: Callable[[Tensor, Tensor, Sequence[Tensor], Tensor, Tensor], Sequence[Tensor]]
    initial_slots: tuple[float, ...] = ()
    slots_add_up: bool = True  # Whether several workers' changes to them can be summed.


def _sgd(weight: Tensor, gradient: Tensor, _: Any, rate: Tensor, step: Tensor) -> list[Tensor]:
    return [weight - rate * gradient]


def _adam(weight: Tensor, gradient: Tensor, slots: Any, rate: Tensor, step: Tensor) -> list[Tensor]:
    count = tf.cast(step + 1, tf.float32)
    mean = slots[0] + (gradient - slots[0]) * (1 - _BETA_1)
    square = slots[1] + (tf.square(gradient) - slots[1]) * (1 - _BETA_2)
    size = rate * tf.sqrt(1 - _BETA_2**count) / (1 - _BETA_1**count)
    return [weight - size * mean / (tf.sqrt(square) + _EPSILON), mean, square]


def _adagrad(weight: Tensor, gradient: Tensor, slots: Any, rate: Tensor, _: Tensor) -> list[Tensor]:
    squares = slots[0] + tf.square(gradient)
    return [weight - rate * gradient * tf.math.rsqrt(squares + _EPSILON), squares]


def _ftrl(weight: Tensor, gradient: Tensor, slots: Any, rate: Tensor, _: Tensor) -> list[Tensor]:
    """The linear term is kept times the rate, as with TensorFlow's `multiply_linear_by_lr`.

    Otherwise a falling rate would shrink every weight with it.
    """
    squares = slots[0] + tf.square(gradient)
    linear = slots[1] + rate * gradient - (tf.sqrt(squares) - tf.sqrt(slots[0])) * weight
    return [-linear / tf.sqrt(squares), squares, linear]


OPTIMIZERS = {
    "sgd": Optimizer(_sgd),
    "adam": Optimizer(_adam, (0.0, 0.0), slots_add_up=False),
    "adagrad": Optimizer(_adagrad, (0.1,)),
    "ftrl": Optimizer(_ftrl, (0.1, 0.0)),
}


def initial_slots(name: str, weights: Array) -> list[Array]:
    slots = [np.full_like(weights, value) for value in OPTIMIZERS[name].initial_slots]
    if name == "ftrl":  # It derives weights from its slots, and would forget the initial ones.
        slots[1] = -weights * np.sqrt(slots[0])
    return slots


def moving_average(average: Tensor, weight: Tensor, step: Tensor, decay: float) -> Tensor:
    """`weight` is what step number `step` left. The decay starts low, to forget the first ones."""
    count = tf.cast(step, tf.float32)
    return weight + (average - weight) * tf.minimum(decay, (1 + count) / (10 + count))
