"""The few statistics that the checks share."""

import math

import numpy as np

from nightgate_core.data.tensors import Array

EPSILON = 1e-7  # About as near to 1 as a float32 gets.
_TIME_BLOCKS = 10


def logit(probabilities: Array | float) -> Array:
    clipped = np.clip(np.asarray(probabilities, np.float64), EPSILON, 1 - EPSILON)
    odds: Array = np.log(clipped / (1 - clipped))
    return odds


def ranks(values: Array) -> Array:
    """Equal values share the middle of their places."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[places])


def standard_error(values: Array, *, in_time_order: bool = False) -> float:
    """The standard error of the mean. Neighbours in time are alike, so they count for less."""
    if len(values) < 2:
        return math.inf
    error = float(values.std(ddof=1)) / math.sqrt(len(values))
    if in_time_order and len(values) >= 2 * _TIME_BLOCKS:
        blocks = np.array([block.mean() for block in np.array_split(values, _TIME_BLOCKS)])
        return max(error, standard_error(blocks))
    return error


def spread(table: Array) -> float:
    """The standard deviation within columns, over all of them."""
    return float(np.sqrt(np.square(table - table.mean(axis=0)).mean()))


def standardised(table: Array) -> Array:
    """Each column with mean 0 and deviation 1, or all zeros if it is constant."""
    deviations = table.std(axis=0)
    scaled: Array = (table - table.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
    return scaled


def auc(scores: Array, is_positive: Array, weights: Array) -> float:
    """The chance that a positive outranks a negative, with ties as half. NaN if one is absent."""
    _, groups = np.unique(scores, return_inverse=True)
    positives = np.bincount(groups, weights * is_positive)
    negatives = np.bincount(groups, weights * ~is_positive)
    pairs = positives.sum() * negatives.sum()
    wins = (positives * (negatives.cumsum() - negatives / 2)).sum()
    return float(wins / pairs) if pairs else math.nan
