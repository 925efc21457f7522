"""Describes how raw cells become a network's inputs: scalings and vocabularies.

They are learned from the training rows and stored in each export, for `predict` and warm starts.
"""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from nightgate_core.data.schema import Column, Schema

FEATURES_FILE = "assets.extra/nightgate_features.json"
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


class Features(Struct, frozen=True):
    """All that was learned about a table's columns before training began.

    An encoded row is float32: its numbers, its category ids, its targets and its weight.
    """

    schema: Schema
    numbers: tuple[Scaling, ...]  # The number columns, and then each date's calendar features.
    vocabularies: tuple[Vocabulary, ...]
    targets: tuple[Scaling, ...]  # Regression only.
    class_shares: tuple[float, ...]
    missing_words: tuple[str, ...]
    synonyms: tuple[tuple[str, ...], ...] = ()  # Format 1 only. Each group is one category.
    format: int = FORMAT

    @property
    def outputs(self) -> int:
        return len(self.schema.output_columns)

    @property
    def ids(self) -> int:
        return self.vocabularies[-1].end_id if self.vocabularies else 0

    @property
    def row_width(self) -> int:
        return len(self.numbers) + len(self.vocabularies) + len(self.schema.labels) + 1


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
