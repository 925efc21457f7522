"""Decides which styles of an ensemble go on to the next fold, and how much each counts at last."""

from collections.abc import Mapping

import numpy as np

from nightgate_core.data.tensors import Array

_ROUNDS = 8


def blend(estimates: Mapping[int, Array], rows: Array, *, are_classes: bool) -> dict[int, float]:
    """Each style's share of the best blend, the largest first, and then the better style first.

    `estimates` are each style's for the encoded `rows`, from members that did not learn them. This
    is Caruana's ensemble selection. It starts from one of each, so that luck cannot give one all.
    """
    weights = rows[:, -1]
    if are_classes:
        places, labels = np.arange(len(rows)), rows[:, -2].astype(np.int64)
        own = {style: each[places, labels].astype(np.float64) for style, each in estimates.items()}
    else:
        own = {style: each - rows[:, -1 - each.shape[1] : -1] for style, each in estimates.items()}

    def loss(mean: Array) -> float:
        each = -np.log(np.maximum(mean, 1e-7)) if are_classes else np.square(mean).sum(axis=1)
        return float(weights @ each)

    counts, total = dict.fromkeys(own, 1), np.sum(list(own.values()), axis=0)
    for size in range(len(own) + 1, len(own) * (_ROUNDS + 1) + 1):
        losses = {style: loss((total + each) / size) for style, each in own.items()}
        best = min(losses, key=losses.__getitem__)
        counts[best], total = counts[best] + 1, total + own[best]
    order = sorted(own, key=lambda style: (-counts[style], loss(own[style])))
    return {style: counts[style] / size for style in order}
