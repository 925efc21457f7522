"""Builds an ensemble fold by fold, and drops the styles and columns that do not suit the table."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.learning.block import Block
from nightgate_training.learning.members import Members, SharedMembers
from nightgate_training.learning.relevance import relevance
from nightgate_training.planning.blend import Errors, blend
from nightgate_training.planning.ensemble import Cut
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
        errors = Errors(self.rows, self.block.network.features.schema)
        return errors.loss(errors.of(self.unlearned_estimates))

    def estimates(self, rows: Array) -> Array:
        parts = zip(self.shares.tolist(), self.members, strict=True)
        return np.asarray(sum(share * self.block.estimates(each, rows) for share, each in parts))


@dataclass
class _Team:
    """The members of one style that see the same columns. It has one for each fold so far."""

    style: int
    members: list[Array] = field(default_factory=list)
    estimates: list[Array] = field(default_factory=list)  # Each member's, for its own fold.


def train_teacher(
    members: Members | SharedMembers,
    styles: Sequence[int],
    entrants: Sequence[int],
    cuts: Sequence[Cut],
    tell: Tell,
) -> Teacher:
    """`entrants` says how many of the styles train on each fold."""
    block, folds = members.block, list(map(members.fold, range(FOLDS)))
    features, trained, total = block.network.features, 0, sum(entrants) + FOLDS * len(cuts)

    def train(teams: list[_Team], stage: range, is_used: Array) -> None:
        nonlocal trained
        places = list(itertools.product(teams, stage))
        told = within(tell, trained / total, (trained := trained + len(places)) / total)
        found = members.train([team.style * FOLDS + fold for team, fold in places], is_used, told)
        for (team, fold), member in zip(places, found, strict=True):
            team.members.append(member)
            team.estimates.append(block.estimates(member, folds[fold]))

    def ranked(teams: list[_Team]) -> list[tuple[_Team, float]]:
        errors = Errors(np.concatenate(folds[: len(teams[0].members)]), features.schema)
        shares = blend(dict(enumerate(np.concatenate(team.estimates) for team in teams)), errors)
        return [(teams[place], share) for place, share in shares.items()]

    teams = list(map(_Team, styles))
    # Folds with the same styles train together, so that no core waits between them.
    for count in dict.fromkeys(entrants):
        if first := entrants.index(count):
            teams = [team for team, _ in ranked(teams)[:count]]
        train(teams, range(first, first + entrants.count(count)), np.ones(features.input_width))
    best = ranked(teams)[0][0]
    relevances = relevance(block, best.members, folds) if cuts else np.ones(0)
    chosen = (
        (best.style if cut.style is None else cut.style, *(relevances >= cut.least_relevance))
        for cut in cuts
    )
    for style, *is_used in dict.fromkeys(chosen):  # Two cuts may come to the same.
        if not all(is_used):
            teams.append(_Team(style))
            train(teams[-1:], range(FOLDS), np.array(is_used))
    shares = ranked(teams)
    return Teacher(
        block,
        [member for team, _ in shares for member in team.members],
        np.repeat([share for _, share in shares], FOLDS) / FOLDS,
        best.style,
        np.concatenate(folds),
        np.asarray(sum(share * np.concatenate(team.estimates) for team, share in shares)),
    )
