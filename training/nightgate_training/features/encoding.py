"""Describes how raw cells become a network's inputs: scalings, vocabularies and lookups.

They are learned from the training rows and stored in each export, for `predict` and warm starts.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.tensors import Array
from nightgate_training.features.dates import (
    MIN_SPAN_DAYS,
    WEEKLY_FEATURES,
    YearlyDay,
    fractional_days,
    yearly_day,
)

FEATURES_FILE = "assets.extra/nightgate_features.json"
# In days, between the inner knots of five years. A holiday then says nothing of the trend.
_MANY_YEARS = 1650
# Format 1 has no number in its file. Its graphs match a category only as it is spelled.
FORMAT = 2


class Scaling(Struct, frozen=True):
    """How one number is scaled: clipped to `low`..`high`, then `(number - centre) / spread`."""

    low: float
    high: float
    centre: float  # A missing number is taken to be this.
    spread: float
    has_missing: bool = False
    knots: tuple[float, ...] = ()  # Between two of them, `auto` responds linearly.
    is_discrete: bool = False  # The knots are all the values, and each is often repeated.


class Vocabulary(Struct, frozen=True):
    """The categories of one column that have an embedding of their own, the commonest first.

    Rare and unseen categories have the id `first_id`, and `categories` have the ids after it.
    """

    first_id: int
    categories: tuple[str, ...]

    @property
    def end_id(self) -> int:
        return self.first_id + 1 + len(self.categories)


class Lookup(Struct, frozen=True):
    """The exact values of a number that have an embedding too, as if they were categories.

    Other values have the id `first_id`, and the sorted `values` have the ids after it.
    """

    number: int  # Its place in `Features.numbers`.
    yearly: YearlyDay | None  # If set, the number is a date's first, and this is looked up instead.
    first_id: int = 0
    values: tuple[float, ...] = ()

    @property
    def end_id(self) -> int:
        return self.first_id + 1 + len(self.values)

    def keys(self, numbers: Any) -> Any:
        """What to look up for each row of `numbers`, which is an array or a tensor."""
        if self.yearly:
            return yearly_day(self.yearly, numbers, self.number)
        return numbers[:, self.number]


class Text(Struct, frozen=True):
    """The words of one text column that have an embedding. They count up from `first_word`.

    A row holds the first `slots` of these that its text has, and then zeros.
    """

    first_word: int
    words: tuple[str, ...]
    slots: int
    decimal_mark: str | None = None  # Set if the text has an amount, as `12 kg` has.

    @property
    def end_word(self) -> int:
        return self.first_word + len(self.words)


class Features(Struct, frozen=True):
    """All that was learned about a table's columns before training began.

    An encoded row is float32: its numbers, the ids of its categories and then of its lookups, the
    words of each text, its targets and its weight.
    """

    schema: Schema
    # The number columns, then each date's calendar features, and then the amounts of texts.
    numbers: tuple[Scaling, ...]
    vocabularies: tuple[Vocabulary, ...]
    targets: tuple[Scaling, ...]  # Regression only.
    class_shares: tuple[float, ...]
    missing_words: tuple[str, ...]
    synonyms: tuple[tuple[str, ...], ...] = ()  # Format 1 only. Each group is one category.
    format: int = FORMAT
    lookups: tuple[Lookup, ...] = ()
    texts: tuple[Text, ...] = ()
    time: int | None = None  # The place of the number that says when a row happened.
    quantiles: tuple[float, ...] = ()  # The levels to predict, in order.
    has_log_link: bool = False  # Whether a regressor's outputs are the logarithms of means.

    @property
    def outputs(self) -> int:
        return len(self.schema.output_columns) + len(self.quantiles)

    @property
    def id_columns(self) -> tuple[Vocabulary | Lookup, ...]:
        return (*self.vocabularies, *self.lookups)

    @property
    def first_lookup(self) -> int:
        """Its place among the cells of an encoded row."""
        return len(self.numbers) + len(self.vocabularies)

    @property
    def day_cells(self) -> list[int]:
        """The cell of an encoded row that has the id of its exact time, if there is one."""
        lookups = enumerate(self.lookups, self.first_lookup)
        return [cell for cell, own in lookups if (own.number, own.yearly) == (self.time, None)]

    @property
    def ids(self) -> int:
        return self.id_columns[-1].end_id if self.id_columns else 0

    @property
    def words(self) -> int:
        return self.texts[-1].end_word if self.texts else 0

    @property
    def input_width(self) -> int:
        """The cells of an encoded row before its targets."""
        return len(self.numbers) + len(self.id_columns) + sum(text.slots for text in self.texts)

    @property
    def row_width(self) -> int:
        return self.input_width + len(self.schema.labels) + 1


def read_features(version: Path) -> Features | None:
    """None if the version has no such file, or one that is damaged or from a later release."""
    try:
        stored = msgspec.json.decode((version / FEATURES_FILE).read_bytes(), type=dict[str, Any])
        features = msgspec.convert({"format": 1} | stored, Features)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    return features if features.format <= FORMAT else None


def columns_of(schema: Schema, kind: str) -> list[Column]:
    return [column for column in schema.columns if column.kind == kind]


def number_places(schema: Schema) -> dict[str, range]:
    """Where each number and date column is among a row's numbers."""
    places, start = {}, 0
    for column in (*columns_of(schema, "number"), *columns_of(schema, "date")):
        width = len(MIN_SPAN_DAYS) if column.kind == "date" else column.width or 1
        places[column.name], start = range(start, start + width), start + width
    return places


def date_places(schema: Schema) -> set[int]:
    """Where each date's numbers start."""
    places = number_places(schema)
    return {places[column.name][0] for column in columns_of(schema, "date")}


def columns_of_cells(features: Features) -> Array:
    """For each input cell of an encoded row, the first cell that comes from the same column.

    A text's amount, such as the 12 of "12 kg", counts as a column of its own.
    """
    columns = np.arange(features.input_width)
    for places in number_places(features.schema).values():
        columns[places] = places[0]
    for place, lookup in enumerate(features.lookups, features.first_lookup):
        columns[place] = columns[lookup.number]
    start = len(features.numbers) + len(features.id_columns)
    for text in features.texts:
        columns[start : start + text.slots], start = start, start + text.slots
    return columns


def trend_cells(features: Features) -> Array:
    """The cells of an encoded row from which a network could tell how late the row is.

    A day of the month with a weekday names one day of a short table, and so does a season.
    """
    time = features.time
    assert time is not None
    cells = np.flatnonzero(columns_of_cells(features) == time)
    repeating = [time + place for place in WEEKLY_FEATURES if time + place < len(features.numbers)]
    inner = features.numbers[time].knots[1:-1]  # An outer knot may be a mistyped date.
    if inner and inner[-1] - inner[0] >= _MANY_YEARS:
        lookups = enumerate(features.lookups, features.first_lookup)
        repeating += [cell for cell, own in lookups if own.yearly]
    return np.setdiff1d(cells, repeating)


def row_times(features: Features, numbers: Any) -> Any:
    """Each row's time as [rows, 1], in days if it is a date. None if the time is no input."""
    if (time := features.time) is None:
        return None
    is_date = time in date_places(features.schema)
    return (fractional_days(numbers, time) if is_date else numbers[:, time])[:, None]
