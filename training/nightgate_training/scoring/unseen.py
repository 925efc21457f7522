"""Counts the categories that a model does not know, because it scores them without complaint."""

from collections import Counter

import polars as pl

from nightgate_training.features.encoding import Features, columns_of
from nightgate_training.tables.source import shown


class Unseen:
    def __init__(self, features: Features | None) -> None:
        """Only our own exports have `features`."""
        self._known: dict[str, pl.Series] = {}
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._rows = 0
        if features:
            columns = columns_of(features.schema, "category")
            for column, vocabulary in zip(columns, features.vocabularies, strict=True):
                known = set(vocabulary.categories)
                known.update(*(group for group in features.synonyms if known.intersection(group)))
                self._known[column.name] = pl.Series(list(known), dtype=pl.String).implode()

    def add(self, frame: pl.DataFrame) -> None:
        self._rows += len(frame)
        for name, known in self._known.items():
            if len(unseen := frame[name].filter(~frame[name].is_in(known))):
                self._counts[name] += len(unseen)
                self._examples.setdefault(name, unseen[0])

    @property
    def notes(self) -> list[str]:
        return [
            f"{shown(name)} is new or rare to the model in {count:,} of {self._rows:,} rows, "
            f"such as {shown(self._examples[name])}."
            for name, count in self._counts.most_common()
        ]
