"""A compact picture of one column, and how far new values are from it."""

from collections import Counter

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


def distance(reference: Distribution, values: Array) -> tuple[float, str]:
    """The largest change in the share of rows in any part of the column, and which part."""
    rows = values.size
    gaps: dict[str, float] = {}
    if values.dtype.hasobject:
        counts = _counts(values)
        gaps["missing values"] = counts.pop("", 0) / rows - reference.missing
        known = {name: counts.pop(name, 0) / rows for name in reference.categories}
        usually_rare = 1 - reference.missing - sum(reference.categories.values())
        gaps["unseen or rare categories"] = counts.total() / rows - usually_rare
        gaps |= {f"category {n!r}": known[n] - share for n, share in reference.categories.items()}
    else:
        present = _present(values)
        gaps["missing values"] = 1 - len(present) / rows - reference.missing
        if reference.edges:
            edges = np.array(reference.edges)
            outside = (present < _nudged(edges[0], -1)) | (present > _nudged(edges[-1], 1))
            gaps["values out of range"] = float(outside.sum() / rows)
            shifts = _share_below(present, edges, rows) - reference.below
            gaps["shift"] = float(np.abs(shifts).max())
    largest = max(map(abs, gaps.values()))
    # The parts run from specific to general, and the first that explains most of it is named.
    return largest, next(part for part, gap in gaps.items() if abs(gap) >= 0.8 * largest)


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
