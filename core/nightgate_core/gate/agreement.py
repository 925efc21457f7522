"""Compares one output of two versions on one period's rows, as its role allows.

A check gives a finding only if these rows can tell. `ours` is the candidate's output and `theirs`
the incumbent's, both as [rows, positions, width] with every value finite.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array, is_float
from nightgate_core.gate.roles import are_probabilities, impossible_probabilities, is_within_unit
from nightgate_core.gate.shifts import logit_shifts
from nightgate_core.statistics.estimates import logit, spread, standardised
from nightgate_core.versions.limits import Limits, Role
from nightgate_core.versions.verdict import Finding, finding

FLAT_LOGITS = 0.05  # Probabilities that spread less than this are all but equal.
_FLAT_SHARE = 1e-3  # The same for other numbers, as a share of their size.
_CLEAR_LOGITS = 0.25  # Below this spread, the order of the rows is mostly noise.
_SURE = 1e-4  # A probability this near to 0 or 1 is saturated.
_MAX_SATURATED_SHARE = 0.9
_MAX_IMPOSSIBLE_SHARE = 0.2  # Fewer such rows are counted one by one, after the switch.
_OUTLIER_FENCE = 6  # Times the distance from the median that three rows in four stay within.
_STANDARD_ERRORS = 2.5
# A correlation this high is no accident, whatever the slope. Over many columns, less will do.
_RELATED = 0.75
_MIN_SCORE_CORRELATION = 0.15  # Two sound recommenders may agree on little more than this.
_MIN_KAPPA = 0.15  # Agreement beyond chance, where 1 is perfect.
_MIN_MOVED_ROWS, _MOVED_SHARE = 4, 0.7  # Of one class, that went to one other class.


def is_flat(table: Array, role: Role) -> bool:
    """Whether every row has practically the same answer."""
    if not is_float(table.dtype):
        return bool((table == table[:1]).all())
    table = table.astype(np.float64)
    if role == "probabilities":
        return spread(logit(table)) < FLAT_LOGITS
    return spread(table) <= (FLAT_LOGITS if role == "logits" else _FLAT_SHARE * _size(table))


def is_extreme(ours: Array, theirs: Array, role: Role) -> bool:
    """Whether our usual answer is over a deviation from theirs. Labels and ids have no extremes."""
    if not (is_float(theirs.dtype) or role == "quantity"):
        return False
    ours, theirs = (cube.astype(np.float64) for cube in (ours, theirs))
    if role == "probabilities":
        ours, theirs = logit(ours), logit(theirs)
    return _size(ours.mean(axis=0) - theirs.mean(axis=0)) > spread(theirs)


def as_probabilities(logits: Array) -> Array:
    if logits.shape[-1] == 1:
        return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class OutputComparison:
    """The checks on the output `name`. `other` names the incumbent in their messages."""

    name: str
    other: str
    limits: Limits

    def compare(self, ours: Array, theirs: Array, role: Role) -> Iterator[Finding]:
        if role == "ignore" or len(ours) < self.limits.min_rows:
            return
        if not is_float(theirs.dtype) and role != "quantity":
            yield from self._compare_discrete(ours, theirs, role)
            return
        ours, theirs = (cube.astype(np.float64).clip(-1e100, 1e100) for cube in (ours, theirs))
        if role == "logits":
            ours, theirs, role = as_probabilities(ours), as_probabilities(theirs), "probabilities"
        if role == "probabilities" and not is_flat(theirs, role):
            yield self._judge_form(ours, theirs)
        if role == "probabilities" and _are_alike_probabilities(ours, theirs):
            yield from self._compare_probabilities(ours, theirs)
            return
        is_plain = _ordinary_rows(ours) & _ordinary_rows(theirs)
        ours, theirs = ours[is_plain], theirs[is_plain]
        if is_flat(theirs, "quantity"):
            yield from self._unless_repaired(spread(ours) > 10 * _FLAT_SHARE * _size(ours))
            return
        # A smaller unit shrinks the spread too, so the spread is also taken against the size.
        ratio = spread(ours) / spread(theirs)
        own_ratio = ratio * _size(theirs) / (_size(ours) or math.inf)
        yield self._judge_collapse(
            ours, theirs, max(ratio, own_ratio if ratio > _FLAT_SHARE else 0)
        )
        if role in ("quantity", "probabilities"):
            yield self._judge_scale(_table(ours), _table(theirs))
            gap = 0.05 * _size(theirs)
            yield from self._judge_relation(_table(ours), _table(theirs), len(ours), min_gap=gap)
        elif role == "scores" and ours.shape[1:] == (1, 1):
            yield self._judge_ranking(ours.ravel(), theirs.ravel())

    def _compare_probabilities(self, ours: Array, theirs: Array) -> Iterator[Finding]:
        is_exclusive = theirs.shape[2] > 1 and are_probabilities(_table(theirs))
        if is_exclusive and theirs.shape[2] == 2:
            ours, theirs, is_exclusive = ours[..., 1:], theirs[..., 1:], False
        is_plain = _ordinary_rows(logit(ours)) & _ordinary_rows(logit(theirs))
        our_logits, their_logits = logit(ours[is_plain]), logit(theirs[is_plain])
        our_spread, their_spread = spread(our_logits), spread(their_logits)
        if their_spread < FLAT_LOGITS and spread(theirs) < 0.1:
            yield from self._unless_repaired(our_spread > 10 * max(their_spread, FLAT_LOGITS / 2))
            return
        is_saturated = _saturated_share(theirs) > _MAX_SATURATED_SHARE
        if is_exclusive or not is_saturated:
            yield self._judge_shift(_table(ours), _table(theirs), is_exclusive=is_exclusive)
        if is_saturated:
            # Its logits say nothing and its repair must get through, but a constant is no repair.
            is_constant = is_flat(ours, "probabilities") and spread(theirs) > 0.1
            yield self._judge_collapse(ours, theirs, 0.0 if is_constant else 1.0)
        else:
            ratio = our_spread / max(their_spread, FLAT_LOGITS)
            # A version that is merely less sure still tells the rows apart.
            yield self._judge_collapse(ours, theirs, ratio if our_spread < _CLEAR_LOGITS else 1.0)
            yield self._judge_saturation(ours, theirs)
            tables = _table(our_logits), _table(their_logits)
            yield from self._judge_relation(*tables, len(our_logits), min_gap=2 * _CLEAR_LOGITS)
        if is_exclusive:
            yield from self._judge_order(ours.argmax(axis=2), theirs.argmax(axis=2))

    def _unless_repaired(self, is_varied: bool) -> Iterator[Finding]:
        """A flat incumbent is no yardstick. If the candidate is flat too, the rows may be alike."""
        if is_varied:
            yield Finding("collapse", "passed", "")

    def _judge_form(self, ours: Array, theirs: Array) -> Finding:
        """Labels cannot vouch for this. However good the model is, callers would misread it."""
        share = float(impossible_probabilities(ours, theirs).mean())
        return finding(
            "probabilities",
            sound=share <= _MAX_IMPOSSIBLE_SHARE,
            value=share,
            limit=_MAX_IMPOSSIBLE_SHARE,
            fault=f"Output {self.name!r} runs from {ours.min():.3g} to {ours.max():.3g}, where "
            f"{self.other} gives probabilities. Its sigmoid or softmax may be missing.",
        )

    def _judge_collapse(self, ours: Array, theirs: Array, ratio: float) -> Finding:
        return finding(
            "collapse",
            sound=ratio >= self.limits.min_spread_ratio,
            value=ratio,
            limit=self.limits.min_spread_ratio,
            fault=f"Output {self.name!r} is about {ours.mean():.3g} for each of {len(ours):,} "
            f"distinct rows, where {self.other} gives {theirs.min():.3g} to {theirs.max():.3g}.",
        )

    def _judge_shift(self, ours: Array, theirs: Array, *, is_exclusive: bool) -> Finding:
        means, their_means = ours.mean(axis=0), theirs.mean(axis=0)
        shifts = logit_shifts(ours, theirs, self.limits.min_rows / 2, is_exclusive=is_exclusive)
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

    def _judge_saturation(self, ours: Array, theirs: Array) -> Finding:
        share, unsure = _saturated_share(ours), float((_doubt(theirs) > 0.05).mean())
        return finding(
            "saturation",
            sound=share <= _MAX_SATURATED_SHARE or unsure < 0.2,
            value=share,
            limit=_MAX_SATURATED_SHARE,
            fault=f"Output {self.name!r} is all but 0 or 1 on {share:.0%} of rows, where "
            f"{self.other} is unsure of {unsure:.0%}. Its input scaling may be missing.",
        )

    def _judge_scale(self, ours: Array, theirs: Array) -> Finding:
        size, their_size = max(_size(ours), 1e-100), _size(theirs)
        ratio = max(size / their_size, their_size / size)
        if spread(ours) > 0.2 * their_size:  # Beside a large mean, it shows in the spread alone.
            ratio = max(ratio, spread(ours) / spread(theirs))
        limit = self.limits.max_scale_ratio
        offset = abs(ours.mean() - theirs.mean()) / max(spread(theirs), their_size / 3)
        is_offset = offset > limit
        if 0.1 < (theirs < 0).mean() < 0.9:  # These may be logits, whose size is only confidence.
            limit *= 3
        return finding(
            "scale",
            sound=ratio <= limit and not is_offset,
            value=ratio if ratio > limit or not is_offset else offset,
            limit=limit if ratio > limit or not is_offset else min(offset, limit),
            fault=f"Output {self.name!r} has mean {ours.mean():.4g} and deviation "
            f"{spread(ours):.3g}, where {self.other} has {theirs.mean():.4g} and "
            f"{spread(theirs):.3g}. Its unit may be wrong.",
        )

    def _judge_relation(
        self, ours: Array, theirs: Array, rows: int, *, min_gap: float
    ) -> Iterator[Finding]:
        """The slope of ours on theirs stays near 1 even for a much better model. Noise gives 0."""
        x, y = theirs - theirs.mean(axis=0), ours - ours.mean(axis=0)
        if _size(x) <= min_gap / 2:
            return
        product = (x * y).sum()
        slope = float(product / np.square(x).sum())
        residuals = (x * (y - slope * x)).reshape(rows, -1).sum(axis=1)
        noise = math.sqrt(np.square(residuals).sum()) / np.square(x).sum()
        correlation = product / (math.sqrt(np.square(x).sum() * np.square(y).sum()) or math.inf)
        limit = self.limits.min_slope
        # Of two sound models, the weaker is a blur of the other, so one of the slopes is high.
        if product < 1.5 * limit * np.square(y).sum():
            limit *= 1.5
        # A full period votes beside others, so it needs less of the benefit of the doubt.
        doubt = _STANDARD_ERRORS * noise / math.sqrt(max(rows / 100, 1))
        is_close = _size(y - x) <= min_gap
        relation = "is inverted against" if correlation < -0.5 else "hardly follows"
        yield finding(
            "relation",
            sound=is_close
            or correlation >= _RELATED / ours.shape[1] ** 0.25
            or slope + doubt >= limit,
            value=slope,
            limit=limit,
            fault=f"Output {self.name!r} {relation} that of {self.other} on the same rows "
            f"(slope {slope:.2f}, minimum {limit:.2g}).",
        )

    def _judge_ranking(self, ours: Array, theirs: Array) -> Finding:
        """Only the order of scores matters, and a retrain may change much of that."""
        correlation = float((standardised(ours) * standardised(theirs)).mean())
        relation = "is inverted against" if correlation < -0.2 else "does not follow"
        return finding(
            "relation",
            sound=correlation + 1.5 / math.sqrt(len(ours)) >= _MIN_SCORE_CORRELATION,
            value=correlation,
            limit=_MIN_SCORE_CORRELATION,
            fault=f"Output {self.name!r} {relation} that of {self.other} on the same rows "
            f"(correlation {correlation:.2f}).",
        )

    def _compare_discrete(self, ours: Array, theirs: Array, role: Role) -> Iterator[Finding]:
        rows = len(theirs)
        our_rows, their_rows = _coded(*(map(tuple, _rows_of(cube)) for cube in (ours, theirs)))
        our_top, their_top = (np.bincount(codes).max() / rows for codes in (our_rows, their_rows))
        if (1 - their_top) * rows < self.limits.min_rows / 2 or their_top > 0.9:
            yield from self._unless_repaired(our_top < 0.5)
            return
        ratio = (1 - our_top) / (1 - their_top)
        yield finding(
            "collapse",
            sound=ratio >= self.limits.min_spread_ratio,
            value=ratio,
            limit=self.limits.min_spread_ratio,
            fault=f"Output {self.name!r} is the same for {our_top:.0%} of {rows:,} distinct rows, "
            f"against {their_top:.0%} for {self.other}.",
        )
        if role != "classes":
            return
        our_codes, their_codes = _coded(ours.ravel().tolist(), theirs.ravel().tolist())
        if not (theirs.dtype.hasobject or np.isin(our_codes, their_codes).any()):
            return  # Whole numbers with none in common are ids after all.
        count = max(our_codes.max(), their_codes.max()) + 1
        shares = [np.bincount(c, minlength=count) / len(c) for c in (our_codes, their_codes)]
        agreed, chance = float((our_codes == their_codes).mean()), float(shares[0] @ shares[1])
        kappa = (agreed - chance) / (1 - chance)
        noise = math.sqrt(agreed * (1 - agreed) / rows) / (1 - chance)
        yield finding(
            "relation",
            sound=kappa + _STANDARD_ERRORS * noise >= _MIN_KAPPA,
            value=kappa,
            limit=_MIN_KAPPA,
            fault=f"Output {self.name!r} agrees with {self.other} on {agreed:.0%} of rows, "
            f"where chance would give {chance:.0%}.",
        )
        yield from self._judge_order(our_codes, their_codes)

    def _judge_order(self, ours: Array, theirs: Array) -> Iterator[Finding]:
        """Looks for classes that have traded places. One class merely giving way is no trade."""
        ours, theirs = ours.ravel(), theirs.ravel()
        moves, is_told = {}, False
        for old in np.flatnonzero(np.bincount(theirs) >= _MIN_MOVED_ROWS):
            counts, is_told = np.bincount(ours[theirs == old]), True
            new = int(counts.argmax())
            if new != old and counts[new] >= max(_MOVED_SHARE * counts.sum(), _MIN_MOVED_ROWS):
                moves[int(old)] = new, int(counts[new])
        traded = [old for old, (new, _) in moves.items() if new in moves]
        moved_rows = sum(moves[old][1] for old in traded)
        if is_told:
            yield finding(
                "order",
                sound=len(traded) < 2 or moved_rows < self.limits.min_rows / 2,
                value=len(traded),
                limit=1,
                fault=f"In output {self.name!r}, {len(traded)} or more classes have traded places "
                f"with those of {self.other}. Check the order of the labels.",
            )


def _are_alike_probabilities(ours: Array, theirs: Array) -> bool:
    if are_probabilities(_table(theirs)):
        return are_probabilities(_table(ours))
    return is_within_unit(theirs) and is_within_unit(ours)


def _table(cube: Array) -> Array:
    return cube.reshape(-1, cube.shape[-1])


def _rows_of(cube: Array) -> list[list[object]]:
    return list(cube.reshape(len(cube), -1).tolist())


def _coded(ours: Iterable[object], theirs: Iterable[object]) -> tuple[Array, Array]:
    """Each distinct value as a small whole number."""
    codes: dict[object, int] = {}
    first, second = (
        np.array([codes.setdefault(value, len(codes)) for value in values])
        for values in (ours, theirs)
    )
    return first, second


def _size(table: Array) -> float:
    return math.sqrt(np.square(table).mean())


def _doubt(probabilities: Array) -> Array:
    return np.asarray(np.minimum(probabilities, 1 - probabilities).max(axis=-1))


def _saturated_share(probabilities: Array) -> float:
    return float((_doubt(probabilities) < _SURE).mean())


def _ordinary_rows(cube: Array) -> Array:
    """A few wild rows would otherwise decide every mean and slope."""
    distances = np.abs(cube - np.median(cube, axis=0)).max(axis=(1, 2))
    return np.asarray(distances <= (_OUTLIER_FENCE * np.quantile(distances, 0.75) or math.inf))
