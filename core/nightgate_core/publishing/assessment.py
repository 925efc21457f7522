"""The gate before publishing: reloads an export, and runs every check that the evidence allows.

There are three kinds of check. The candidate is judged by itself on held-out rows. It is compared
with each reference on the same rows. And its table is compared with the incumbent's.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nightgate_core.data.rows import take
from nightgate_core.data.tensors import Array, Tensors, is_float
from nightgate_core.errors import InputError, NightgateError
from nightgate_core.gate import data, labelled, periods, replay, stretches
from nightgate_core.gate.bounds import judge_bounds, misspelt_bounds
from nightgate_core.gate.late_labels import judge_late_labels
from nightgate_core.gate.meaning import judge_meaning
from nightgate_core.gate.pairs import Pairs, ReplayContext
from nightgate_core.gate.reference import recorded_correlation
from nightgate_core.gate.roles import are_probabilities
from nightgate_core.gate.scores import all_metrics
from nightgate_core.publishing.comparison import (
    Comparison,
    compare,
    judge_parts,
    judge_table_by_incumbent,
)
from nightgate_core.publishing.evidence import Evidence
from nightgate_core.runtime.adapter import ModelAdapter, open_adapter
from nightgate_core.runtime.scoring import main_output
from nightgate_core.statistics.sketch import summarise
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest, read_manifest
from nightgate_core.versions.verdict import Finding, Verdict

_SERVED_ROWS = 2000  # Enough to show that two ways through one model differ.
_ROUNDING = 1e-4  # How far float32 arithmetic may take a probability past 0 or 1.


@dataclass(frozen=True)
class Reference:
    """A version to compare the candidate with: the incumbent, or the best version before it."""

    name: str  # As a sentence would have it, such as "version 7".
    path: Path


@dataclass
class Assessment:
    """Everything that the gate found out about one candidate."""

    adapter: ModelAdapter
    outputs: Tensors
    limits: Limits
    findings: list[Finding] = field(default_factory=list)
    predictions: Array | None = None  # For the held-out labels, if the outputs can be read so.
    held_out_metrics: dict[str, float] = field(default_factory=dict)
    backtest_metrics: dict[str, float] = field(default_factory=dict)
    comparisons: dict[Reference, Comparison] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def metrics(self) -> dict[str, float]:
        """The figures to report, which are those nearest to what new rows will show."""
        return self.backtest_metrics or self.held_out_metrics

    @property
    def verdict(self) -> Verdict:
        rows = len(next(iter(self.outputs.values())))
        return Verdict.of(self.findings, if_passed=f"Passed on {rows:,} held-out rows.")


def assess(
    export: Path, evidence: Evidence, references: Sequence[Reference], limits: Limits
) -> Assessment:
    """The first of `references` is the incumbent."""
    adapter = open_adapter(export)
    result = Assessment(adapter, adapter.outputs(evidence.columns), limits)
    floats = [a.reshape(len(a), -1) for a in result.outputs.values() if is_float(a.dtype)]
    if floats:
        result.findings.append(labelled.judge_finite(np.hstack(floats, dtype=np.float64)))
        if result.verdict.refused:
            return result
    incumbent = _incumbent_manifest(references)
    if evidence.truth:
        _assess_with_labels(result, evidence, evidence.truth, incumbent)
    else:
        result.findings.extend(_judge_without_labels(result.outputs))
    summaries = summarise(result.outputs, evidence.schema.output_columns)
    result.findings.extend(judge_bounds(summaries, limits.bounds))
    result.findings.extend(misspelt_bounds(list(summaries), limits.bounds))
    result.findings.extend(_judge_table(evidence, incumbent, limits))
    for reference in references:
        try:
            _compare(result, evidence, reference, is_incumbent=reference is references[0])
        except NightgateError as error:
            message = f"Not compared with {reference.name}: {error}"
            if reference is references[0]:  # A comparison that could not be made is not a pass.
                result.findings.append(Finding("incumbent", "unverified", message))
            else:
                result.notes.append(message)
    if not references and evidence.truth and result.predictions is not None:
        correlation = float(evidence.truth.agreement(result.predictions).mean())
        result.findings.extend(_judge_meaning(evidence, adapter, correlation))
    return result


def _incumbent_manifest(references: Sequence[Reference]) -> Manifest | None:
    with contextlib.suppress(NightgateError):  # The comparison reports it.
        return read_manifest(references[0].path) if references else None
    return None


def _assess_with_labels(
    result: Assessment, evidence: Evidence, truth: labelled.Labelled, incumbent: Manifest | None
) -> None:
    predictions = result.adapter.predictions(result.outputs, evidence.schema, result.limits)
    low, high = predictions.min(), predictions.max()
    if evidence.schema.classes and not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
        message = (
            f"Its outputs run from {low:.3g} to {high:.3g}, so they are not probabilities. "
            "If they are logits, give the output that role in gate.toml."
        )
        result.findings.append(Finding("probabilities", "refused", message))
        return
    if evidence.trained_predictions is not None:
        result.findings.append(
            labelled.judge_reproduction(predictions, evidence.trained_predictions)
        )
        result.findings.extend(_judge_served(result.adapter, evidence, predictions))
    result.findings.extend(labelled.judge_labelled(truth, predictions, result.limits))
    result.findings.extend(stretches.judge_stretches(truth, predictions, incumbent))
    if evidence.is_learned:
        message = "No rows could be held out, so it was judged on rows that it learned."
        result.findings.append(Finding("labels", "unverified", message))
    result.predictions = predictions
    result.held_out_metrics = all_metrics(truth, predictions, evidence.threshold)
    _assess_backtest(result, evidence)


def _assess_backtest(result: Assessment, evidence: Evidence) -> None:
    if not (backtest := evidence.backtest) or backtest.predictions is None:
        return
    truth = labelled.Labelled.of(
        evidence.schema,
        evidence.table,
        backtest.labels,
        backtest.weights,
        in_time_order=backtest.in_time_order,
    )
    if truth.minority_rows >= labelled.MIN_ROWS_OF_OTHER_CLASSES:
        predictions = backtest.predictions.astype(np.float64)
        result.findings.append(labelled.judge_backtest(truth, predictions, backtest.description))
        result.backtest_metrics = all_metrics(truth, predictions, evidence.threshold)


def _judge_served(
    adapter: ModelAdapter, evidence: Evidence, predictions: Array
) -> Iterator[Finding]:
    """The server may take a quicker way through the model, which must agree with this one."""
    rows = slice(_SERVED_ROWS)
    outputs = adapter.served_outputs(take(evidence.columns, rows))
    found = labelled.judge_reproduction(main_output(outputs), predictions[rows])
    if found.status == "refused":
        yield found


def _judge_without_labels(outputs: Tensors) -> Iterator[Finding]:
    with contextlib.suppress(InputError):
        table = main_output(outputs)
        # With no label to give a scale, outputs must vary by some millionths of their own size.
        sizes = np.maximum(np.abs(table).mean(axis=0), 1e-30) / 1000
        yield labelled.judge_spread(table, None if are_probabilities(table) else sizes)
    yield Finding("labels", "unverified", "Without labels, only gross faults can be seen.")


def _judge_table(
    evidence: Evidence, incumbent: Manifest | None, limits: Limits
) -> Iterator[Finding]:
    """The checks on the table that need no model."""
    schema, partial, sources = evidence.schema, evidence.partial_columns, evidence.sources
    if evidence.periods:
        yield judge_late_labels(evidence.periods, schema, incumbent)
        yield from periods.judge_periods(evidence.periods, schema, limits, partial)
    if incumbent:
        yield from data.judge_data(
            schema,
            evidence.facts,
            evidence.distributions,
            incumbent,
            limits,
            has_time_column=evidence.in_time_order or bool(sources and sources.time_column),
            partial_columns=partial,
        )


def _judge_meaning(evidence: Evidence, model: ModelAdapter, correlation: float) -> list[Finding]:
    """`model` is the incumbent, or on a first night the candidate."""
    if not evidence.periods:
        return []
    outputs = model.outputs(model.with_missing(evidence.periods.columns))
    predictions = model.predictions(outputs, evidence.schema)
    return list(judge_meaning(evidence.periods, evidence.schema, predictions, correlation))


def _judge_form(result: Assessment, gave_logits: bool, incumbent: Reference) -> Iterator[Finding]:
    if result.adapter.gives_logits(result.outputs, result.limits) != gave_logits:
        now, before = ("probabilities", "logits") if gave_logits else ("logits", "probabilities")
        message = (
            f"It gives {now}, and {incumbent.name} gives {before}, so callers would misread it. "
            "Export it in the same way, or update the callers and promote it."
        )
        yield Finding("probabilities", "refused", message)


def _compare(
    result: Assessment, evidence: Evidence, reference: Reference, *, is_incumbent: bool
) -> None:
    other = open_adapter(reference.path)
    # A column that tonight's table dropped is, to one of our models, a missing value.
    outputs = other.outputs(other.with_missing(evidence.columns_for(other.manifest)))
    if not evidence.truth:
        pairs = Pairs(take(result.outputs, evidence.distinct), take(outputs, evidence.distinct))
        context = ReplayContext(reference.name, result.limits)
        result.findings.extend(replay.judge_replay([pairs], context).findings)
        return
    if result.predictions is None:
        raise NightgateError("the candidate's predictions are unusable.")
    theirs = other.predictions(outputs, evidence.schema, result.limits)
    if is_incumbent and evidence.schema.classes:
        result.findings.extend(
            _judge_form(result, other.gives_logits(outputs, result.limits), reference)
        )
    found = compare(evidence, result.predictions, theirs, reference.name, other, result.limits)
    result.comparisons[reference] = found
    # An earlier version that cannot be compared fairly leaves no doubt, as the incumbent does.
    if is_incumbent or found.is_fair:
        result.findings.append(found.finding)
    if is_incumbent:
        result.findings.extend(judge_parts(evidence, found, other.manifest, result.limits))
    if is_incumbent and (manifest := other.manifest):
        result.findings = judge_table_by_incumbent(evidence, found, manifest, result.findings)
        result.findings.extend(_judge_meaning(evidence, other, recorded_correlation(manifest)))
