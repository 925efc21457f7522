"""Makes up the typical rows that an explanation compares a row with.

They are drawn afresh from the distributions in a version's manifest. So nothing is stored for
them, and every replica and every release of an export gets the same ones.
"""

import numpy as np

from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import Array, Tensors, strings
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.manifest import Manifest

_QUANTILE_STEP = 1 / 40  # A manifest has a quantile at each multiple of this.
_RARE_CATEGORY = "(a rare category)"  # A table export treats all unseen values as rare ones.


def draw_background(adapter: ModelAdapter, manifest: Manifest, rows: int) -> Tensors:
    """Each column holds evenly spaced quantiles, so that a few rows stand for it well.

    Each is shuffled by itself, so no row is a real one.
    """
    random, background = np.random.default_rng(0), {}
    for column in manifest.schema.columns:
        levels = np.tile((np.arange(rows) + 0.5) / rows, (column.width or 1, 1))
        levels = random.permuted(levels, axis=1).T.ravel()
        distribution = manifest.input_distributions[column.name]
        if column.kind == "number":
            cells = _numbers(distribution, levels).astype(adapter.number_type)
        else:
            cells = _texts(column, distribution, levels, has_rare=adapter.takes_missing_values)
        background[column.name] = cells.reshape(rows, column.width) if column.width else cells
    return background


def _numbers(distribution: Distribution, levels: Array) -> Array:
    present = 1 - distribution.missing

    def nearest_quantile(level: float) -> float:
        # The smallest and the largest value may be outliers, so they are never taken.
        inside = min(max(level / present, _QUANTILE_STEP), 1 - _QUANTILE_STEP)
        return distribution.quantile(inside - _QUANTILE_STEP / 2)

    return np.array([nearest_quantile(level) if level < present else np.nan for level in levels])


def _texts(column: Column, distribution: Distribution, levels: Array, *, has_rare: bool) -> Array:
    shares = {**distribution.categories, "": distribution.missing}
    if has_rare and column.kind != "date":
        shares[_RARE_CATEGORY] = max(1 - sum(shares.values()), 0)
    elif not distribution.categories:  # No value recurs, as with timestamps, so none is known.
        shares = {"": 1.0}
    below = np.cumsum(list(shares.values()))
    return strings(list(shares)).take(np.asarray(below.searchsorted(levels * below[-1])))
