"""Finds the rows of live traffic on which the new version alone gives what no better model would.

Each output is boiled down to one number a row, and held to what was usual on the first sound rows.
"""

from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.gate.agreement import as_probabilities
from nightgate_core.gate.pairs import finite_in_both, finite_rows
from nightgate_core.statistics.estimates import logit
from nightgate_core.versions.limits import Role

JUDGED_ROLES = ("probabilities", "logits", "quantity")
_WINDOW_ROWS = 100_000
_FAR_OFF_RANGES = 10  # A change of unit is a hundred, and a bolder model one or two.
_LOGITS_A_RANGE = 3
_MIN_SHARING_ROWS = 10


def one_number(cube: Array, role: Role) -> Array:
    """A quantity's mean, the logit of a lone probability, or that of the likeliest class."""
    cube = cube.astype(np.float64)
    if role == "quantity":
        return np.asarray(cube.mean(axis=(1, 2)))
    chances = as_probabilities(cube) if role == "logits" else cube
    chosen = chances[..., -1] if cube.shape[2] <= 2 else chances.max(axis=2)
    return np.where(finite_rows(cube), logit(chosen).mean(axis=1), np.nan)


@dataclass(frozen=True)
class _Range:
    """Where 95% of one version's usual numbers lie, and a step for measuring beyond that."""

    low: float
    high: float
    step: float

    @staticmethod
    def of(values: Array, role: Role) -> "_Range":
        low, high = np.quantile(values, [0.025, 0.975])
        # A narrow range must not make every ordinary change look large.
        step = max(high - low, abs(low) / 2, abs(high) / 2)
        return _Range(low, high, step if role == "quantity" else _LOGITS_A_RANGE)

    def excludes(self, values: Array, steps: float) -> Array:
        margin = steps * self.step
        return np.asarray((values < self.low - margin) | (values > self.high + margin))


class Segments:
    """Follows one output. `ours` is the new version's, and `theirs` the previous version's."""

    def __init__(self, role: Role, ours: Array, theirs: Array, held_out_values: Array) -> None:
        """`held_out_values` are some that the new version gave when it was published."""
        self.role = role
        self._is_among_many = role != "quantity" and ours.shape[2] > 2
        ours, theirs = self._numbers(ours, theirs)
        self._ours, self._theirs = _Range.of(ours, role), _Range.of(theirs, role)
        self._middle = _middle(ours)
        values, counts = np.unique(ours.astype(np.float32), return_counts=True)
        self._usual_values = np.union1d(values[counts > 1], held_out_values.astype(np.float32))
        if len(values) < len(ours) / 2:  # Like a tree, it has few answers, and some are yet unseen.
            self._middle = (values[0], values[-1])
        self._gap = float(np.abs(ours - theirs).mean())
        upset = self._theirs.excludes(theirs, 1).sum()
        self._usual_upset_share = (upset + 3 * np.sqrt(upset)) / len(theirs)
        self._window = np.empty((2, 0), np.float32)

    def add(self, ours: Array, theirs: Array) -> int:
        """Returns how many of these rows are far off."""
        ours, theirs = self._numbers(ours, theirs)
        self._window = np.hstack([self._window, [ours, theirs]], dtype=np.float32)[
            :, -_WINDOW_ROWS:
        ]
        is_far = self._ours.excludes(ours, _FAR_OFF_RANGES) & self._is_calm(theirs)
        return int(is_far.sum()) if is_far.sum() > self._excused(theirs) else 0

    def stuck_rows(self) -> int:
        """The rows that newly share one extreme answer, where the previous version's differ.

        A shared answer in the middle of the range is what a sound model gives to unknown users.
        """
        all_ours, all_theirs = self._window
        is_calm = self._is_calm(all_theirs)
        ours, theirs = all_ours[is_calm], all_theirs[is_calm]
        values, counts = np.unique(ours[~self._is_amid(ours, self._middle)], return_counts=True)
        is_shared = counts >= max(_MIN_SHARING_ROWS, self._excused(all_theirs))
        for value in values[is_shared][np.argsort(-counts[is_shared])][:8]:
            others = theirs[ours == value]
            varies = np.ptp(np.quantile(others, [0.1, 0.9])) > 0.15 * (
                self._theirs.high - self._theirs.low
            )
            is_apart = np.abs(others - value).mean() > 2 * self._gap
            is_new = not np.isclose(self._usual_values, value, rtol=1e-4, atol=0).any()
            if varies and is_apart and is_new and not self._is_amid(value, _middle(others)):
                return len(others)
        return 0

    def _numbers(self, ours: Array, theirs: Array) -> tuple[Array, Array]:
        ours, theirs = finite_in_both(ours, theirs)
        return one_number(ours, self.role), one_number(theirs, self.role)

    def _is_calm(self, theirs: Array) -> Array:
        return ~self._theirs.excludes(theirs, 0.25)

    def _excused(self, theirs: Array) -> float:
        """Wild traffic also throws off some rows that leave the previous version in its range."""
        upset = self._theirs.excludes(theirs, 1).sum() - self._usual_upset_share * len(theirs)
        return 2 * max(float(upset), 0.0)

    def _is_amid(self, values: Array, middle: tuple[float, float]) -> Array:
        """Among many classes, to be unsure of all is the neutral answer."""
        return np.asarray((values <= middle[1]) & (self._is_among_many | (values >= middle[0])))


def _middle(values: Array) -> tuple[float, float]:
    low, high = np.quantile(values, [0.2, 0.8])
    return min(low, values.mean()), max(high, values.mean())
