"""`--model auto`: numbers on learned curves and embedded categories, under a few dense layers."""

import dataclasses

import numpy as np

from nightgate_core.tensors import Array
from nightgate_training.features import Features
from nightgate_training.learning.curves import Curves
from nightgate_training.learning.networks import EMBEDDINGS, Dense, Pass, Weights
from nightgate_training.learning.optimizers import Tensor
from nightgate_training.recipe import Recipe

_MAX_CURVE_WIDTH = 8
_MAX_CURVES_WIDTH = 256  # A wide table gets narrower curves, which bounds the first layer.
_MAX_INPUT_DECAY = (
    0.002  # Few rows reach any one knot or category, so they have to remember longer.
)
_COMMON_CATEGORIES = 50


class Auto(Dense):
    dropout = 0.15

    def __init__(self, features: Features, recipe: Recipe) -> None:
        self._curves, decay = None, min(recipe.weight_decay, _MAX_INPUT_DECAY)
        if numbers := features.numbers:
            width = min(max(_MAX_CURVES_WIDTH // len(numbers), 1), _MAX_CURVE_WIDTH)
            self._curves = Curves(numbers, width, decay)
        super().__init__(features, recipe)
        self.weights |= self._curves.weights if self._curves else {}
        if plain := self.weights.get(EMBEDDINGS):
            self.weights[EMBEDDINGS] = dataclasses.replace(
                plain, decay=decay, pace=_paces(features)
            )

    @property
    def input_width(self) -> int:
        return (self._curves.width if self._curves else 0) + self.embedded_width

    def tables(self, weights: Weights) -> dict[str, Tensor]:
        return self._curves.tabulated(weights) if self._curves else {}

    def number_inputs(
        self, weights: Weights, numbers: Tensor, training: Pass | None
    ) -> list[Tensor]:
        assert self._curves
        return [self._curves(weights, numbers, is_compiled=training is not None)]


def _paces(features: Features) -> Array:
    """Adam takes its longest steps for the rarest categories, and would learn their rows by heart.

    A vocabulary is in order of frequency, so those further down it learn more slowly.
    """
    ranks = np.concatenate([np.arange(v.end_id - v.first_id) for v in features.vocabularies])
    paces = np.sqrt(_COMMON_CATEGORIES / np.maximum(ranks, _COMMON_CATEGORIES))
    return np.asarray(paces[:, None], np.float32)
