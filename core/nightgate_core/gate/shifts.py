"""Measures how far a classifier's probabilities have moved from another's on the same rows.

A wrong bias adds to the logits, and more or less confidence multiplies them. Only the first counts.
"""

import math

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.statistics.estimates import logit, spread

_MIN_JUDGED_CLASS_SHARE = 0.02  # Among many classes, the mean of a rarer one says little.
_CLEAR_OF_SCATTER = 4  # Times the median deviation, so about 99% of rows move the same way.
_CHANGED_WINS_LOGITS = 0.5


def logit_shifts(ours: Array, theirs: Array, min_rows: float, *, is_exclusive: bool) -> Array:
    """One for each column. `is_exclusive` says that a row's probabilities add up to 1."""
    means = np.maximum(ours.mean(axis=0), theirs.mean(axis=0))
    is_judged = (means >= _MIN_JUDGED_CLASS_SHARE) | (len(means) == 1)
    if is_exclusive:
        return np.asarray(_class_shifts(ours, theirs, min_rows) * is_judged)
    shifts = np.zeros(len(means))
    for column in np.flatnonzero(is_judged):
        shifts[column] = _lone_shift(ours[:, column], theirs[:, column], min_rows)
    return shifts


def _lone_shift(ours: Array, theirs: Array, min_rows: float) -> float:
    """Of one probability, in logits, leaving out what a change of confidence explains."""
    our_logits, their_logits = logit(ours), logit(theirs)
    moves = our_logits - their_logits
    # More or less confidence multiplies the logits, and so moves nothing at a logit of zero.
    is_open = (np.abs(our_logits) < 15) & (np.abs(their_logits) < 15)
    shift = float(np.median(moves))
    if is_open.sum() < min_rows or not spread(their_logits[is_open]):
        return shift
    x, y = their_logits[is_open], our_logits[is_open]
    factor = spread(y) / spread(x)
    at_zero = float(np.median(y - factor * x)) / min(max(factor, 0.5), 1)
    return min(shift, at_zero, key=abs) if shift * at_zero > 0 else 0.0


def _class_shifts(ours: Array, theirs: Array, min_rows: float) -> Array:
    """How far each class's logit has moved, beyond what a change of confidence explains.

    Most rows rule each class out, and two sound models differ in how firmly. So a move counts only
    if it stands clear of the scatter between rows, or changes how often the class wins.
    """
    has_logits = (np.minimum(ours, theirs) > 0).all(axis=1)  # A forest gives exact zeros.
    if has_logits.sum() < min_rows:
        return np.zeros(ours.shape[1])
    y, x = (np.log(table[has_logits]) for table in (ours, theirs))
    y, x = (logits - logits.mean(axis=1, keepdims=True) for logits in (y, x))
    factor = spread(y) / (spread(x) or math.inf)
    moves, gaps = (d - np.median(d, axis=1, keepdims=True) for d in (y - x, y - factor * x))
    move, shifts = np.median(moves, axis=0), np.median(gaps, axis=0)
    scatter = np.median(np.abs(gaps - shifts), axis=0)
    wins, their_wins = (
        (np.bincount(table.argmax(axis=1), minlength=len(shifts)) + 1) / (len(table) + 2)
        for table in (ours, theirs)
    )
    changes_winners = (logit(wins) - logit(their_wins)) * np.sign(shifts) > _CHANGED_WINS_LOGITS
    counts = changes_winners | (np.abs(shifts) > _CLEAR_OF_SCATTER * scatter)
    sizes = np.minimum(np.abs(move), np.abs(shifts) / max(factor, 1))
    return np.asarray(sizes * (counts & (move * shifts > 0)))
