"""Measures how much an ensemble's members rely on each column, by shuffling it."""

from collections.abc import Sequence

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import columns_of_cells
from nightgate_training.learning.block import Block
from nightgate_training.planning.blend import Errors


def relevance(block: Block, members: Sequence[Array], folds: Sequence[Array]) -> Array:
    """For each cell of a row, the loss that shuffling its column adds, as a share of the most.

    Each member is scored on the fold that it did not learn, so learned noise counts for nothing.
    """
    features, random = block.network.features, np.random.default_rng(0)
    errors = Errors(np.concatenate(folds), features.schema)
    shuffled = [random.permutation(fold)[:, : features.input_width] for fold in folds]

    def loss(is_shuffled: Array) -> float:
        estimates = [
            block.estimates(member, np.where(is_shuffled, others, fold[:, : features.input_width]))
            for member, fold, others in zip(members, folds, shuffled, strict=True)
        ]
        return errors.loss(errors.of(np.concatenate(estimates)))

    columns, places = np.unique(columns_of_cells(features), return_inverse=True)
    usual = loss(np.zeros(len(places), bool))
    added = np.array([loss(places == place) - usual for place in range(len(columns))])
    return np.asarray(added[places] / added.max() if added.max() > 0 else np.ones(len(places)))
