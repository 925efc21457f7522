"""`--model auto`: numbers on learned curves and embedded categories, under a few dense layers."""

import tensorflow as tf

from nightgate_training.features.encoding import Features
from nightgate_training.networks.built_in import EMBEDDINGS, Dense, Pass, Weights
from nightgate_training.networks.curves import Curves
from nightgate_training.networks.optimizers import Tensor
from nightgate_training.planning.recipe import Recipe

_MAX_CURVE_WIDTH = 8
_MAX_CURVES_WIDTH = 256  # A wide table gets narrower curves, which bounds the first layer.
_MAX_CURVE_DECAY = 0.002  # Few rows reach any one knot, so it has to remember longer.


class Auto(Dense):
    """The default network. Its first layer takes the curves' outputs, and then the embeddings."""

    dropout = 0.15

    def __init__(self, features: Features, recipe: Recipe) -> None:
        self.curves, decay = None, min(recipe.weight_decay, _MAX_CURVE_DECAY)
        if numbers := features.numbers:
            width = min(max(_MAX_CURVES_WIDTH // len(numbers), 1), _MAX_CURVE_WIDTH)
            self.curves = Curves(numbers, width, decay)
        super().__init__(features, recipe)
        self.weights |= self.curves.weights if self.curves else {}
        self._embedding_penalty = recipe.embedding_penalty

    @property
    def input_width(self) -> int:
        return (self.curves.width if self.curves else 0) + self.embedded_width

    def tables(self, weights: Weights) -> dict[str, Tensor]:
        return self.curves.tabulated(weights) if self.curves else {}

    def inputs(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None
    ) -> Tensor:
        if training and EMBEDDINGS in weights:
            training.penalty = self._embedding_penalty * tf.nn.l2_loss(weights[EMBEDDINGS])
        return super().inputs(weights, numbers, ids, training)

    def number_inputs(
        self, weights: Weights, numbers: Tensor, training: Pass | None
    ) -> list[Tensor]:
        assert self.curves
        return [self.curves(weights, numbers, is_compiled=training is not None)]
