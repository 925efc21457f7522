"""How raw cells become a network's inputs, as learned from the training rows."""

from pathlib import Path

import msgspec
from msgspec import Struct

from nightgate_core.data.schema import Column, Schema

FEATURES_FILE = "assets.extra/nightgate_features.json"  # In an export, for a warm start.


class Scaling(Struct, frozen=True):
    """A number is clipped to `low`..`high`, and becomes `(number - centre) / spread`."""

    low: float
    high: float
    centre: float  # A missing number is taken to be this.
    spread: float
    has_missing: bool = False
    knots: tuple[float, ...] = ()  # Between two of them, `auto` responds linearly.
    is_discrete: bool = False  # The knots are all the values, and each is often repeated.


class Vocabulary(Struct, frozen=True):
    """Rare and unseen categories have the id `first_id`, and `categories` have those after it."""

    first_id: int
    categories: tuple[str, ...]

    @property
    def end_id(self) -> int:
        return self.first_id + 1 + len(self.categories)


class Features(Struct, frozen=True):
    """An encoded row is float32: its numbers, its category ids, its targets and its weight."""

    schema: Schema
    numbers: tuple[Scaling, ...]  # The number columns, and then each date's calendar features.
    vocabularies: tuple[Vocabulary, ...]
    targets: tuple[Scaling, ...]  # Regression only.
    class_shares: tuple[float, ...]
    missing_words: tuple[str, ...]
    synonyms: tuple[tuple[str, ...], ...]  # Each group is one category.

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
    try:
        return msgspec.json.decode((version / FEATURES_FILE).read_bytes(), type=Features)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def columns_of(schema: Schema, kind: str) -> list[Column]:
    return [column for column in schema.columns if column.kind == kind]
