"""What is usual for one output of two versions, and which later rows depart from it."""

from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.statistics.distribution import describe
from nightgate_core.statistics.estimates import logit
from nightgate_core.statistics.summaries import Distribution

_WILD_REACH = 10.0
_COMMON_SHARE = 0.005  # A value that this share of sound rows had is one that the version gives.


@dataclass(frozen=True)
class Baseline:
    """`ours` is the new version's column and `theirs` the previous version's."""

    ours: Distribution
    theirs: Distribution
    published: Distribution | None  # The new version's, on held-out rows.
    common_values: Array  # As from a tree's leaves, or a clamp.
    gap: float  # The mean distance between the two versions.

    @staticmethod
    def learn(ours: Array, theirs: Array, published: Distribution | None) -> "Baseline | None":
        both = np.isfinite(ours) & np.isfinite(theirs)
        if not both.any():
            return None
        values, counts = np.unique(ours[both], return_counts=True)
        common = values[counts >= max(2, _COMMON_SHARE * len(ours))]
        if published := published if published and published.edges else None:
            common = np.union1d(common, published.edges)
        gaps = np.abs(ours[both] - theirs[both])
        gap = float(gaps.clip(max=np.quantile(gaps, 0.95)).mean())
        return Baseline(describe(ours), describe(theirs), published, common, gap)

    def upsets_both(self, theirs: Array) -> Array:
        """Rows that drive even the previous version to an extreme."""
        if _is_probability(self.theirs, theirs):
            return np.asarray((np.abs(logit(theirs)) > 6) & _beyond(self.theirs, theirs, 0.25))
        return _beyond(self.theirs, theirs, _WILD_REACH)

    def unusual_for_previous(self, theirs: Array) -> Array:
        return _beyond(self.theirs, theirs, 1.0)

    def strays(self, ours: Array, theirs: Array) -> Array:
        """Rows on which the new version alone is far out of its range."""
        strays: Array = _beyond(self.ours, ours, 1.0) & ~_beyond(self.theirs, theirs, 0.25)
        if self.published:  # The live baseline may be narrow. Held-out values are no surprise.
            strays &= (ours < self.published.edges[0]) | (ours > self.published.edges[-1])
        return strays

    def stuck_or_wild(self, ours: Array, theirs: Array) -> Array:
        """Rows on which the new version alone gives what no better model would."""
        if _is_probability(self.ours, theirs):
            wild = np.abs(ours - 0.5) > 1.5
        else:
            wild = _beyond(self.ours, ours, _WILD_REACH)
        wild = wild & self.strays(ours, theirs) if wild.any() else wild
        return np.asarray(wild | self._stuck(ours, theirs))

    def _stuck(self, ours: Array, theirs: Array) -> Array:
        """Rows that newly share one value, although the previous version tells them well apart."""
        values, counts = np.unique(ours[np.isfinite(ours)], return_counts=True)
        values, counts = values[counts > 1], counts[counts > 1]
        for value in values[np.argsort(-counts)]:
            if not np.isclose(self.common_values, value, atol=0).any():
                rows: Array = (ours == value) & np.isfinite(theirs)
                # A leaf that the baseline happened to miss is as near to the other as usual.
                if self.varies(theirs[rows]) and np.abs(theirs[rows] - value).mean() > 2 * self.gap:
                    return rows
                break
        return np.zeros(len(ours), bool)

    def varies(self, theirs: Array) -> bool:
        scaled, low, high = _scaled(self.theirs, theirs[np.isfinite(theirs)])
        if not len(scaled) or not high > low:
            return False
        return bool(np.ptp(np.quantile(scaled, [0.1, 0.9])) > 0.15 * (high - low))


def _is_probability(usual: Distribution, values: Array) -> bool:
    edges = usual.edges
    return edges[0] >= 0 and edges[-1] <= 1 and not ((values < 0) | (values > 1)).any()


def _scaled(usual: Distribution, values: Array) -> tuple[Array, float, float]:
    """The values, and the ends of their usual range. Probabilities become logits."""
    ends = np.array([usual.quantile(0.025), usual.quantile(0.975)])
    if _is_probability(usual, values):
        values, ends = logit(values), logit(ends)
    return values, float(ends[0]), float(ends[1])


def _beyond(usual: Distribution, values: Array, reach: float) -> Array:
    """Out of the usual range by more than `reach` times its width, or times 3 logits."""
    scaled, low, high = _scaled(usual, values)
    if _is_probability(usual, values):
        margin = reach * 3
    else:  # A narrow baseline must not make every ordinary change look large.
        margin = reach * max(high - low, abs(low) / 2, abs(high) / 2)
    return np.asarray((scaled < low - margin) | (scaled > high + margin))
