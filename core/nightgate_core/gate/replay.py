"""Judges a candidate without labels, from its outputs and the incumbent's on the same rows.

Two kinds of fault are told apart. Failing, going non-finite or going flat where the other version
does not shows which of the two is broken. Gross disagreement shows only that one of them is, so
labels, and each version's own usual outputs, decide who takes the blame.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from nightgate_core.gate.statistics import logit
from nightgate_core.tensors import Array, Tensors, is_float
from nightgate_core.verdict import Finding, Verdict, finding

MIN_ROWS = 20  # Distinct rows. Every limit below is a gross effect, which this many can show.
MIN_SPREAD_RATIO = 0.05
MAX_LOGIT_SHIFT = 2.5  # Retrains move by less than 1; the faults that matter, by more than 4.
MAX_SCALE_RATIO = 3.0
MIN_SLOPE = 0.35  # A sound retrain follows the incumbent with a slope near 1, noise with 0.
MAX_SATURATED_SHARE = 0.9
MAX_LABEL_VALUES = 50  # An output with more distinct values than this is no class label.

ONE_SIDED_CHECKS = frozenset({"failures", "finite", "width", "collapse"})


@dataclass(frozen=True)
class Pairs:
    """Both versions' outputs for the same distinct rows."""

    candidate: Tensors
    incumbent: Tensors
    # Errors for further rows, which the incumbent answered and the candidate did not.
    failures: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return len(next(iter(self.incumbent.values()), ())) + len(self.failures)


def are_probabilities(table: Array) -> bool:
    if not table.size or table.min() < -1e-6 or table.max() > 1 + 1e-6:
        return False
    return table.shape[1] == 1 or bool(np.allclose(table.sum(axis=1), 1, atol=0.01))


def judge_before_switch(pairs: Pairs, incumbent_name: str, *, excused: bool = False) -> Verdict:
    """`excused` drops disagreement, for a candidate that labels have shown to be sound."""
    findings = [
        found
        for found in compare(pairs, incumbent_name)
        if not excused or found.check in ONE_SIDED_CHECKS
    ]
    if pairs.rows < MIN_ROWS:
        message = f"{pairs.rows} distinct rows are too few to compare it with {incumbent_name}."
        findings.append(Finding("rows", "unverified", message, pairs.rows, MIN_ROWS))
    passed = f"Sound beside {incumbent_name} on {pairs.rows:,} distinct rows."
    return Verdict.of(findings, if_passed=passed)


def compare(pairs: Pairs, other: str, *, tolerated_rows: int = 0) -> Iterator[Finding]:
    """`tolerated_rows` may fail or go non-finite."""
    yield finding(
        "failures",
        sound=len(pairs.failures) <= tolerated_rows,
        value=len(pairs.failures),
        limit=tolerated_rows,
        fault=f"It fails on {len(pairs.failures)} of {pairs.rows} rows that {other} answers: "
        + "".join(pairs.failures[:1]),
    )
    tables = dict(_tables(pairs))
    has_probabilities = any(
        is_float(pairs.incumbent[name].dtype) and are_probabilities(theirs[_finite(theirs)])
        for name, (_, theirs) in tables.items()
    )
    for name, (ours, theirs) in tables.items():
        if ours.shape != theirs.shape:
            message = (
                f"Output {name!r} has {ours.shape[1]} values a row, and {other} gives "
                f"{theirs.shape[1]}."
            )
            yield Finding("width", "refused", message, ours.shape[1], theirs.shape[1])
        elif _is_label(pairs.incumbent[name]):
            # A small shift can tip many labels, so probabilities are the better witness.
            yield from _compare_labels(name, ours, theirs, other, lenient=has_probabilities)
        elif not theirs.dtype.hasobject:
            yield from _compare_numbers(name, ours, theirs, other, tolerated_rows)


def _tables(pairs: Pairs) -> Iterator[tuple[str, tuple[Array, Array]]]:
    for name, theirs in pairs.incumbent.items():
        ours = pairs.candidate.get(name)
        if ours is not None and theirs.size and ours.dtype.hasobject == theirs.dtype.hasobject:
            kind = object if theirs.dtype.hasobject else np.float64
            ours, theirs = (np.real(a).reshape(len(a), -1).astype(kind) for a in (ours, theirs))
            yield name, (ours, theirs)


def _finite(table: Array) -> Array:
    return np.asarray(np.isfinite(table).all(axis=1))


def _is_label(output: Array) -> bool:
    if output.dtype.hasobject:
        return True
    return output.dtype.kind in "iub" and len(np.unique(output)) <= MAX_LABEL_VALUES


def _compare_numbers(
    name: str, ours: Array, theirs: Array, other: str, tolerated_rows: int
) -> Iterator[Finding]:
    broken = int((_finite(theirs) & ~_finite(ours)).sum())
    yield finding(
        "finite",
        sound=broken <= tolerated_rows,
        value=broken,
        limit=tolerated_rows,
        fault=f"Output {name!r} is NaN or infinite on {broken} of {len(ours)} rows where "
        f"{other} gives a number.",
    )
    both = _finite(theirs) & _finite(ours)
    ours, theirs = ours[both].clip(-1e100, 1e100), theirs[both].clip(-1e100, 1e100)
    if len(ours) < MIN_ROWS:
        return
    probabilities = are_probabilities(theirs) and are_probabilities(ours)
    if probabilities and theirs.shape[1] == 2:
        ours, theirs = ours[:, 1:], theirs[:, 1:]
    # A flat or saturated incumbent is no yardstick, and its repair must get through.
    is_saturated = probabilities and _saturated_share(theirs) > MAX_SATURATED_SHARE
    if _is_flat(theirs) or (is_saturated and not _is_flat(ours)):
        return
    yield _judge_collapse(name, ours, theirs, other, probabilities)
    if probabilities:
        yield _judge_shift(name, ours, theirs, other)
        yield _judge_saturation(name, ours, theirs, other)
        yield _judge_relation(name, logit(ours), logit(theirs), other, min_gap=0.5)
    else:
        yield _judge_scale(name, ours, theirs, other)
        if theirs.shape[1] == 1:  # A retrained embedding may be rotated at will.
            yield _judge_relation(name, ours, theirs, other, min_gap=0.05 * _size(theirs))


def _size(table: Array) -> float:
    return math.sqrt(np.square(table).mean())


def _spread(table: Array) -> float:
    return _size(table - table.mean(axis=0))


def _is_flat(table: Array) -> bool:
    if are_probabilities(table):
        return _spread(logit(table)) < 0.02
    return _spread(table) <= 1e-5 * _size(table)


def _saturated_share(probabilities: Array) -> float:
    return float((np.minimum(probabilities, 1 - probabilities).max(axis=1) < 1e-4).mean())


def _judge_collapse(
    name: str, ours: Array, theirs: Array, other: str, probabilities: bool
) -> Finding:
    ratio = _spread(logit(ours)) / _spread(logit(theirs)) if probabilities else None
    ratio = _spread(ours) / _spread(theirs) if ratio is None else ratio
    return finding(
        "collapse",
        sound=ratio >= MIN_SPREAD_RATIO,
        value=ratio,
        limit=MIN_SPREAD_RATIO,
        fault=f"Output {name!r} is about {ours.mean():.3g} for each of {len(ours)} distinct rows, "
        f"where {other} gives {theirs.min():.3g} to {theirs.max():.3g}.",
    )


def _judge_shift(name: str, ours: Array, theirs: Array, other: str) -> Finding:
    shifts = np.median(logit(ours) - logit(theirs), axis=0)
    means, their_means = ours.mean(axis=0), theirs.mean(axis=0)
    # A sharper model also moves most rows, but it leaves the mean where it was.
    shifts[(logit(means) - logit(their_means)) * np.sign(shifts) < 0.5] = 0
    if len(shifts) > 1:
        shifts[np.maximum(means, their_means) < 0.05] = 0
    worst = int(np.abs(shifts).argmax())
    return finding(
        "shift",
        sound=abs(shifts[worst]) <= MAX_LOGIT_SHIFT,
        value=abs(shifts[worst]),
        limit=MAX_LOGIT_SHIFT,
        fault=f"Output {name!r} averages {means[worst]:.3g} where {other} gives "
        f"{their_means[worst]:.3g}: a shift of {abs(shifts[worst]):.1f} logits "
        f"(limit {MAX_LOGIT_SHIFT}).",
    )


def _judge_saturation(name: str, ours: Array, theirs: Array, other: str) -> Finding:
    share = _saturated_share(ours)
    unsure = float((np.minimum(theirs, 1 - theirs).max(axis=1) > 0.05).mean())
    return finding(
        "saturation",
        sound=share <= MAX_SATURATED_SHARE or unsure < 0.2,
        value=share,
        limit=MAX_SATURATED_SHARE,
        fault=f"Output {name!r} is all but 0 or 1 on {share:.0%} of rows, where {other} is unsure "
        f"of {unsure:.0%}. Its input scaling may be missing.",
    )


def _judge_scale(name: str, ours: Array, theirs: Array, other: str) -> Finding:
    size, their_size = max(_size(ours), 1e-300), _size(theirs)
    ratio = max(size / their_size, their_size / size)
    offset = abs(ours.mean() - theirs.mean()) if theirs.shape[1] == 1 else 0.0
    # Next to a large mean, a change of scale shows in the spread alone.
    stretch = _spread(ours) / _spread(theirs) if _spread(ours - theirs) > 0.1 * their_size else 1.0
    ratio = max(ratio, stretch)
    return finding(
        "scale",
        sound=ratio <= MAX_SCALE_RATIO and offset <= max(3 * _spread(theirs), their_size),
        value=ratio,
        limit=MAX_SCALE_RATIO,
        fault=f"Output {name!r} has mean {ours.mean():.4g} and deviation {_spread(ours):.3g}, "
        f"where {other} has {theirs.mean():.4g} and {_spread(theirs):.3g}. Its unit may be wrong.",
    )


def _judge_relation(name: str, ours: Array, theirs: Array, other: str, min_gap: float) -> Finding:
    """The slope of the candidate on the incumbent stays near 1 even for a much better model."""
    x, y = theirs - theirs.mean(axis=0), ours - ours.mean(axis=0)
    slope = float((x * y).sum() / np.square(x).sum())
    noise = math.sqrt(np.square((x * (y - slope * x)).sum(axis=1)).sum()) / np.square(x).sum()
    # Rows that are nearly alike leave only noise to compare, so the gap must also be large.
    matters = _spread(theirs) > min_gap / 2 and _size(y - x) > min_gap
    relation = "is inverted against" if slope < -MIN_SLOPE else "hardly follows"
    return finding(
        "relation",
        sound=not matters or slope + 2.5 * noise >= MIN_SLOPE,
        value=slope,
        limit=MIN_SLOPE,
        fault=f"Output {name!r} {relation} that of {other} on the same rows "
        f"(slope {slope:.2f}, minimum {MIN_SLOPE}).",
    )


def _compare_labels(
    name: str, ours: Array, theirs: Array, other: str, *, lenient: bool
) -> Iterator[Finding]:
    rows = len(theirs)
    if rows < MIN_ROWS:
        return
    codes: dict[tuple[object, ...], int] = {}
    their_codes, our_codes = (
        np.array([codes.setdefault(tuple(row), len(codes)) for row in table.tolist()])
        for table in (theirs, ours)
    )
    their_shares, our_shares = (
        np.bincount(column, minlength=len(codes)) / rows for column in (their_codes, our_codes)
    )
    varied_rows = (1 - their_shares.max()) * rows
    if varied_rows < MIN_ROWS / 2:
        return
    if not lenient:
        ratio = (1 - our_shares.max()) * rows / varied_rows
        yield finding(
            "collapse",
            sound=ratio >= MIN_SPREAD_RATIO or their_shares.max() > 0.9,
            value=ratio,
            limit=MIN_SPREAD_RATIO,
            fault=f"Output {name!r} is the same for {our_shares.max():.0%} of {rows} distinct "
            f"rows, against {their_shares.max():.0%} for {other}.",
        )
    if np.count_nonzero(their_shares) <= min(MAX_LABEL_VALUES, rows / 5):
        agreed, chance = float((our_codes == their_codes).mean()), float(their_shares @ our_shares)
        kappa, limit = (agreed - chance) / (1 - chance), -0.2 if lenient else 0.15
        yield finding(
            "relation",
            sound=kappa + 2.5 * math.sqrt(agreed * (1 - agreed) / rows) / (1 - chance) >= limit,
            value=kappa,
            limit=limit,
            fault=f"Output {name!r} agrees with {other} on {agreed:.0%} of rows, where chance "
            f"would give {chance:.0%}.",
        )
