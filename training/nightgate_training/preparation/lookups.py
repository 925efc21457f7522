"""Chooses the numbers whose exact values `auto` also learns one by one, as it does categories.

A curve cannot tell flight 1545 from flight 1546, or a day of storms from the next day.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from nightgate_core.data.tensors import Array
from nightgate_core.statistics.estimates import ranks
from nightgate_training.features.encoding import Features, Lookup, date_places, number_places

_MAX_CHOSEN = 4  # Each costs every request as much as a category does.
_MAX_VALUES = 5000
_MIN_VALUES = 20  # A curve has enough knots for fewer.
_MAX_DISTINCT_SHARE = 0.7
_CLEAR_DEVIATIONS = 4
_MIN_VARIANCE_RATIO = (
    1.3  # Less than this may come from a label whose noise varies along the number.
)
_MIN_HOLIDAY_SPAN = 730  # In days. What has come only once is not known to come every year.


def choose_lookups(features: Features, numbers: Array, labels: Array) -> list[Lookup]:
    """`numbers` and `labels` are a sample of the training rows. The lookups have no values yet."""
    places, labels = number_places(features.schema), ranks(labels)
    dates = date_places(features.schema)
    evidence = {
        place: _jaggedness(numbers[:, place], labels)
        for place, *others in places.values()
        if place != features.time and not features.numbers[place].is_discrete
        if place in dates or not others
    }
    clear = [place for place, deviations in evidence.items() if deviations > _CLEAR_DEVIATIONS]
    chosen = sorted(sorted(clear, key=evidence.__getitem__)[-_MAX_CHOSEN:])
    return [*(Lookup(place, None) for place in chosen), *_time_lookups(features, numbers, dates)]


def with_values(lookups: Sequence[Lookup], numbers: Array, first_id: int) -> tuple[Lookup, ...]:
    """Each gets the values that recur in `numbers`, and the next ids."""
    filled: list[Lookup] = []
    for lookup in lookups:
        keys = lookup.keys(numbers)
        values, counts = np.unique(keys[np.isfinite(keys)], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: min((counts > 1).sum(), _MAX_VALUES)]
        first = filled[-1].end_id if filled else first_id
        kept = tuple(np.sort(values[commonest]).tolist())
        filled.append(replace(lookup, first_id=first, values=kept))
    return tuple(filled)


def find_ids(lookup: Lookup, numbers: Array) -> Array:
    values, keys = np.array([*lookup.values, np.nan], np.float32), lookup.keys(numbers)
    places = values.searchsorted(keys)
    return np.asarray(lookup.first_id + (places + 1) * (values[places] == keys), np.float32)


def _time_lookups(features: Features, numbers: Array, dates: set[int]) -> Iterator[Lookup]:
    """A day's own embedding takes its noise, which the trend would carry over to later days."""
    if features.time is None:
        return
    times = numbers[:, features.time]
    if _recur(times[np.isfinite(times)]):
        yield Lookup(features.time, None)
    trend = features.numbers[features.time]
    if features.time in dates and trend.high - trend.low >= _MIN_HOLIDAY_SPAN:
        yield from (Lookup(features.time, "date"), Lookup(features.time, "weekday"))


def _recur(values: Array) -> bool:
    return len(np.unique(values)) < _MAX_DISTINCT_SHARE * len(values)


def _jaggedness(cells: Array, labels: Array) -> float:
    """How much more the labels differ between neighbouring values than within one, in deviations.

    This is von Neumann's test of successive differences, on the mean label of each value.
    """
    cells, labels = cells[is_known := np.isfinite(cells)], labels[is_known]
    if not _recur(cells):
        return 0.0
    _, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if len(counts) < _MIN_VALUES:
        return 0.0
    means = np.bincount(places, labels) / counts
    within = np.square(labels - means[places]).sum() / (len(labels) - len(counts))
    between = np.mean(np.diff(means) ** 2 / (1 / counts[1:] + 1 / counts[:-1]))
    ratio = float(between / max(within, 1e-9))
    return (ratio - 1) * math.sqrt(len(counts) / 3) if ratio >= _MIN_VARIANCE_RATIO else 0.0
