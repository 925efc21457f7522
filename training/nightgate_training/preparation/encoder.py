"""Learns vocabularies and scalings from the training rows, and turns records into encoded rows."""

import msgspec
import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.config.settings import Learning
from nightgate_training.features.dates import MIN_SPAN_DAYS, calendar_features
from nightgate_training.features.encoding import Features, Scaling, Vocabulary, columns_of
from nightgate_training.preparation.categories import common_codes
from nightgate_training.preparation.labels import Labels
from nightgate_training.preparation.scaling import fit_scaling
from nightgate_training.preparation.scan import Scan
from nightgate_training.preparation.split import Split

MAX_IDS = 2**24  # An id is stored as a float32, which holds whole numbers up to here.


class Encoder:
    """Holds a job's `features`, and encodes records as those say."""

    def __init__(
        self,
        scan: Scan,
        sample: Array,
        split: Split,
        labels: Labels,
        learning: Learning,
        missing_words: tuple[str, ...],
    ) -> None:
        self._scan, self._labels, self._schema = scan, labels, labels.schema
        self._categories = columns_of(self._schema, "category")
        self._id_of_code: list[Array] = []
        counts, self._mean_weight = self._count(split)
        self.features = Features(
            self._schema,
            self._scalings(sample),
            self._vocabularies(counts, learning.max_categories),
            labels.scalings,
            labels.facts.label_means if self._schema.classes else (),
            missing_words,
        )

    def keep_units(self, incumbent: Features, *, has_curves: bool) -> None:
        """For a warm start, keeps the units that the incumbent's weights were learned in.

        Curves take tonight's knots, and the warm start fits them to the incumbent's curves.
        """

        def merged(new: Scaling, old: Scaling) -> Scaling:
            if old.low == old.high:  # It had no effect, so there is no unit to keep.
                return msgspec.structs.replace(new, has_missing=old.has_missing)
            return msgspec.structs.replace(old, low=new.low, high=new.high)

        if incumbent.schema == self._schema:
            numbers = self.features.numbers
            self.features = msgspec.structs.replace(
                self.features,
                numbers=numbers if has_curves else tuple(map(merged, numbers, incumbent.numbers)),
                targets=tuple(map(merged, self.features.targets, incumbent.targets)),
            )

    def encode(self, records: Array) -> Array:
        ids = [
            id_of_code[self._scan.cells(records, column).astype(np.int64)]
            for column, id_of_code in zip(self._categories, self._id_of_code, strict=True)
        ]
        targets = self._labels.targets(records)
        if scalings := self.features.targets:
            centres, spreads = np.array([(s.centre, s.spread) for s in scalings]).T
            targets = (targets - centres) / spreads
        weights = records["weight"][:, None] / self._mean_weight
        return np.hstack([self._numbers(records), *ids, targets, weights], dtype=np.float32)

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

    def _vocabularies(self, counts: list[Array], max_categories: int) -> tuple[Vocabulary, ...]:
        vocabularies: list[Vocabulary] = []
        limit = min(max_categories, MAX_IDS // (len(self._categories) or 1) - 1)
        for column, own in zip(self._categories, counts, strict=True):
            names = self._scan.codes[column.name].names
            kept = common_codes(names, own, limit)
            first = vocabularies[-1].end_id if vocabularies else 0
            vocabularies.append(Vocabulary(first, tuple(names[code] for code in kept)))
            self._id_of_code.append(ids := np.full(len(names), first, np.float32))
            ids[kept] = first + 1 + np.arange(len(kept))
        return tuple(vocabularies)

    def _scalings(self, sample: Array) -> tuple[Scaling, ...]:
        numbers = self._numbers(sample).T
        plain = len(numbers) - len(MIN_SPAN_DAYS) * len(columns_of(self._schema, "date"))
        scalings = list(map(fit_scaling, numbers[:plain]))
        for calendar in numbers[plain:].reshape(-1, len(MIN_SPAN_DAYS), len(sample)):
            days = fit_scaling(calendar[0], extrapolates=False)
            scalings.append(days)
            for cells, span in zip(calendar[1:], MIN_SPAN_DAYS[1:], strict=True):
                is_useful = days.high - days.low >= span
                # An export's sines differ in the last bit, which knots that close would magnify.
                rounded = cells[~np.isnan(cells) & is_useful].astype(np.float64).round(3)
                scalings.append(fit_scaling(rounded.astype(np.float32)))
        return tuple(scalings)

    def _numbers(self, records: Array) -> Array:
        parts = [self._scan.cells(records, c) for c in columns_of(self._schema, "number")]
        for column in columns_of(self._schema, "date"):
            days, seconds, day_of_month = self._scan.cells(records, column).T
            parts += calendar_features(days, seconds, day_of_month, np)
        return np.column_stack([np.empty((len(records), 0), np.float32), *parts])
