"""Decides which styles of an ensemble go on to the next fold, and how much each counts at last."""

from collections.abc import Mapping

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array

_ROUNDS = 8


class Errors:
    """Scores estimates for some encoded rows, in a form that can be averaged over styles."""

    def __init__(self, rows: Array, schema: Schema) -> None:
        self._rows, self._are_classes, self._labels = rows, bool(schema.classes), len(schema.labels)

    def of(self, estimates: Array) -> Array:
        """The probability of each row's own class, or the error of each of its labels."""
        if self._are_classes:
            labels = self._rows[:, -2].astype(np.int64)
            return estimates[np.arange(len(labels)), labels].astype(np.float64)
        return estimates[:, : self._labels] - self._rows[:, -1 - self._labels : -1]

    def loss(self, errors: Array) -> float:
        each = -np.log(np.maximum(errors, 1e-7)) if self._are_classes else (errors**2).mean(axis=1)
        return float(np.average(each, weights=self._rows[:, -1]))


def blend(estimates: Mapping[int, Array], errors: Errors) -> dict[int, float]:
    """Each style's share of the best blend, the largest first, and then the better style first.

    `estimates` are each style's, from members that did not learn those rows. This is Caruana's
    ensemble selection. It starts from one of each, so that luck cannot give one style everything.
    """
    own, loss = {style: errors.of(each) for style, each in estimates.items()}, errors.loss
    counts, total = dict.fromkeys(own, 1), np.sum(list(own.values()), axis=0)
    for size in range(len(own) + 1, len(own) * (_ROUNDS + 1) + 1):
        losses = {style: loss((total + each) / size) for style, each in own.items()}
        best = min(losses, key=losses.__getitem__)
        counts[best], total = counts[best] + 1, total + own[best]
    order = sorted(own, key=lambda style: (-counts[style], loss(own[style])))
    return {style: counts[style] / size for style in order}
