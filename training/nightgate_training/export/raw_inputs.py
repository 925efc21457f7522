"""The part of an exported graph that reads raw cells as the table reader and the trainer do."""

import numpy as np
import tensorflow as tf

from nightgate_core.data.values import missing_numbers
from nightgate_training.export.categories import CategoryIds
from nightgate_training.export.lookups import LookupIds
from nightgate_training.export.text import TextFeatures
from nightgate_training.features.dates import MIN_SPAN_DAYS
from nightgate_training.features.encoding import Features
from nightgate_training.networks.built_in import joined
from nightgate_training.networks.optimizers import Tensor


class RawInputs:
    """Turns the packed `numbers` and `texts` into a network's numbers, and its ids and words."""

    def __init__(self, features: Features) -> None:
        self._missing_numbers = missing_numbers(features.missing_words)
        texts = [column for column in features.schema.columns if column.kind != "number"]
        self._categories = [i for i, column in enumerate(texts) if column.kind == "category"]
        self._category_ids = CategoryIds(features) if self._categories else None
        alike: dict[tuple[str | None, bool], list[int]] = {}
        for place, column in enumerate(texts):
            if column.kind == "date":
                alike.setdefault((column.zone, column.digits), []).append(place)
        if alike:
            from nightgate_training.export.dates import DateFeatures  # It loads Polars.
        self._dates = [
            (places, DateFeatures([texts[place] for place in places], features.missing_words))
            for places in alike.values()
        ]
        places = [place for place, column in enumerate(texts) if column.kind == "text"]
        self._texts = [
            (place, TextFeatures(text, features.missing_words))
            for place, text in zip(places, features.texts, strict=True)
        ]
        self._lookup_ids = LookupIds(features.lookups) if features.lookups else None

    def __call__(self, numbers: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
        parts, ids = [], []
        if numbers is not None:
            for code in self._missing_numbers:
                numbers = tf.where(tf.equal(numbers, code), np.nan, numbers)
            parts.append(numbers)
        if self._dates:
            parts.append(self._date_features(texts))
        read = [features(texts[:, place]) for place, features in self._texts]
        parts += [amounts for _, amounts in read if amounts is not None]
        numbers = joined(parts) if parts else None
        if self._category_ids:
            ids.append(self._category_ids(_columns(texts, self._categories)))
        if self._lookup_ids:
            ids.append(self._lookup_ids(numbers))
        ids += [words for words, _ in read]
        return numbers, joined(ids) if ids else None

    def _date_features(self, texts: Tensor) -> Tensor:
        """In the order of the columns, although those that are written alike are read together."""
        features = joined([read(_columns(texts, places)) for places, read in self._dates])
        order = np.argsort([place for places, _ in self._dates for place in places])
        width = len(MIN_SPAN_DAYS)
        return _columns(features, (order[:, None] * width + np.arange(width)).ravel().tolist())


def _columns(table: Tensor, chosen: list[int]) -> Tensor:
    return table if chosen == list(range(table.shape[1])) else tf.gather(table, chosen, axis=1)
