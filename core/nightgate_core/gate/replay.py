"""Judges a candidate before it serves, from its outputs and the incumbent's on the same rows.

Failing or going non-finite on any row is a certain fault. Everything else is put to a vote among
the periods of traffic.
"""

from collections.abc import Iterable, Iterator, Sequence

from nightgate_core.gate.pairs import Pairs, ReplayContext, finite_rows
from nightgate_core.gate.votes import Votes, judge_own_bounds
from nightgate_core.versions.limits import Role
from nightgate_core.versions.verdict import DISAGREEMENTS, Finding, Verdict, finding


def waived_by_promotion(overridden: Iterable[Finding]) -> frozenset[str]:
    """A promotion accepts that the version differs, and the faults that the person was shown."""
    checks = {found.check for found in overridden if found.status == "refused"}
    flat = {"spread", "collapse", "segment"}
    checks |= {check.partition(".")[0] for check in checks}  # Live rows count under `bounds`.
    return DISAGREEMENTS | {"width"} | checks | (flat if checks & flat else set())


def judge_replay(periods: Sequence[Pairs], context: ReplayContext) -> Verdict:
    votes = Votes(context)
    for pairs in periods:
        votes.add(pairs)
    findings = [*_judge_each_row(periods, votes.roles, context), *votes.findings()]
    rows = sum(pairs.rows for pairs in periods)
    is_invented = bool(periods) and all(pairs.is_invented for pairs in periods)
    return verdict_of(findings, votes, context, rows, is_invented=is_invented)


def verdict_of(
    findings: list[Finding], votes: Votes, context: ReplayContext, rows: int, *, is_invented: bool
) -> Verdict:
    """Adds why the version is unverified, if the rows have shown nothing."""
    other, min_rows = context.incumbent_name, context.limits.min_rows
    doubt = None
    if rows < min_rows:
        doubt = f"{rows} distinct rows are too few to compare it with {other}."
    elif is_invented and not votes.has_told:
        doubt = f"It has inputs that {other} ignores, so the rows seen so far cannot try it."
    elif not votes.has_told:
        doubt = f"The traffic varies too little to compare it with {other}."
    if doubt:
        findings = [*findings, Finding("rows", "unverified", doubt, rows, min_rows)]
    findings = [found for found in findings if found.check not in context.waived]
    return Verdict.of(findings, if_passed=f"Sound beside {other} on {rows:,} distinct rows.")


def non_finite_rows(pairs: Pairs, roles: dict[str, Role]) -> dict[str, int]:
    """For each output, the rows on which only the candidate gives NaN or infinity."""
    return {
        name: int((finite_rows(theirs) & ~finite_rows(ours)).sum())
        for name, (ours, theirs) in pairs.shared_outputs().items()
        if roles.get(name) != "ignore"
    }


def _judge_each_row(
    periods: Sequence[Pairs], roles: dict[str, Role], context: ReplayContext
) -> Iterator[Finding]:
    other, rows = context.incumbent_name, sum(pairs.rows for pairs in periods)
    failed = sum(pairs.failed for pairs in periods)
    cause = next((pairs.failure for pairs in periods if pairs.failed), "")
    yield finding(
        "failures",
        sound=not failed,
        value=failed,
        limit=0,
        fault=f"It fails on {failed} of {rows} rows that {other} answers ({cause}).",
    )
    counts = [non_finite_rows(pairs, roles) for pairs in periods]
    for name in sorted({name for count in counts for name in count}):
        broken = sum(count.get(name, 0) for count in counts)
        yield finding(
            "finite",
            sound=not broken,
            value=broken,
            limit=0,
            fault=f"Output {name!r} is NaN or infinite on {broken} of {rows} rows where {other} "
            "gives a number.",
        )
    ranges = (f for pairs in periods for f in judge_own_bounds(pairs, context))
    broken_bounds = (f for f in ranges if f.status == "refused" and not f.check.endswith("_mean"))
    yield from {found.check: found for found in broken_bounds}.values()
