"""Learns vocabularies and scalings from the training rows, and turns records into encoded rows."""

import numpy as np
from msgspec.structs import replace

from nightgate_core.data.tensors import Array
from nightgate_core.data.values import MISSING_SPELLINGS
from nightgate_training.config.read_options import ReadOptions
from nightgate_training.config.settings import Learning
from nightgate_training.features.dates import MIN_SPAN_DAYS, calendar_features
from nightgate_training.features.encoding import (
    Features,
    Scaling,
    Text,
    Vocabulary,
    columns_of,
    number_places,
)
from nightgate_training.preparation.categories import common_codes
from nightgate_training.preparation.labels import Labels
from nightgate_training.preparation.lookups import choose_lookups, find_ids, with_values
from nightgate_training.preparation.scaling import fit_scaling, with_trend_knots
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import Split
from nightgate_training.preparation.words import find_amounts, find_words, learn_text

MAX_IDS = 2**24 - 2**16  # A float32 holds whole numbers up to 2**24, and lookups need ids too.
_MIN_LOG_VARIATION = 0.05  # Under this ratio of deviation to mean, a logarithm is a straight line.


class Encoder:
    """Holds a job's `features`, and encodes records as those say."""

    def __init__(
        self,
        scan: Scan,
        sample: Array,
        split: Split,
        labels: Labels,
        learning: Learning,
        reading: ReadOptions,
        incumbent: Features | None,
    ) -> None:
        """`incumbent` is given for a warm start, whose weights need its units and its inputs."""
        self._scan, self._labels, self._schema = scan, labels, labels.schema
        self._categories = columns_of(self._schema, "category")
        self._id_of_code: list[Array] = []
        counts, self._mean_weight = self._count(split)
        is_auto, is_learned = learning.model == "auto", split.masks(0, sample)[0]
        self._texts = self._learn_texts(sample[is_learned], reading.decimal)
        numbers, places = self._numbers(sample), number_places(self._schema)
        time = places[name][0] if (name := getattr(scan.roles.time, "name", "")) in places else None
        features = Features(
            self._schema,
            self._scalings(numbers.T, time),
            self._vocabularies(counts, learning.max_categories, has_prior=is_auto),
            labels.scalings,
            labels.facts.label_means if self._schema.classes else (),
            (*MISSING_SPELLINGS, *reading.missing),
            texts=self._texts,
            time=time,
            quantiles=tuple(sorted(set(learning.quantiles))),
            has_log_link=is_auto and _suit_log_link(labels.scalings),
        )
        numbers, lookups = numbers[is_learned], None
        if incumbent and _has_same_numbers(incumbent, features):
            features = _in_units_of(incumbent, features, has_curves=is_auto)
            lookups = list(incumbent.lookups)
        if is_auto:
            if lookups is None:
                lookups = choose_lookups(features, numbers, labels.first(sample[is_learned]))
            features = replace(features, lookups=with_values(lookups, numbers, features.ids))
        self.features = features

    def encode(self, records: Array) -> Array:
        numbers = self._numbers(records)
        ids = [
            id_of_code[self._scan.cells(records, column).astype(np.int64)]
            for column, id_of_code in zip(self._categories, self._id_of_code, strict=True)
        ]
        ids += [find_ids(lookup, numbers)[:, None] for lookup in self.features.lookups]
        words = [
            find_words(self._scan.texts(records, column), text)
            for column, text in zip(columns_of(self._schema, "text"), self._texts, strict=True)
        ]
        targets = self._labels.targets(records)
        if scalings := self.features.targets:
            centres, spreads = np.array([(s.centre, s.spread) for s in scalings]).T
            targets = (targets - centres) / spreads
        weights = records["weight"][:, None] / self._mean_weight
        return np.hstack([numbers, *ids, *words, targets, weights], dtype=np.float32)

    def hide(self, rows: Array, name: str | None, chosen: Array | slice) -> None:
        """In the chosen encoded rows, makes this category look like one that was never seen."""
        for index, column in enumerate(self._categories):
            if column.name == name:
                unseen = self.features.vocabularies[index].first_id
                rows[chosen, len(self.features.numbers) + index] = unseen

    def _count(self, split: Split) -> tuple[list[Array], float]:
        """The training rows of each category, and the mean weight of all rows."""
        scan, weight = self._scan, 0.0
        counts = [np.zeros(len(scan.codes[c.name].names), np.int64) for c in self._categories]
        for start, records in scan.chunks():
            trains = split.masks(start, records)[0]
            weight += records["weight"].sum(dtype=np.float64)
            for own, column in zip(counts, self._categories, strict=True):
                codes = scan.cells(records, column)[trains, 0].astype(np.int64)
                own += np.bincount(codes, minlength=len(own))
        return counts, weight / scan.rows

    def _vocabularies(
        self, counts: list[Array], max_categories: int, *, has_prior: bool
    ) -> tuple[Vocabulary, ...]:
        vocabularies: list[Vocabulary] = []
        limit = min(max_categories, MAX_IDS // (len(self._categories) or 1) - 1)
        for column, own in zip(self._categories, counts, strict=True):
            names = self._scan.codes[column.name].names
            kept = common_codes(names, own, limit, has_prior=has_prior)
            first = vocabularies[-1].end_id if vocabularies else 0
            vocabularies.append(Vocabulary(first, tuple(names[code] for code in kept)))
            self._id_of_code.append(ids := np.full(len(names), first, np.float32))
            ids[kept] = first + 1 + np.arange(len(kept))
        return tuple(vocabularies)

    def _learn_texts(self, records: Array, decimal_mark: str | None) -> tuple[Text, ...]:
        texts: list[Text] = []
        for column in columns_of(self._schema, "text"):
            first_word = texts[-1].end_word if texts else 1  # Zero fills a row's spare slots.
            texts.append(learn_text(self._scan.texts(records, column), first_word, decimal_mark))
        return tuple(texts)

    def _scalings(self, numbers: Array, time: int | None) -> tuple[Scaling, ...]:
        """`numbers` has a row for each number."""
        scalings, places = {}, number_places(self._schema)
        for column in columns_of(self._schema, "date"):
            first, *others = places[column.name]
            days = scalings[first] = fit_scaling(numbers[first], extrapolates=False)
            for place, span in zip(others, MIN_SPAN_DAYS[1:], strict=True):
                cells, is_useful = numbers[place], days.high - days.low >= span
                # An export's sines differ in the last bit, which knots that close would magnify.
                rounded = cells[~np.isnan(cells) & is_useful].astype(np.float64).round(3)
                scalings[place] = fit_scaling(rounded.astype(np.float32))
        every = [scalings.get(place) or fit_scaling(cells) for place, cells in enumerate(numbers)]
        if time is not None:
            every[time] = with_trend_knots(every[time], numbers[time])
        return tuple(every)

    def _numbers(self, records: Array) -> Array:
        parts = [self._scan.cells(records, c) for c in columns_of(self._schema, "number")]
        for column in columns_of(self._schema, "date"):
            days, seconds, day_of_month = self._scan.cells(records, column).T
            parts += calendar_features(days, seconds, day_of_month, np)
        for column, text in zip(columns_of(self._schema, "text"), self._texts, strict=True):
            if text.decimal_mark:
                parts.append(find_amounts(self._scan.texts(records, column), text.decimal_mark))
        return np.column_stack([np.empty((len(records), 0), np.float32), *parts])


def _suit_log_link(labels: tuple[Scaling, ...]) -> bool:
    suits = (s.low >= 0 and s.spread >= _MIN_LOG_VARIATION * s.centre for s in labels)
    return bool(labels) and all(suits)


def _has_same_numbers(incumbent: Features, tonight: Features) -> bool:
    return incumbent.schema == tonight.schema and len(incumbent.numbers) == len(tonight.numbers)


def _in_units_of(incumbent: Features, tonight: Features, *, has_curves: bool) -> Features:
    """Curves keep tonight's knots, and the warm start fits them to the incumbent's curves."""

    def merged(new: Scaling, old: Scaling) -> Scaling:
        if old.low == old.high:  # It had no effect, so there is no unit to keep.
            return replace(new, has_missing=old.has_missing)
        return replace(old, low=new.low, high=new.high)

    numbers = tonight.numbers
    return replace(
        tonight,
        numbers=numbers if has_curves else tuple(map(merged, numbers, incumbent.numbers)),
        targets=tuple(map(merged, tonight.targets, incumbent.targets)),
        has_log_link=tonight.has_log_link and incumbent.has_log_link,
    )
