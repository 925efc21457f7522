"""Makes a classifier's confidence match its record on the validation rows."""

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.learning.block import Block
from nightgate_training.networks.built_in import OUTPUT_BIAS, OUTPUT_KERNEL

_SCALES = np.exp(np.linspace(-0.7, 0.7, 29))
_PRIOR_DEVIATION = 0.15  # Of the scale's logarithm. It keeps a few rows from moving it far.


def calibrated(block: Block, flat: Array, validation: Array) -> Array:
    """Temperature scaling about the constant guess, folded into the last layer."""
    prior = block.network.prior
    leads = block.outputs(flat, validation) - prior

    def cost(scale: float) -> float:
        loss = float(block.loss(prior + np.float32(scale) * leads, validation))
        return loss * len(validation) + float(np.log(scale) / _PRIOR_DEVIATION) ** 2 / 2

    scale = min(_SCALES.tolist(), key=cost)
    weights = {name: weight.numpy() for name, weight in block.unpack(flat).items()}
    weights[OUTPUT_KERNEL] = weights[OUTPUT_KERNEL] * scale
    weights[OUTPUT_BIAS] = prior + (weights[OUTPUT_BIAS] - prior) * scale
    return block.pack(weights)
