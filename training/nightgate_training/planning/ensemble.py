"""Plans an ensemble from the table's size and shape, so that its cost has a bound.

No one way of training suits every table. So each of a few styles trains a member on each fold, and
their errors on the folds decide how much each style counts.
"""

import math
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from nightgate_training.config.settings import Learning
from nightgate_training.features.encoding import Features
from nightgate_training.planning.recipe import (
    TIME_DROPOUT,
    Recipe,
    Style,
    bounded_sync_steps,
    choose_recipe,
)
from nightgate_training.preparation.spool import FOLDS

# The rows that all members together may see, of a table whose encoded rows are narrow.
_BUDGET_ROWS = 16_000_000
_DOUBLING_CELLS = 60  # A row with so many cells takes twice as long.
_MIN_STEPS_AN_EPOCH = 24  # A small table takes more epochs than its style has.
_MAX_MEMBER_ROWS = 800_000  # In a large table, more passes gain less than more members do.
_EVALUATIONS = 20
# How many styles train on each fold. The first of these that the budget allows is taken.
_RACES = ((5, 5, 5, 5, 5), (5, 4, 3, 3, 3), (4, 3, 2, 2, 2), (3, 2, 2, 2, 2), (3, 1, 1, 1, 1))

_SYNTHETIC_ROWS, _MAX_SYNTHETIC_CELLS = 400_000, 30_000_000
_STUDENT_ROWS_SEEN, _STUDENT_BATCH, _STUDENT_RATE = 2_000_000, 256, 0.015
_MIN_STUDENT_STEPS = 1000
_MAX_SYNTHETIC_COPIES = 200  # Of each real row. More would show a small table nothing new.


class _Entry(NamedTuple):
    """A style whose decays are over a whole run, and whose prior is the embeddings' deviation."""

    epochs: int
    rate: float
    deviation: float
    style: Style


# A random search drew these, and each was then the one that added most to those before it.
_PROSE = {"word_dropout": 0.25, "word_pace": 0.25}  # For text in which no one word decides.
_ENTRIES = (
    _Entry(25, 0.024, 0.17, Style(6, 2, 0.05, dropout=0.05, trend_penalty=0.1, shortcut=1)),
    _Entry(50, 0.028, 0.08, Style(17, 2, 0.027, dropout=0.05, bend_penalty=0.3, sharpness=0.25)),
    _Entry(50, 0.024, 0.33, Style(10, 17, 0.11, dropout=0.05, sharpness=0.25, **_PROSE)),
    _Entry(50, 0.012, 0.27, Style(10, 5, 0.07, dropout=0.15, bend_penalty=0.3, **_PROSE)),
    _Entry(50, 0.027, 0.18, Style(1.5, 2, 0.07, dropout=0.25, word_pace=0.25, sharpness=0.25)),
)
_WORD_DEVIATIONS = 1.5  # A word's deviation, beside a category's.


class Cut(Struct, frozen=True):
    """Members that see only the columns that the best style relies on.

    Unlike a tree, a network is blurred by columns that say nothing, most of all where a few others
    decide the label sharply.
    """

    least_relevance: float  # Beside that of the most relevant column.
    style: int | None  # None stands for the best.


# The last style decays least, so it can draw the sharpest borders.
_CUTS = (Cut(0.12, len(_ENTRIES) - 1), Cut(0.03, None))
# Scoring the table with so many columns shuffled costs as much as a member.
_SHUFFLES_A_MEMBER = 30


class Ensemble(Struct, frozen=True):
    """The members to train, and the number of rows on which the student learns from them."""

    recipes: tuple[Recipe, ...]  # One for each style. One compiled step must run them all.
    entrants: tuple[int, ...]  # How many styles train on each fold.
    cuts: tuple[Cut, ...]
    synthetic_rows: int


def plan_ensemble(
    learning: Learning, features: Features, rows: int, *, has_backtest: bool = False
) -> tuple[Recipe, Ensemble]:
    """The student's recipe, and the ensemble that it learns from."""
    learned = rows * (FOLDS - 1) // FOLDS
    usual = choose_recipe(learning, features, learned, 1)
    cost = 1 + (features.input_width + features.outputs) / _DOUBLING_CELLS
    most = min(_MAX_MEMBER_ROWS, _BUDGET_ROWS / cost / sum(_RACES[-1]))
    lengths = [_steps(entry, learned, usual.batch_size, most) for entry in _ENTRIES]
    sync_steps = bounded_sync_steps(min(lengths) // _EVALUATIONS, features, usual.batch_size, 1)
    usual = replace(usual, sync_steps=sync_steps)
    recipes = tuple(
        _member(usual, entry, steps, learned)
        for entry, steps in zip(_ENTRIES, lengths, strict=True)
    )
    affordable = _BUDGET_ROWS / (cost * usual.batch_size * sum(lengths) / len(lengths))
    entrants = next((race for race in _RACES if sum(race) <= affordable), _RACES[-1])
    spare = affordable - sum(entrants) - len(features.schema.columns) / _SHUFFLES_A_MEMBER
    cuts = _CUTS[: max(int(spare / FOLDS) - has_backtest, 0)]  # Each takes a member for each fold.

    cells = features.input_width + features.outputs
    synthetic = min(_SYNTHETIC_ROWS, _MAX_SYNTHETIC_COPIES * rows, _MAX_SYNTHETIC_CELLS // cells)
    seen = _STUDENT_ROWS_SEEN * min(_MAX_SYNTHETIC_COPIES * rows / _SYNTHETIC_ROWS, 1) / cost
    batch_size = max(_STUDENT_BATCH, usual.batch_size)
    told = replace(
        learning,
        batch_size=batch_size,
        max_steps=max(math.ceil(seen / batch_size), _MIN_STUDENT_STEPS),
        learning_rate=_STUDENT_RATE,
        sync_steps=None,
    )
    student = replace(choose_recipe(told, features, synthetic, 1), style=Style())
    return student, Ensemble(recipes, entrants, cuts, synthetic)


def _steps(entry: _Entry, rows: int, batch_size: int, most_rows: float) -> int:
    steps = entry.epochs * max(rows / batch_size, _MIN_STEPS_AN_EPOCH)
    return math.ceil(min(steps, most_rows / batch_size))


def _member(usual: Recipe, entry: _Entry, steps: int, rows: int) -> Recipe:
    own, penalty = entry.style, 1 / (rows * entry.deviation**2)
    style = replace(
        own,
        kernel_decay=own.kernel_decay / (steps * entry.rate),
        curve_decay=own.curve_decay / (steps * entry.rate),
        embedding_penalty=penalty,
        word_penalty=penalty * (own.word_pace / _WORD_DEVIATIONS) ** 2,
        trend_penalty=own.trend_penalty / math.sqrt(rows),
        bend_penalty=own.bend_penalty / rows,
        time_dropout=TIME_DROPOUT,
    )
    between = usual.sync_steps * max(round(steps / _EVALUATIONS / usual.sync_steps), 1)
    return replace(
        usual,
        style=style,
        learning_rate=entry.rate,
        steps=steps,
        evaluation_steps=between,
        patience=max(steps // between // 3, 4),
    )
