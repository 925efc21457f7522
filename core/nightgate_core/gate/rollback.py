"""Judges the live version from a stream of replayed rows, beside the version before it."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.gate.agreement import is_flat
from nightgate_core.gate.pairs import (
    PERIOD_ROWS,
    Pairs,
    ReplayContext,
    finite_in_both,
    finite_rows,
    join_pairs,
)
from nightgate_core.gate.replay import non_finite_rows, verdict_of
from nightgate_core.gate.roles import impossible_probabilities
from nightgate_core.gate.segments import JUDGED_ROLES, Segments, one_number
from nightgate_core.gate.votes import Votes
from nightgate_core.statistics.sketch import output_of, series
from nightgate_core.versions.limits import Role
from nightgate_core.versions.verdict import Finding, Verdict

_MIN_BASELINE_ROWS = 100
_FORGIVEN_SHARE = 0.001  # Rarer faults than this never add up to a rollback.
_MIN_PERIODS = 2  # So that one burst cannot convict.
_MIN_FAILED_REQUESTS = 5  # So that one caller's mistake and its retries cannot convict.
_FAULTS = {
    "failures": "It fails on {rows:,} distinct rows that {other} answers ({detail}).",
    "finite": "Output {detail!r} is NaN or infinite on {rows:,} distinct rows where {other} gives "
    "a number.",
    "probabilities": "Output {detail!r} holds no probabilities on {rows:,} distinct rows.",
    "bounds": "Output {detail!r} breaks its bounds on {rows:,} distinct rows where {other} keeps "
    "them.",
    "segment": "Output {detail!r} is stuck on one extreme value on {rows:,} distinct rows that "
    "{other} tells apart.",
    "far_off": "Output {detail!r} is far out of its range on {rows:,} distinct rows where {other} "
    "is as usual.",
}


class RollbackJudge:
    """Counts the rows with a certain fault, and continues the vote from before the switch."""

    def __init__(self, context: ReplayContext) -> None:
        self._context, self._votes = context, Votes(context)
        self._open = Pairs({}, {})  # A period that is still filling.
        self._segments: dict[str, Segments] = {}
        self._rows = self._rows_shared = self._failed_requests = 0
        self._is_invented = True
        self._totals, self._excess = Counter[str](), dict.fromkeys(_FAULTS, 0.0)
        self._details: dict[str, str] = {}

    @property
    def roles(self) -> dict[str, Role]:
        return self._votes.roles

    @property
    def needs_witness(self) -> bool:
        """Whether both versions seem broken on most rows, so that only an older one could tell."""
        return self._rows_shared >= max(self._context.limits.min_rows, self._rows / 2)

    def add(self, fresh: Pairs) -> None:
        self._rows += fresh.rows + fresh.unanswered
        self._failed_requests += fresh.failed_requests
        self._is_invented &= fresh.is_invented or not fresh.rows
        self._open = period = join_pairs([self._open, fresh])
        votes = self._votes_so_far()
        self._rows_shared += _broken_in_both(fresh, votes.roles)
        counts = Counter[str]()
        for check, detail, count in self._broken_rows(fresh, votes.roles):
            if count > counts[check]:
                counts[check], self._details[check] = count, detail
        self._totals += counts
        for check, excess in self._excess.items():
            self._excess[check] = max(excess + counts[check] - _FORGIVEN_SHARE * fresh.rows, 0.0)
        if period.answered >= _MIN_BASELINE_ROWS and votes.has_told and not period.is_invented:
            self._learn_usual(period, votes.roles)
        self._votes.roles = votes.roles
        if period.rows >= max(PERIOD_ROWS, self._context.limits.min_rows) or fresh.is_invented:
            self._votes, self._open = votes, Pairs({}, {})

    def verdict(self) -> Verdict:
        votes, context = self._votes_so_far(), self._context
        findings = [*self._judge_counts(), *votes.findings(min_periods=_MIN_PERIODS)]
        return verdict_of(findings, votes, context, self._rows, is_invented=self._is_invented)

    def _votes_so_far(self) -> Votes:
        votes = self._votes.copy()
        votes.add(self._open, may_settle=True)
        return votes

    def _broken_rows(self, fresh: Pairs, roles: dict[str, Role]) -> Iterator[tuple[str, str, int]]:
        context = self._context
        yield "failures", fresh.failure, fresh.failed
        for name, count in non_finite_rows(fresh, roles).items():
            yield "finite", name, count
        yield from (("bounds", *entry) for entry in _out_of_bounds(fresh, context))
        for name, (ours, theirs) in fresh.shared_outputs().items():
            if (segments := self._segments.get(name)) and ours.shape == theirs.shape:
                if segments.role == "probabilities":
                    yield "probabilities", name, int(impossible_probabilities(ours, theirs).sum())
                far_off = segments.add(ours, theirs)
                if not context.vouched:  # It is only disagreement, so it takes three batches.
                    yield "far_off", name, min(far_off, context.limits.rollback_rows * 2 // 5)

    def _learn_usual(self, pairs: Pairs, roles: dict[str, Role]) -> None:
        context = self._context
        for name, both in pairs.shared_outputs().items():
            role, (ours, theirs) = roles.get(name, "ignore"), finite_in_both(*both)
            is_usable = role in JUDGED_ROLES and len(theirs) >= _MIN_BASELINE_ROWS / 2
            if is_usable and name not in self._segments and not is_flat(theirs, role):
                held_out = context.held_out_outputs.items()
                edges = [x for key, d in held_out if output_of(key) == name for x in d.edges]
                values = one_number(np.array(edges, np.float64).reshape(-1, 1, 1), role)
                self._segments[name] = Segments(role, ours, theirs, values)

    def _judge_counts(self) -> Iterator[Finding]:
        context, limits = self._context, self._context.limits
        counts = {check: round(excess) for check, excess in self._excess.items()}
        totals, details = Counter(self._totals), dict(self._details)
        # The previous version cannot say whether an input that it ignores explains the answer.
        for name, segments in () if context.reads_more else self._segments.items():
            if (stuck := segments.stuck_rows()) > counts["segment"]:
                counts["segment"], totals["segment"], details["segment"] = stuck, stuck, name
        for check, count in counts.items():
            if check == "failures" and self._failed_requests < _MIN_FAILED_REQUESTS:
                continue
            is_most = totals[check] >= limits.min_rows and 2 * totals[check] > self._rows
            if count >= limits.rollback_rows or (is_most and check != "far_off"):
                message = _FAULTS[check].format(
                    rows=totals[check], other=context.incumbent_name, detail=details[check]
                )
                limit = min(limits.rollback_rows, max(self._rows // 2, limits.min_rows)) - 1
                yield Finding(check, "refused", message, totals[check], limit)


def _out_of_bounds(pairs: Pairs, context: ReplayContext) -> Iterator[tuple[str, int]]:
    if not context.limits.bounds:
        return
    ours, theirs = (series(o, context.output_columns) for o in (pairs.candidate, pairs.incumbent))
    for name in context.limits.bounds.keys() & ours.keys() & theirs.keys():
        bounds = context.limits.bounds[name]
        low = -np.inf if bounds.min is None else bounds.min
        high = np.inf if bounds.max is None else bounds.max
        is_out = (ours[name] < low) | (ours[name] > high)
        yield name, int((is_out & (theirs[name] >= low) & (theirs[name] <= high)).sum())


def _broken_in_both(pairs: Pairs, roles: dict[str, Role]) -> int:
    is_broken: Array = np.zeros(pairs.answered, bool)
    are_flat = []
    for name, (ours, theirs) in pairs.shared_outputs().items():
        if (role := roles.get(name, "ignore")) != "ignore":
            is_broken |= ~finite_rows(ours) & ~finite_rows(theirs)
            are_flat.append(is_flat(ours, role) and is_flat(theirs, role))
    if are_flat and all(are_flat) and pairs.answered > 1 and _do_inputs_vary(pairs):
        return pairs.answered + pairs.unanswered
    return int(is_broken.sum()) + pairs.unanswered


def _do_inputs_vary(pairs: Pairs) -> bool:
    """A probe changes a value or two. Real rows differ in many."""
    varying = [
        (array != array[:1]).any(axis=0).mean() for array in pairs.inputs.values() if array.size
    ]
    return bool(varying) and float(np.mean(varying)) > 0.3
