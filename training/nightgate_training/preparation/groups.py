"""Finds entities, such as customers, that have many rows each.

If an entity's rows repeat one label, a model can learn that label by heart from some of the rows,
and the others then flatter it. Such rows are a *group*, and must stay on one side of the split. If
the label varies from row to row, the entity is a *returning* one, like a user who rates many films.
What is learned about it is real, and its id stays an input.

Every test here compares pairs of rows that share a value with pairs that do not. That works on a
small sample of a large table too, where most entities have only one row.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_training.features.dates import SECONDS_A_DAY
from nightgate_training.preparation.hashing import MISSING_TEXT, mix
from nightgate_training.preparation.identifiers import is_named_like_an_id
from nightgate_training.preparation.scan import Scan

# Enough rows are searched to find this many pairs, even if each entity has only two rows.
_WANTED_PAIRS, _MIN_SEARCHED_ROWS = 1000, 30_000
_MAX_COLUMNS = 32  # Only the most varied columns can name an entity.
_MAX_ENTITY_SHARE = 0.025  # A value in more of the rows than this is a segment, such as a region.
_MIN_REPEATED_SHARE = 0.2  # With fewer repeated rows, learning them by heart gains little.
_MIN_CHANCE_DIFFERENCES = 30  # With fewer, the labels of pairs could all agree by luck.
# Agreement is 0 for unrelated rows and 1 for equal ones. A returning user's strong taste, of three
# logits, gives about 0.55. One label that is wrong in a twentieth of the rows gives about 0.8.
_MIN_GROUP_AGREEMENT = 0.7
_MIN_SURE_AGREEMENT = 0.9  # For when nothing but the label shows that rows belong together.
_MIN_RETURNING_AGREEMENT = 0.2  # Below this, knowing an entity hardly changes the figures.
_MIN_NUMBERED_ENTITIES = 200  # A number with fewer values is more likely to be a plain input.
_MIN_ATTRIBUTE_AGREEMENT = 0.75  # An attribute may change now and then, as a plan does.
_MIN_RELATED_AGREEMENT = 0.1  # This is above the noise of an unrelated input.
_CLEAR_DEVIATIONS = 5
_SEEDS = 3

Pairs = tuple[Array, Array]  # The places of each pair's two rows.


@dataclass(frozen=True)
class Entities:
    """What a search found. A table has groups or returning entities, and seldom either."""

    group: tuple[str, ...] = ()  # The columns that together tell one group from another.
    naming_inputs: tuple[str, ...] = ()  # The category inputs that only name a group.
    returning: str | None = None


@dataclass(frozen=True)
class _Values:
    """One column of the shuffled sample. Equal cells have equal ranks."""

    ranks: Array
    is_present: Array
    is_ordered: bool  # Whether near values are alike, as numbers are and categories are not.
    variety: int

    @staticmethod
    def of(cells: Array, is_present: Array, *, is_ordered: bool) -> "_Values":
        _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
        return _Values((counts.cumsum() - counts // 2)[places], is_present, is_ordered, len(counts))

    def differences(self, pairs: Pairs, *, exact: bool = False) -> Array:
        gaps = (self.ranks[pairs[0]] - self.ranks[pairs[1]]).astype(np.float64)
        return np.asarray(gaps**2 if self.is_ordered and not exact else gaps != 0)

    def agreement(self, pairs: Pairs, others: Pairs, *, exact: bool = False) -> float:
        """How much more alike the rows of `pairs` are than those of `others`, from 0 to 1."""
        if not len(others[0]):
            return 0.0
        if self.differences(others, exact=True).mean() * len(pairs[0]) < _MIN_CHANCE_DIFFERENCES:
            return 0.0
        own, usual = (self.differences(each, exact=exact).mean() for each in (pairs, others))
        return float(1 - own / usual)


def find_entities(scan: Scan, sample: Array, labels: Array) -> Entities:
    """`labels` has the class or the first label of each row of `sample`."""
    return _Search(scan, sample, labels).run()


class _Search:
    def __init__(self, scan: Scan, sample: Array, labels: Array) -> None:
        wanted = max(_MIN_SEARCHED_ROWS, math.isqrt(_WANTED_PAIRS * scan.rows))
        order = np.random.default_rng(0).permutation(len(sample))[:wanted]
        self._roles, sample, self._rows = scan.roles, sample[order], len(order)
        self._times = sample["time"]
        self._inputs = _input_values(scan, sample)
        self._identifiers = {
            name: _Values.of(hashes, hashes != MISSING_TEXT, is_ordered=False)
            for name in scan.roles.identifiers
            for hashes in [scan.identifier(sample, name)]
        }
        everywhere = np.ones(self._rows, bool)
        is_ordered = not scan.roles.is_classification
        self._label = _Values.of(labels[order], everywhere, is_ordered=is_ordered)
        self._unrelated = np.arange(self._rows - 1), np.arange(1, self._rows)
        # In a sample, the share of rows that have a partner falls with the share sampled.
        self._min_pairs = _MIN_REPEATED_SHARE * self._rows**2 / scan.rows

    def run(self) -> Entities:
        groups, returning = {}, {}
        for name, values in (self._identifiers | self._inputs).items():
            if self._rows - values.variety < self._min_pairs:
                continue
            pairs, neighbours = self._pairs(values.ranks, values.is_present)
            if len(pairs[0]) < self._min_pairs or name == self._time_name:
                continue
            # Rows with one price may have one label because the price decides it. Then rows with
            # the next price have it too.
            others = neighbours if values.is_ordered else self._unrelated
            likeness = self._label.agreement(pairs, others)
            if likeness < _MIN_RETURNING_AGREEMENT:
                continue
            # An entity has attributes, which are other inputs that its rows share, or an id's name.
            shared = self._most_shared_input(name, pairs, others)
            has_attributes = shared >= _MIN_ATTRIBUTE_AGREEMENT
            if not (has_attributes or is_named_like_an_id(name)):
                continue
            # If no other input has to do with the entity, only its id can predict its label.
            least = _MIN_GROUP_AGREEMENT if has_attributes else _MIN_SURE_AGREEMENT
            repeats = self._label.agreement(pairs, others, exact=True) >= least
            repeats = repeats and shared >= _MIN_RELATED_AGREEMENT
            # An id is preferred to a number that happens to tell entities apart.
            merit = not values.is_ordered, len(pairs[0])
            if repeats or self._is_short_lived(pairs):
                groups[name] = merit
            elif not values.is_ordered or values.variety >= _MIN_NUMBERED_ENTITIES:
                returning[name] = merit[0], likeness
        if groups:
            # A repeated text marks a group too, but its words also say something of a new one.
            ids = {column.name for column in self._roles.inputs if column.kind == "category"}
            naming = (name for name in groups if name in ids)
            return Entities((max(groups, key=groups.__getitem__),), tuple(naming))
        if combination := self._combination():
            return Entities(combination)
        return Entities(returning=max(returning, key=returning.__getitem__, default=None))

    @property
    def _time_name(self) -> str | None:
        return self._roles.time.name if self._roles.time else None

    def _pairs(self, keys: Array, is_present: Array) -> tuple[Pairs, Pairs]:
        """Pairs of rows with the same key, and pairs with neighbouring keys."""
        order = np.argsort(keys, kind="stable")
        order = order[is_present[order]]
        first, second = order[:-1], order[1:]
        is_same = keys[first] == keys[second]
        runs = np.cumsum(~is_same)
        sizes = np.bincount(runs, is_same)[runs] + 1
        is_pair = is_same & (sizes <= _MAX_ENTITY_SHARE * self._rows)
        return (first[is_pair], second[is_pair]), (first[~is_same], second[~is_same])

    def _most_shared_input(self, name: str, pairs: Pairs, others: Pairs) -> float:
        """The agreement of the input, other than `name`, in which `pairs` are most alike."""
        inputs = (values for other, values in self._inputs.items() if other != name)
        return max((values.agreement(pairs, others) for values in inputs), default=0.0)

    def _is_short_lived(self, pairs: Pairs) -> bool:
        """Whether an entity's rows come within hours of each other, as those of a session do."""
        is_known = np.isfinite(self._times)
        if not (self._roles.time and self._roles.time.kind == "date" and is_known.any()):
            return False
        times = np.where(is_known, self._times, self._times[is_known].min())
        own, usual = (
            np.quantile(np.abs(times[a] - times[b]), 0.9) for a, b in (pairs, self._unrelated)
        )
        return bool(own < SECONDS_A_DAY < usual / 2)

    def _combination(self) -> tuple[str, ...]:
        """Finds groups that no one column names, such as by age, town and plan together.

        Rows that share one of an entity's attributes share the others more often than chance has
        it. So this starts from a varied column, and keeps adding the one that is shared most.
        """
        by_chance = {
            name: 1 - values.differences(self._unrelated, exact=True).mean()
            for name, values in self._inputs.items()
            if self._rows - values.variety >= self._min_pairs and name != self._time_name
        }
        by_chance = {name: chance for name, chance in by_chance.items() if 0 < chance < 1}
        for seed in sorted(by_chance, key=by_chance.__getitem__)[:_SEEDS]:
            chosen, keys, name = list[str](), np.zeros(self._rows, np.uint64), seed
            while name:
                chosen.append(name)
                keys = mix(keys ^ self._inputs[name].ranks.astype(np.uint64))
                pairs, _ = self._pairs(keys, np.ones(self._rows, bool))
                if len(pairs[0]) >= 2 * self._min_pairs and len(chosen) > 1:
                    agreement = self._label.agreement(pairs, self._unrelated, exact=True)
                    if agreement >= _MIN_SURE_AGREEMENT:
                        return tuple(chosen)
                name = self._most_shared(
                    keys, {n: c for n, c in by_chance.items() if n not in chosen}
                )
        return ()

    def _most_shared(self, keys: Array, by_chance: Mapping[str, float]) -> str:
        """The column that rows with equal keys most clearly share too, or "" if there is none."""
        order = np.argsort(keys, kind="stable")
        is_same = keys[order[:-1]] == keys[order[1:]]
        pairs, count = (order[:-1][is_same], order[1:][is_same]), int(is_same.sum())
        if count < 2 * self._min_pairs:
            return ""
        deviations = {"": float(_CLEAR_DEVIATIONS)}
        for name, chance in by_chance.items():
            shared = 1 - self._inputs[name].differences(pairs, exact=True).mean()
            if shared * count >= 2 * self._min_pairs or shared > 2 * chance:
                deviations[name] = (shared - chance) / np.sqrt(chance * (1 - chance) / count)
        return max(deviations, key=deviations.__getitem__)


def _input_values(scan: Scan, sample: Array) -> dict[str, _Values]:
    columns = [column for column in scan.roles.inputs if not column.width]
    variety = {c.name: len(np.unique(scan.cells(sample[:5000], c)[:, 0])) for c in columns}
    # Categories come first, because ids are categories and a wide table has many varied numbers.
    columns.sort(key=lambda c: (c.kind == "category" and variety[c.name] > 40, variety[c.name]))
    found = {}
    for column in columns[::-1][:_MAX_COLUMNS]:
        cells, is_category = scan.cells(sample, column)[:, 0], column.kind in ("category", "text")
        # Code 0 stands for all the categories that were too many to track.
        is_present = ~scan.is_missing(sample, column) & ((cells != 0) | (not is_category))
        found[column.name] = _Values.of(cells, is_present, is_ordered=not is_category)
    return found
