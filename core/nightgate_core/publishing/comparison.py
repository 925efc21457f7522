"""Sets a candidate against one reference on the held-out labels, and tells whether that is fair."""

from dataclasses import dataclass

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.errors import NightgateError
from nightgate_core.gate import reference
from nightgate_core.gate.data import judge_labels_by_incumbent
from nightgate_core.gate.leaks import judge_leaks
from nightgate_core.gate.slices import judge_decisions, judge_slices, segments_of
from nightgate_core.publishing.evidence import Evidence
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.runtime.kind import is_table_export
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.verdict import Finding

# A few rows with no answer must not call a comparison off, but it needs most of them.
_MIN_ANSWERED_SHARE = 0.8


@dataclass(frozen=True)
class Comparison:
    """The candidate's and a reference's predictions for the held-out rows, and what they show."""

    name: str  # The reference's.
    candidate: Array
    reference: Array
    loss: float
    reference_loss: float
    is_fair: bool  # Whether neither model has learned these rows, as far as can be told.
    finding: Finding


def compare(
    evidence: Evidence, ours: Array, theirs: Array, name: str, other: ModelAdapter, limits: Limits
) -> Comparison:
    """`ours` are the candidate's predictions, and `theirs` are those of `other`, the reference."""
    truth, manifest = evidence.truth, other.manifest
    assert truth
    is_answered = np.isfinite(theirs).all(axis=1, keepdims=True)
    if is_answered.mean() < _MIN_ANSWERED_SHARE:
        raise NightgateError("it gives no number for many of the rows.")
    theirs = np.where(is_answered, theirs, ours)
    finding = reference.judge_against(truth, ours, theirs, name, limits)
    recorded = _comparable_record(evidence, manifest)
    is_fair = not (evidence.is_learned or _has_another_split(evidence, manifest))
    # Having learned the rows only helps a reference, so a candidate that matches it still passes.
    if finding.status == "refused":
        if recorded is not None and reference.seems_to_have_learned(truth, theirs, recorded):
            is_fair = False
        if not is_fair:
            finding = reference.judge_against_record(truth, ours, recorded, name, limits)
    losses = (float(truth.losses(each).mean()) for each in (ours, theirs))
    return Comparison(name, ours, theirs, next(losses), next(losses), is_fair, finding)


def judge_parts(
    evidence: Evidence, found: Comparison, incumbent: Manifest | None, limits: Limits
) -> list[Finding]:
    """Compares the two on each slice and at the threshold, if the user named any."""
    truth, models = evidence.truth, (found.candidate, found.reference)
    assert truth
    slices = {column: segments_of(cells) for column, cells in evidence.slices.items()}
    findings = list(judge_slices(truth, *models, slices, found.name, limits))
    if evidence.threshold:
        findings.append(judge_decisions(truth, *models, evidence.threshold, found.name, limits))
    recorded = _comparable_record(evidence, incumbent)
    has_learned = recorded and reference.seems_to_have_learned(truth, found.reference, recorded)
    if found.is_fair and not has_learned:
        return findings
    message = f"It trails {found.name} in {{}}, which may be because that has learned these rows."
    return [
        Finding(each.check, "unverified", message.format(repr(each.check)), each.value, each.limit)
        if each.status == "refused"
        else each
        for each in findings
    ]


def _has_another_split(evidence: Evidence, manifest: Manifest | None) -> bool:
    """Only our own trainer knows. With other rows or models, the user's word is taken."""
    if not (evidence.split and is_table_export(manifest)):
        return False
    return evidence.split.number != (manifest.split.number if manifest.split else 0)


def _comparable_record(evidence: Evidence, manifest: Manifest | None) -> float | None:
    """The reference's own held-out loss, unless groups on both sides may have flattered it."""
    if not manifest or manifest.schema.labels != evidence.schema.labels:
        return None
    tonight, then = (each.split.groups if each.split else () for each in (evidence, manifest))
    return reference.recorded_loss(manifest) if tonight == then or not evidence.split else None


def judge_table_by_incumbent(
    evidence: Evidence, found: Comparison, incumbent: Manifest, findings: list[Finding]
) -> list[Finding]:
    """Adds to `findings` what the incumbent's predictions show about tonight's table."""
    truth, findings = evidence.truth, list(findings)
    assert truth
    if correlation := reference.recorded_correlation(incumbent):
        inputs = evidence.columns.keys() - evidence.partial_columns
        has_its_inputs = all(column.name in inputs for column in incumbent.schema.columns)
        findings.append(
            judge_labels_by_incumbent(
                truth, found.reference, found.candidate, correlation, has_its_inputs=has_its_inputs
            )
        )
    findings += judge_leaks(
        evidence.schema,
        evidence.table,
        incumbent,
        incumbent_share=reference.explained_share(truth, found.reference),
        candidate_share=reference.explained_share(truth, found.candidate),
        gain=1 - found.loss / max(found.reference_loss, 1e-12),
    )
    is_hard = reference.is_hard_period(truth, found.candidate, found.reference)
    if is_hard and not incumbent.verdict.refused:
        return [_excused(each, found.name) for each in findings]
    return findings


def _excused(found: Finding, incumbent: str) -> Finding:
    """A refusal for a hard period would only keep an older model that is no better."""
    if found.status != "refused" or found.check not in ("mean", "skill"):
        return found
    message = (
        f"The held-out rows cannot confirm its {found.check}, and {incumbent} predicts them much "
        "the same. They may be an unusual period."
    )
    return Finding(found.check, "unverified", message, found.value, found.limit)
