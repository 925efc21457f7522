"""A compact picture of one column, and how far new values are from it."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nightgate_core.data.tensors import Array, as_text
from nightgate_core.statistics.summaries import Distribution

_LEVELS = np.linspace(0, 1, 41)
_MAX_CATEGORIES = 100
_MIN_CATEGORY_ROWS = 5  # A rarer value may identify someone, and its share is mostly noise.


def describe(values: Array) -> Distribution:
    rows = max(values.size, 1)
    if values.dtype.hasobject:
        counts = _counts(values)
        missing = counts.pop("", 0)
        common = counts.most_common(_MAX_CATEGORIES)
        shares = {name: size / rows for name, size in common if size >= _MIN_CATEGORY_ROWS}
        return Distribution(values.size, missing / rows, categories=shares)
    present = _present(values)
    edges = np.unique(np.quantile(present, _LEVELS, method="lower")) if len(present) else present
    below = _share_below(present, edges, rows)
    return Distribution(
        values.size, 1 - len(present) / rows, tuple(edges.tolist()), tuple(below.tolist())
    )


class Distance(NamedTuple):
    """The largest change in the share of rows in any part of a column."""

    value: float
    part: str  # It never names a category, which may be someone's address.
    usual_share: float
    share: float


def distance(reference: Distribution, values: Array) -> Distance:
    rows = values.size
    parts: list[tuple[str, float, float]] = []
    if values.dtype.hasobject:
        counts = _counts(values)
        parts.append(("missing values", reference.missing, counts.pop("", 0) / rows))
        known = [
            (share, counts.pop(name, 0) / rows) for name, share in reference.categories.items()
        ]
        usually_rare = 1 - reference.missing - sum(reference.categories.values())
        parts.append(("unseen or rare categories", usually_rare, counts.total() / rows))
        parts += [("one category", *shares) for shares in sorted(known, key=lambda s: s[0] - s[1])]
    else:
        present = _present(values)
        parts.append(("missing values", reference.missing, 1 - len(present) / rows))
        if reference.edges:
            edges = np.array(reference.edges)
            outside = (present < _nudged(edges[0], -1)) | (present > _nudged(edges[-1], 1))
            parts.append(("values out of range", 0.0, float(outside.sum() / rows)))
            below = _share_below(present, edges, rows)
            worst = int(np.abs(below - reference.below).argmax())
            parts.append(("shift", reference.below[worst], float(below[worst])))
    largest = max(abs(share - usual) for _, usual, share in parts)
    # The parts run from specific to general, and the first that explains most of it is named.
    return Distance(largest, *next(p for p in parts if abs(p[2] - p[1]) >= 0.8 * largest))


def _counts(values: Array) -> Counter[str]:
    counts: Counter[str] = Counter()
    for value, size in Counter(values.ravel().tolist()).items():
        counts[as_text(value)] += size
    return counts


def _present(values: Array) -> Array:
    numbers = values.ravel().astype(np.float64)
    return np.sort(numbers[np.isfinite(numbers)])


def _nudged(edges: Array, direction: int) -> Array:
    """The last bits of a float depend on batch size and precision, and must not break a tie."""
    return edges + direction * 1e-6 * np.abs(edges)


def _share_below(ordered: Array, edges: Array, rows: int) -> Array:
    return ordered.searchsorted(_nudged(edges, 1), side="right") / rows
