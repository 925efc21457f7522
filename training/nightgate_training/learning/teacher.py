"""Builds an ensemble fold by fold, and drops the styles that do not suit the table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.learning.block import Block
from nightgate_training.learning.members import Members, SharedMembers
from nightgate_training.planning.blend import Errors, blend
from nightgate_training.preparation.spool import FOLDS
from nightgate_training.progress import Tell, within


@dataclass(frozen=True)
class Teacher:
    """The members that an ensemble kept, and how they did on rows that they had not learned."""

    block: Block
    members: list[Array]  # The flat weights of each.
    shares: Array  # How much each counts. They add up to one.
    best_style: int
    rows: Array  # The training rows, fold by fold.
    unlearned_estimates: Array  # For each of them, by the members that left its fold out.

    @property
    def unlearned_loss(self) -> float:
        """The log loss, or the squared error in the labels' variances."""
        schema = self.block.network.features.schema
        means = self.unlearned_estimates[:, : len(schema.output_columns)]
        errors = Errors(self.rows, are_classes=bool(schema.classes))
        return errors.loss(errors.of(means))

    def estimates(self, rows: Array) -> Array:
        parts = zip(self.shares.tolist(), self.members, strict=True)
        return np.asarray(sum(share * self.block.estimates(each, rows) for share, each in parts))


def train_teacher(
    members: Members | SharedMembers, styles: Sequence[int], entrants: Sequence[int], tell: Tell
) -> Teacher:
    """`entrants` says how many of the styles train on each fold."""
    block, folds = members.block, list(map(members.fold, range(FOLDS)))
    schema = block.network.features.schema
    weights: dict[int, Array] = {}
    estimates: dict[int, Array] = {}

    def unlearned(style: int, count: int) -> Array:
        return np.concatenate([estimates[style * FOLDS + fold] for fold in range(count)])

    def shares_of(styles: Iterable[int], count: int) -> dict[int, float]:
        means = {s: unlearned(s, count)[:, : len(schema.output_columns)] for s in styles}
        return blend(means, Errors(np.concatenate(folds[:count]), are_classes=bool(schema.classes)))

    # Folds with the same styles train together, so that no core waits between them.
    for count in dict.fromkeys(entrants):
        first = entrants.index(count)
        styles = list(shares_of(styles, first))[:count] if first else styles
        stage = range(first, first + entrants.count(count))
        numbers = [style * FOLDS + fold for style in styles for fold in stage]
        span = np.array([len(weights), len(weights) + len(numbers)]) / sum(entrants)
        weights |= zip(numbers, members.train(numbers, within(tell, *span.tolist())), strict=True)
        estimates |= {n: block.estimates(weights[n], folds[n % FOLDS]) for n in numbers}
    shares = shares_of(styles, FOLDS)
    return Teacher(
        block,
        [weights[style * FOLDS + fold] for style in shares for fold in range(FOLDS)],
        np.repeat(list(shares.values()), FOLDS) / FOLDS,
        next(iter(shares)),
        np.concatenate(folds),
        np.asarray(sum(share * unlearned(style, FOLDS) for style, share in shares.items())),
    )
