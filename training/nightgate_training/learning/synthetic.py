"""Makes up rows near the real ones, on which a student learns what an ensemble would answer."""

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Features, columns_of_cells

_MAX_SWAPPED_SHARE = 0.5
_UNSEEN_SHARE = 0.25  # Beside the share of a row's columns that are swapped.
_LATER_SHARE = 0.25


def synthetic_rows(
    features: Features, real: Array, count: int, random: np.random.Generator
) -> Array:
    """The inputs of encoded rows. Each is a real row that takes some columns from another.

    Its continuous numbers also move a little towards the other's, and some categories are unseen.
    """
    width, numbers = features.input_width, len(features.numbers)
    rows, others = (real[random.integers(len(real), size=count), :width] for _ in range(2))
    shares = random.random((count, 1), np.float32) * _MAX_SWAPPED_SHARE

    def chance(columns: int) -> Array:
        return random.random((count, columns), np.float32)

    columns, first_word = columns_of_cells(features), numbers + len(features.id_columns)
    columns[first_word:] = range(first_word, width)  # Each word is swapped by itself.
    is_swapped = (chance(width) < shares)[:, columns]
    is_continuous = np.array([not scaling.is_discrete for scaling in features.numbers], bool)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = (others[:, :numbers] - rows[:, :numbers]) * (chance(numbers) * shares / 2)
    rows[:, :numbers] += np.where(np.isfinite(steps) & is_continuous, steps, 0)
    rows = np.where(is_swapped, others, rows)

    unseen = np.array([column.first_id for column in features.id_columns], np.float32)
    ids = rows[:, numbers : numbers + len(unseen)]
    np.copyto(ids, unseen, where=chance(len(unseen)) < shares * _UNSEEN_SHARE)
    if features.time is not None and (knots := features.numbers[features.time].knots):
        # Callers mostly ask about times after the table's last, which no real row shows.
        is_later = chance(1)[:, 0] < _LATER_SHARE
        rows[is_later, features.time] = knots[-1]
        for cell in features.day_cells:
            rows[is_later, cell] = unseen[cell - numbers]
    return rows
