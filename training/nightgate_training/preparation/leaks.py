"""Measures how much of the label each column tells by itself, to spot one that gives it away."""

from collections.abc import Mapping

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.statistics.estimates import ranks

_MIN_ROWS, _MAX_ROWS = 100, 20_000
_MIN_MINORITY_ROWS = 10
_MAX_BINS, _MAX_CATEGORIES = 32, 255
# On a first night nothing shows what is normal, so only a nearly perfect column is pointed out.
_OBVIOUS_SHARE_OF_CLASS, _OBVIOUS_SHARE_OF_NUMBER = 0.85, 0.97


def explained_share(cells: Array, labels: Array, *, is_category: bool, are_classes: bool) -> float:
    """The share of a constant guess's loss that a look-up table on this one column removes.

    The table is made from one half of the rows and scored on the other. A label of numbers is
    replaced by its ranks, so that a few huge values do not decide the result.
    """
    rows = np.random.default_rng(0).permutation(len(labels))[:_MAX_ROWS]
    _, labels, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    if len(rows) < _MIN_ROWS or len(rows) - counts.max() < _MIN_MINORITY_ROWS:
        return 0.0
    bins, is_even = _bins(cells[rows], is_category=is_category), np.arange(len(rows)) % 2 == 0
    centred = ranks(labels) - len(rows) / 2
    priors, loss = (counts / len(rows))[labels], 0.0
    for learned, scored in ((is_even, ~is_even), (~is_even, is_even)):
        # One made-up row in each bin pulls it towards the constant guess.
        sizes = np.bincount(bins[learned], minlength=bins.max() + 1)[bins[scored]] + 1
        if are_classes:
            joint = bins * len(counts) + labels
            matches = np.bincount(joint[learned], minlength=joint.max() + 1)[joint[scored]]
            loss -= np.log((matches + priors[scored]) / sizes).sum()
        else:
            sums = np.bincount(bins[learned], centred[learned], bins.max() + 1)[bins[scored]]
            loss += np.square(centred[scored] - sums / sizes).sum()
    return float(1 - loss / (-np.log(priors).sum() if are_classes else np.square(centred).sum()))


def _bins(cells: Array, *, is_category: bool) -> Array:
    """Missing numbers, like rare categories, share a bin."""
    values, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if is_category:
        by_frequency = np.argsort(np.argsort(-counts, kind="stable"))
        return np.asarray(np.minimum(by_frequency, _MAX_CATEGORIES)[places])
    # A common value, such as zero, spans several quantiles and so has a bin to itself.
    count = min(_MAX_BINS, len(cells) // 25)
    middles = (counts.cumsum() - counts / 2) * count / len(cells)
    return np.asarray(np.where(np.isnan(values), count, middles.astype(np.int64))[places])


def leak_notes(shares: Mapping[str, float], *, are_classes: bool) -> list[str]:
    least = _OBVIOUS_SHARE_OF_CLASS if are_classes else _OBVIOUS_SHARE_OF_NUMBER
    return [
        f"{name!r} alone nearly gives away the label. If it is not known at the time of a "
        "prediction, leave it out with --ignore."
        for name, share in shares.items()
        if share >= least
    ]
