"""Counts the categories that a model does not know, because it scores them without complaint."""

from collections import Counter

import polars as pl

from nightgate_core.data.values import LOST_DIGITS_ADVICE, UNKNOWN, Spellings
from nightgate_core.errors import InputError
from nightgate_core.printable import shown
from nightgate_training.features.encoding import Features, columns_of

_ROUNDED_ID = r"^-?\d\.\d+[eE]\+?[1-9]\d$"  # As pandas and spreadsheets write a long one.


class Unseen:
    """Watches the batches of a table on their way to a model, and then gives notes for the user."""

    def __init__(self, features: Features | None) -> None:
        """Only exports of `nightgate train` have `features`."""
        self._known: dict[str, pl.Series] = {}
        self._spellings: dict[str, Spellings] = {}
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._rows = 0
        if features:
            columns = columns_of(features.schema, "category")
            for column, vocabulary in zip(columns, features.vocabularies, strict=True):
                known = set(vocabulary.categories)
                known.update(*(group for group in features.synonyms if known.intersection(group)))
                self._known[column.name] = pl.Series(list(known), dtype=pl.String).implode()
                if features.format > 1:
                    self._spellings[column.name] = Spellings(vocabulary.categories)

    def add(self, frame: pl.DataFrame) -> None:
        self._rows += len(frame)
        for name, known in self._known.items():
            unseen = frame[name].filter(~frame[name].is_in(known))
            if len(unseen) and (spellings := self._spellings.get(name)):
                found = [text for text in unseen.unique() if spellings.place(text) != UNKNOWN]
                unseen = unseen.filter(~unseen.is_in(found))
                rounded = unseen.filter(unseen.str.contains(_ROUNDED_ID))
                if len(rounded) and known.explode().str.contains(r"^-?\d{11,}$").any():
                    raise InputError(f"{shown(name)} holds {rounded[0]}, {LOST_DIGITS_ADVICE}")
            if len(unseen):
                self._counts[name] += len(unseen)
                self._examples.setdefault(name, unseen[0])

    @property
    def notes(self) -> list[str]:
        return [
            f"{shown(name)} is new or rare to the model in {count:,} of {self._rows:,} rows, "
            f"such as {shown(self._examples[name])}."
            for name, count in self._counts.most_common()
        ]
