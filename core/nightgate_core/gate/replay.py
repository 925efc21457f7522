"""Judges a candidate without labels, from its outputs and the incumbent's on the same rows.

Two kinds of fault are told apart. Failing, going non-finite or going flat where the other version
does not shows which of the two is broken. Gross disagreement shows only that one of them is, so
labels, and each version's own usual outputs, decide who takes the blame.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightgate_core.data.rows import take
from nightgate_core.data.tensors import Array, Tensors, is_float
from nightgate_core.gate.agreement import MAX_LABEL_VALUES, Outputs, are_probabilities
from nightgate_core.gate.bounds import judge_bounds
from nightgate_core.statistics.distribution import distance
from nightgate_core.statistics.sketch import series, summarise
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.verdict import DISAGREEMENTS, Finding, Verdict, finding

MOVED = 0.5  # The share of rows that must have moved for a version to be far from its usual.


@dataclass(frozen=True)
class Pairs:
    """Both versions' outputs for the same distinct rows."""

    candidate: Tensors
    incumbent: Tensors
    failed: int = 0  # Further rows, which the incumbent answered and the candidate did not.
    failure: str = ""  # Why one of them failed.

    @property
    def answered(self) -> int:
        return len(next(iter(self.incumbent.values()), ()))

    @property
    def rows(self) -> int:
        return self.answered + self.failed

    def only(self, rows: Array | slice) -> "Pairs":
        return Pairs(take(self.candidate, rows), take(self.incumbent, rows))


@dataclass(frozen=True)
class ReplayContext:
    """What is known of the two versions apart from the replay."""

    incumbent_name: str  # As a sentence would have it: "version 7".
    limits: Limits
    vouched: bool = False  # Held-out labels showed the candidate to be at least as good.
    waived: frozenset[str] = frozenset()  # Checks that a person overrode.
    column_names: Sequence[str] = ()
    candidate_usual: Mapping[str, Distribution] | None = None
    incumbent_usual: Mapping[str, Distribution] | None = None

    def informed_by(
        self, ours: Manifest | None, theirs: Manifest | None, their_digest: str | None
    ) -> "ReplayContext":
        """Adds what the manifests of the candidate and of the incumbent tell."""
        context = replace(
            self,
            vouched=self.vouched or bool(ours and their_digest in ours.matches),
            column_names=manifest.schema.output_columns if (manifest := ours or theirs) else (),
        )
        if not (ours and theirs and ours.schema.columns == theirs.schema.columns):
            return context
        return replace(
            context,
            candidate_usual=ours.output_distributions,
            incumbent_usual=theirs.output_distributions,
        )

    def has_moved(
        self, outputs: Tensors, usual: Mapping[str, Distribution] | None, share: float = MOVED
    ) -> bool:
        columns = series(outputs, self.column_names)
        return any(
            distance(reference, columns[name])[0] > share
            for name, reference in (usual or {}).items()
            if name in columns
        )

    def only_candidate_moved(self, pairs: Pairs) -> bool:
        return self.has_moved(pairs.candidate, self.candidate_usual) and not self.has_moved(
            pairs.incumbent, self.incumbent_usual
        )


def waived_by_promotion(overridden: Iterable[Finding]) -> frozenset[str]:
    """A promotion accepts that the version differs, and the faults that the person was shown."""
    checks = {found.check for found in overridden if found.status == "refused"}
    flat = {"spread", "collapse", "segment"}
    return DISAGREEMENTS | {"width"} | checks | (flat if checks & flat else set())


def judge_replay(pairs: Pairs, context: ReplayContext, *, tolerated_rows: int = 0) -> Verdict:
    """`tolerated_rows` may fail or go non-finite."""
    findings = [*judge_rows(pairs, context, tolerated_rows), *judge_agreement(pairs, context)]
    if context.vouched and not context.only_candidate_moved(pairs):
        findings = [found for found in findings if found.check not in DISAGREEMENTS]
    other, min_rows = context.incumbent_name, context.limits.min_rows
    if pairs.rows < min_rows:
        message = f"{pairs.rows} distinct rows are too few to compare it with {other}."
        findings.append(Finding("rows", "unverified", message, pairs.rows, min_rows))
    else:
        findings.extend(_judge_bounds(pairs, context, tolerated_rows))
    findings = [found for found in findings if found.check not in context.waived]
    return Verdict.of(findings, if_passed=f"Sound beside {other} on {pairs.rows:,} distinct rows.")


def judge_rows(pairs: Pairs, context: ReplayContext, tolerated_rows: int) -> Iterator[Finding]:
    other = context.incumbent_name
    yield finding(
        "failures",
        sound=pairs.failed <= tolerated_rows,
        value=pairs.failed,
        limit=tolerated_rows,
        fault=f"It fails on {pairs.failed} of {pairs.rows} rows that {other} answers "
        f"({pairs.failure}).",
    )
    for name, theirs in pairs.incumbent.items():
        ours = pairs.candidate.get(name)
        if ours is not None and is_float(theirs.dtype) and is_float(ours.dtype) and len(ours):
            broken = int((_finite(theirs) & ~_finite(ours)).sum())
            yield finding(
                "finite",
                sound=broken <= tolerated_rows,
                value=broken,
                limit=tolerated_rows,
                fault=f"Output {name!r} is NaN or infinite on {broken} of {len(ours)} rows where "
                f"{other} gives a number.",
            )


def judge_agreement(pairs: Pairs, context: ReplayContext) -> Iterator[Finding]:
    tables = dict(_tables(pairs))
    has_probabilities = any(
        is_float(pairs.incumbent[name].dtype) and are_probabilities(theirs[_finite(theirs)])
        for name, (_, theirs) in tables.items()
    )
    for name, (ours, theirs) in tables.items():
        outputs = Outputs(name, context.incumbent_name, context.limits)
        if ours.shape != theirs.shape:
            message = (
                f"Output {name!r} has {ours.shape[1]} values a row, and {context.incumbent_name} "
                f"gives {theirs.shape[1]}."
            )
            yield Finding("width", "refused", message, ours.shape[1], theirs.shape[1])
        elif _is_label(pairs.incumbent[name]):
            # A small shift can tip many labels, so probabilities are the better witness.
            yield from outputs.compare_labels(ours, theirs, lenient=has_probabilities)
        else:
            both = _finite(theirs) & _finite(ours)
            yield from outputs.compare_numbers(ours[both], theirs[both])


def _judge_bounds(pairs: Pairs, context: ReplayContext, tolerated_rows: int) -> Iterator[Finding]:
    """A bound that both versions break is the traffic's doing. Stray rows are counted elsewhere."""
    if not (bounds := context.limits.bounds):
        return
    ours, theirs = (
        judge_bounds(summarise(outputs, context.column_names), bounds)
        for outputs in (pairs.candidate, pairs.incumbent)
    )
    shared = {found.check for found in theirs if found.status == "refused"}
    for found in ours:
        if found.check not in shared and (not tolerated_rows or found.check.endswith("_mean")):
            yield found


def _tables(pairs: Pairs) -> Iterator[tuple[str, tuple[Array, Array]]]:
    for name, theirs in pairs.incumbent.items():
        ours = pairs.candidate.get(name)
        if ours is not None and theirs.size and ours.dtype.hasobject == theirs.dtype.hasobject:
            kind = object if theirs.dtype.hasobject else np.float64
            ours, theirs = (np.real(a).reshape(len(a), -1).astype(kind) for a in (ours, theirs))
            yield name, (ours, theirs)


def _finite(output: Array) -> Array:
    return np.asarray(np.isfinite(output).all(axis=tuple(range(1, output.ndim))))


def _is_label(output: Array) -> bool:
    if output.dtype.hasobject:
        return True
    return output.dtype.kind in "iub" and len(np.unique(output)) <= MAX_LABEL_VALUES
