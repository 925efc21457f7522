"""Ways to make XLA faster on a CPU. Each operation here gives the usual result."""

import os
from collections.abc import Sequence

import tensorflow as tf

from nightgate_training.networks.optimizers import Tensor

# XLA's older code generator takes 40% less time, and its steps take a tenth or two longer.
_QUICK_COMPILING = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"


def prefer_quick_compiling() -> None:
    """Call it before anything is compiled, since XLA reads its flags only once."""
    os.environ["XLA_FLAGS"] = f"{_QUICK_COMPILING} {os.environ.get('XLA_FLAGS', '')}"


def product(values: Tensor, kernel: Tensor, *, is_compiled: bool) -> Tensor:
    return (_compiled_product if is_compiled else tf.matmul)(values, kernel)


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _compiled_product(values: Tensor, kernel: Tensor) -> Tensor:
    """XLA is slow at a product whose left side is transposed, as in the usual gradient.

    So the narrower side is copied into its transposed layout first.
    """

    def across(left: Tensor, right: Tensor) -> Tensor:
        return tf.matmul(unfused(tf.transpose(left)), right)

    def gradients(above: Tensor) -> tuple[Tensor, Tensor]:
        below = tf.matmul(above, kernel, transpose_b=True)
        if kernel.shape[0] < kernel.shape[1]:
            return below, across(values, above)
        return below, tf.transpose(unfused(across(above, values)))

    return tf.matmul(values, kernel), gradients


def reshaped(tensor: Tensor, shape: Sequence[int], *, is_compiled: bool) -> Tensor:
    """A loop that XLA fuses across a change of shape divides to find each cell, which is slow."""

    def apart(values: Tensor, new_shape: Sequence[int]) -> Tensor:
        return unfused(tf.reshape(unfused(tf.convert_to_tensor(values)), new_shape))

    def with_gradient(values: Tensor) -> Tensor:
        return apart(values, shape), lambda above: apart(above, values.shape)

    return tf.custom_gradient(with_gradient)(tensor) if is_compiled else tf.reshape(tensor, shape)


def unfused(tensor: Tensor) -> Tensor:
    """Keeps XLA from merging what makes this tensor with what uses it.

    The barrier is not part of TensorFlow's public API. Without it, training is only slower.
    """
    try:
        from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier
    except ImportError:
        return tensor
    return xla_optimization_barrier([tensor])[0]
