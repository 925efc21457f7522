"""Summaries of a model's outputs, which add up across workers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nightgate_core.data.tensors import Array, is_float
from nightgate_core.statistics.summaries import Summary

QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
MAX_COLUMNS = 32  # A wider output is summarised by its norm.

# Dropping 14 of a float32's bits keeps quantiles within 0.1%, in a bounded number of buckets.
_DROPPED_BITS = 14


class Sketch:
    """Exact moments, and a histogram with logarithmic buckets. Merging is deterministic."""

    def __init__(self, values: Array) -> None:
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        is_finite = np.isfinite(narrow)
        finite = values[is_finite].astype(np.float64)
        self.count = len(finite)
        self.non_finite = len(values) - self.count
        self.mean = float(finite.mean()) if self.count else 0.0
        self.squares = float(np.square(finite - self.mean).sum())
        self.min = float(finite.min(initial=math.inf))
        self.max = float(finite.max(initial=-math.inf))
        middles = narrow[is_finite].view(np.uint32) >> _DROPPED_BITS << _DROPPED_BITS
        middles |= 1 << (_DROPPED_BITS - 1)
        self.buckets, self.sizes = np.unique(middles.view(np.float32), return_counts=True)

    def merge(self, other: "Sketch") -> None:
        self.non_finite += other.non_finite
        if not other.count:
            return
        total, gap = self.count + other.count, other.mean - self.mean
        self.squares += other.squares + gap * gap * self.count * other.count / total
        self.mean += gap * other.count / total
        self.count = total
        self.min, self.max = min(self.min, other.min), max(self.max, other.max)
        buckets = np.union1d(self.buckets, other.buckets)
        sizes = np.zeros(len(buckets), np.int64)
        for part in (self, other):
            sizes[buckets.searchsorted(part.buckets)] += part.sizes
        self.buckets, self.sizes = buckets, sizes

    def summary(self) -> Summary:
        if not self.count:
            return Summary(0, self.non_finite)
        places = self.sizes.cumsum().searchsorted(np.array(QUANTILES) * self.count)
        values = self.buckets[places].astype(np.float64).clip(self.min, self.max)
        values[np.abs(values) < np.finfo(np.float32).tiny] = 0.0  # The middle of zero's bucket.
        quantiles = {f"p{q * 100:02.0f}": float(v) for q, v in zip(QUANTILES, values, strict=True)}
        variance = self.squares / self.count
        return Summary(
            self.count, self.non_finite, self.mean, variance, self.min, self.max, quantiles
        )


def merge_into(totals: dict[str, Sketch], parts: Mapping[str, Sketch]) -> None:
    for name, part in parts.items():
        if name in totals:
            totals[name].merge(part)
        else:
            totals[name] = part


def series(outputs: Mapping[str, Array], classes: Sequence[str] = ()) -> dict[str, Array]:
    """Each numeric output as named columns of one number a row: `y`, `y[0]` or `y[norm]`."""
    found: dict[str, Array] = {}
    for name, array in outputs.items():
        if not (is_float(array.dtype) or array.dtype.kind in "iub") or not array.size:
            continue
        table = array.reshape(len(array) if array.ndim else 1, -1).astype(np.float64)
        width = table.shape[1]
        if width == 1:
            found[name] = table[:, 0]
        elif width > MAX_COLUMNS:
            with np.errstate(over="ignore"):
                found[f"{name}[norm]"] = np.linalg.norm(table, axis=1)
        else:
            labels = classes if len(classes) == width else range(width)
            found |= {f"{name}[{label}]": table[:, i] for i, label in enumerate(labels)}
    return found


def output_of(series_name: str) -> str:
    """The output that one of `series` came from: `y` for `y[0]`."""
    return series_name.partition("[")[0]


def summarise(outputs: Mapping[str, Array], classes: Sequence[str] = ()) -> dict[str, Summary]:
    return {name: Sketch(values).summary() for name, values in series(outputs, classes).items()}
