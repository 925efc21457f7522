"""Compares one output of two versions, given as [rows, values] tables."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.gate.labelled import MIN_JUDGED_CLASS_SHARE
from nightgate_core.statistics.estimates import logit
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.verdict import Finding, finding

MAX_LABEL_VALUES = 50  # An output with more distinct values than this is no class label.
MAX_SATURATED_SHARE = 0.9
_FLAT_LOGITS = 0.05
_OUTLIER_FENCE = 6  # Times the distance from the median that three rows in four stay within.


def are_probabilities(table: Array) -> bool:
    if not table.size or table.min() < -1e-6 or table.max() > 1 + 1e-6:
        return False
    return table.shape[1] == 1 or bool(np.allclose(table.sum(axis=1), 1, atol=0.01))


def is_flat(table: Array) -> bool:
    if are_probabilities(table):
        return _spread(logit(table)) < _FLAT_LOGITS
    return _spread(table) <= 1e-4 * _size(table)


def _size(table: Array) -> float:
    return math.sqrt(np.square(table).mean())


def _spread(table: Array) -> float:
    return _size(table - table.mean(axis=0))


def _doubt(probabilities: Array) -> Array:
    return np.asarray(np.minimum(probabilities, 1 - probabilities).max(axis=1))


def _is_saturated(probabilities: Array) -> bool:
    return bool((_doubt(probabilities) < 1e-4).mean() > MAX_SATURATED_SHARE)


def _ordinary_rows(table: Array) -> Array:
    """A few wild rows would otherwise decide every mean and slope."""
    distances = np.abs(table - np.median(table, axis=0)).max(axis=1)
    return np.asarray(distances <= (_OUTLIER_FENCE * np.quantile(distances, 0.75) or math.inf))


@dataclass(frozen=True)
class Outputs:
    """`ours` is the candidate's table and `theirs` the incumbent's."""

    name: str
    other: str
    limits: Limits

    def compare_numbers(self, ours: Array, theirs: Array) -> Iterator[Finding]:
        if len(ours) < self.limits.min_rows:
            return
        if are_probabilities(theirs) and are_probabilities(ours):
            columns = slice(1, 2) if theirs.shape[1] == 2 else slice(None)
            yield from self._compare_probabilities(ours[:, columns], theirs[:, columns])
            return
        ours, theirs = ours.clip(-1e100, 1e100), theirs.clip(-1e100, 1e100)
        rows = _ordinary_rows(ours) & _ordinary_rows(theirs)
        ours, theirs = ours[rows], theirs[rows]
        if is_flat(theirs):  # It is no yardstick, and its repair must get through.
            yield from self._unless_repaired(ours)
            return
        yield self._judge_collapse(ours, theirs, _spread(ours) / _spread(theirs))
        yield self._judge_scale(ours, theirs)
        if theirs.shape[1] == 1:  # A retrained embedding may be rotated at will.
            yield self._judge_relation(ours, theirs, min_gap=0.05 * _size(theirs))

    def _compare_probabilities(self, ours: Array, theirs: Array) -> Iterator[Finding]:
        rows = _ordinary_rows(logit(ours)) & _ordinary_rows(logit(theirs))
        our_logits, their_logits = logit(ours[rows]), logit(theirs[rows])
        if _is_saturated(theirs):
            # Its repair must get through, but a constant is no repair of a confident model.
            if is_flat(ours) and _spread(theirs) > 0.1:
                yield self._judge_collapse(ours, theirs, _spread(ours) / _spread(theirs))
        elif _spread(their_logits) < _FLAT_LOGITS:
            yield from self._unless_repaired(ours)
            if is_flat(ours) and _is_saturated(ours):
                yield self._judge_shift(ours, theirs)
        else:
            yield self._judge_collapse(ours, theirs, _spread(our_logits) / _spread(their_logits))
            yield self._judge_shift(ours, theirs)
            yield self._judge_saturation(ours, theirs)
            yield self._judge_relation(our_logits, their_logits, min_gap=0.5)

    def _unless_repaired(self, ours: Array) -> Iterator[Finding]:
        if is_flat(ours):
            message = f"Output {self.name!r} is constant on these rows, as it is for {self.other}."
            yield Finding("constant", "unverified", message)

    def _judge_collapse(self, ours: Array, theirs: Array, ratio: float) -> Finding:
        return finding(
            "collapse",
            sound=ratio >= self.limits.min_spread_ratio,
            value=ratio,
            limit=self.limits.min_spread_ratio,
            fault=f"Output {self.name!r} is about {ours.mean():.3g} for each of {len(ours):,} "
            f"distinct rows, where {self.other} gives {theirs.min():.3g} to {theirs.max():.3g}.",
        )

    def _judge_shift(self, ours: Array, theirs: Array) -> Finding:
        means, their_means = ours.mean(axis=0), theirs.mean(axis=0)
        shifts = np.array(
            [
                self._shift(a, b, among_many=len(means) > 1)
                for a, b in zip(ours.T, theirs.T, strict=True)
            ]
        )
        worst, limit = int(np.abs(shifts).argmax()), self.limits.max_logit_shift
        return finding(
            "shift",
            sound=abs(shifts[worst]) <= limit,
            value=abs(shifts[worst]),
            limit=limit,
            fault=f"Output {self.name!r} averages {means[worst]:.3g} where {self.other} gives "
            f"{their_means[worst]:.3g}: a shift of {abs(shifts[worst]):.1f} logits "
            f"(limit {limit}).",
        )

    def _shift(self, ours: Array, theirs: Array, *, among_many: bool) -> float:
        """Of one class, in logits. A sharper model also moves most rows, and must not count."""
        moves, highest = logit(ours) - logit(theirs), np.maximum(ours, theirs)

        def move_of(rows: Array) -> float:
            return float(np.median(moves[rows])) if rows.sum() >= self.limits.min_rows / 2 else 0.0

        if among_many and max(ours.mean(), theirs.mean()) < MIN_JUDGED_CLASS_SHARE:
            return 0.0
        # Among many classes, most rows rule each one out, and just how firmly is arbitrary.
        shift = move_of(highest > 0.1 if among_many else highest > -1)
        if (logit(ours.mean()) - logit(theirs.mean())) * np.sign(shift) >= 0.5:
            return shift
        # The mean of a confident model hardly moves, but its yeses and noes move the same way.
        yeses, noes = move_of(highest > 0.5), move_of(highest <= 0.5)
        return min(yeses, noes, key=abs) if yeses * noes > 0 else 0.0

    def _judge_saturation(self, ours: Array, theirs: Array) -> Finding:
        share, unsure = float((_doubt(ours) < 1e-4).mean()), float((_doubt(theirs) > 0.05).mean())
        return finding(
            "saturation",
            sound=share <= MAX_SATURATED_SHARE or unsure < 0.2,
            value=share,
            limit=MAX_SATURATED_SHARE,
            fault=f"Output {self.name!r} is all but 0 or 1 on {share:.0%} of rows, where "
            f"{self.other} is unsure of {unsure:.0%}. Its input scaling may be missing.",
        )

    def _judge_scale(self, ours: Array, theirs: Array) -> Finding:
        size, their_size = max(_size(ours), 1e-100), _size(theirs)
        ratio = max(size / their_size, their_size / size)
        if _spread(ours) > 0.2 * their_size:  # Beside a large mean, it shows in the spread alone.
            ratio = max(ratio, _spread(ours) / _spread(theirs))
        offset = abs(ours.mean() - theirs.mean()) if theirs.shape[1] == 1 else 0.0
        limit = self.limits.max_scale_ratio
        return finding(
            "scale",
            sound=ratio <= limit and offset <= limit * max(_spread(theirs), their_size / 3),
            value=ratio,
            limit=limit,
            fault=f"Output {self.name!r} has mean {ours.mean():.4g} and deviation "
            f"{_spread(ours):.3g}, where {self.other} has {theirs.mean():.4g} and "
            f"{_spread(theirs):.3g}. Its unit may be wrong.",
        )

    def _judge_relation(self, ours: Array, theirs: Array, min_gap: float) -> Finding:
        """The slope of ours on theirs stays near 1 even for a much better model; noise gives 0."""
        x, y = theirs - theirs.mean(axis=0), ours - ours.mean(axis=0)
        slope = float((x * y).sum() / np.square(x).sum())
        noise = math.sqrt(np.square((x * (y - slope * x)).sum(axis=1)).sum()) / np.square(x).sum()
        # Rows that are nearly alike leave only noise to compare, so the gap must also be large.
        matters = _size(x) > min_gap / 2 and _size(y - x) > min_gap
        relation = "is inverted against" if slope < -0.5 else "hardly follows"
        limit = self.limits.min_slope
        # Of two sound models, the weaker is a blur of the other, so one of the slopes is high.
        if (x * y).sum() < 1.5 * limit * np.square(y).sum():
            limit *= 1.5
        return finding(
            "relation",
            sound=not matters or slope + 2.5 * noise >= limit,
            value=slope,
            limit=limit,
            fault=f"Output {self.name!r} {relation} that of {self.other} on the same rows "
            f"(slope {slope:.2f}, minimum {limit:.2g}).",
        )

    def compare_labels(self, ours: Array, theirs: Array, *, lenient: bool) -> Iterator[Finding]:
        rows = len(theirs)
        if rows < self.limits.min_rows:
            return
        codes: dict[tuple[object, ...], int] = {}
        their_codes, our_codes = (
            np.array([codes.setdefault(tuple(row), len(codes)) for row in table.tolist()])
            for table in (theirs, ours)
        )
        their_shares, our_shares = (
            np.bincount(column, minlength=len(codes)) / rows for column in (their_codes, our_codes)
        )
        varied = 1 - their_shares.max()
        if varied * rows < self.limits.min_rows / 2:
            return
        if not lenient and varied >= 0.1:
            ratio = (1 - our_shares.max()) / varied
            yield finding(
                "collapse",
                sound=ratio >= self.limits.min_spread_ratio,
                value=ratio,
                limit=self.limits.min_spread_ratio,
                fault=f"Output {self.name!r} is the same for {our_shares.max():.0%} of {rows:,} "
                f"distinct rows, against {their_shares.max():.0%} for {self.other}.",
            )
        if np.count_nonzero(their_shares) <= min(MAX_LABEL_VALUES, rows / 5) and varied >= 0.1:
            agreed = float((our_codes == their_codes).mean())
            chance = float(their_shares @ our_shares)
            kappa, limit = (agreed - chance) / (1 - chance), -0.2 if lenient else 0.15
            noise = math.sqrt(agreed * (1 - agreed) / rows) / (1 - chance)
            yield finding(
                "relation",
                sound=kappa + 2.5 * noise >= limit,
                value=kappa,
                limit=limit,
                fault=f"Output {self.name!r} agrees with {self.other} on {agreed:.0%} of rows, "
                f"where chance would give {chance:.0%}.",
            )
