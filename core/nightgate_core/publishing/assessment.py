"""The gate before publishing: reloads an export and judges it on held-out rows."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from nightgate_core.data.rows import distinct_rows, take
from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors, is_float
from nightgate_core.errors import InputError, NightgateError
from nightgate_core.gate import data, labelled, replay, stretches
from nightgate_core.gate.agreement import are_probabilities
from nightgate_core.gate.bounds import judge_bounds, misspelt_bounds
from nightgate_core.runtime.adapter import ModelAdapter, open_adapter
from nightgate_core.runtime.scoring import main_output
from nightgate_core.statistics.distribution import describe
from nightgate_core.statistics.sketch import summarise
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest, TableFacts, read_manifest
from nightgate_core.versions.verdict import Finding, Verdict

_SERVED_ROWS = 2000
_MIN_ANSWERED_SHARE = 0.8


@dataclass(frozen=True)
class Evidence:
    """Rows that the candidate was not trained on, with their raw values."""

    schema: Schema
    table: TableFacts
    columns: Tensors
    labels: Array | None = None  # A class index for each row, or numbers as [rows, labels].
    weights: Array | None = None
    trained_predictions: Array | None = None  # What the trainer's own copy gave for these rows.
    in_time_order: bool = False
    vocabularies: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By column.

    @cached_property
    def truth(self) -> labelled.Labelled | None:
        if self.labels is None:
            return None
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        return labelled.Labelled(
            self.schema, self.table, self.labels, weights / weights.mean(), self.in_time_order
        )

    @cached_property
    def distinct(self) -> Array:
        return distinct_rows(self.columns)

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """Over distinct rows, because that is how the server counts live ones."""
        return {name: describe(cells) for name, cells in take(self.columns, self.distinct).items()}


@dataclass(frozen=True)
class Reference:
    name: str  # As a sentence would have it: "version 7".
    path: Path


@dataclass
class Assessment:
    adapter: ModelAdapter
    outputs: Tensors
    limits: Limits
    findings: list[Finding] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    loss: float = math.nan
    reference_losses: dict[Reference, float] = field(
        default_factory=dict
    )  # Those that could be compared.
    notes: list[str] = field(default_factory=list)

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
    if evidence.truth:
        _assess_with_labels(result, evidence, evidence.truth, _first_manifest(references))
    else:
        result.findings.extend(_judge_without_labels(result.outputs))
    summaries = summarise(result.outputs, evidence.schema.output_columns)
    result.findings.extend(judge_bounds(summaries, limits.bounds))
    result.findings.extend(misspelt_bounds(list(summaries), limits.bounds))
    for reference in references:
        try:
            _compare(result, evidence, reference, is_incumbent=reference is references[0])
        except NightgateError as error:
            result.notes.append(f"Not compared with {reference.name}: {error}")
    return result


def _first_manifest(references: Sequence[Reference]) -> Manifest | None:
    with contextlib.suppress(NightgateError):  # The comparison reports it.
        return read_manifest(references[0].path) if references else None
    return None


def _assess_with_labels(
    result: Assessment, evidence: Evidence, truth: labelled.Labelled, earlier: Manifest | None
) -> None:
    predictions = result.adapter.predictions(result.outputs, evidence.schema)
    if evidence.schema.classes and not -1e-4 <= predictions.min() <= predictions.max() <= 1 + 1e-4:
        message = (
            f"Its outputs run from {predictions.min():.3g} to {predictions.max():.3g}, so they are "
            "not probabilities. Export the model with its sigmoid or softmax."
        )
        result.findings.append(Finding("probabilities", "refused", message))
        return
    if evidence.trained_predictions is not None:
        result.findings.append(
            labelled.judge_reproduction(predictions, evidence.trained_predictions)
        )
        result.findings.extend(_judge_served(result.adapter, evidence, predictions))
    result.findings.extend(labelled.judge_labelled(truth, predictions, result.limits))
    result.findings.append(stretches.judge_stretches(truth, predictions, earlier))
    result.metrics = labelled.metrics(truth, predictions)
    result.loss = float(truth.losses(predictions).mean())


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
        sizes = np.maximum(np.abs(table).mean(axis=0), 1e-30) / 1000
        yield labelled.judge_spread(table, None if are_probabilities(table) else sizes)
    yield Finding("labels", "unverified", "Without labels, only gross faults can be seen.")


def _compare(
    result: Assessment, evidence: Evidence, reference: Reference, *, is_incumbent: bool
) -> None:
    other = open_adapter(reference.path)
    earlier = other.manifest if is_incumbent else None
    if earlier:
        result.findings.extend(
            data.judge_data(
                evidence.schema,
                evidence.table,
                evidence.distributions,
                earlier,
                result.limits,
                in_time_order=evidence.in_time_order,
            )
        )
    # A column that tonight's table dropped is, to one of our models, a missing value.
    outputs = other.outputs(other.with_missing(evidence.columns))
    if not (truth := evidence.truth):
        pairs = replay.Pairs(
            take(result.outputs, evidence.distinct), take(outputs, evidence.distinct)
        )
        result.findings.extend(
            replay.judge_replay(pairs, replay.ReplayContext(reference.name, result.limits)).findings
        )
        return
    theirs = other.predictions(outputs, evidence.schema)
    is_answered = np.isfinite(theirs).all(axis=1, keepdims=True)
    if is_answered.mean() < _MIN_ANSWERED_SHARE or math.isnan(result.loss):
        raise NightgateError("one of the two gives unusable predictions.")
    ours = result.adapter.predictions(result.outputs, evidence.schema)
    theirs = np.where(is_answered, theirs, ours)  # A few gaps must not call the comparison off.
    result.findings.append(
        labelled.judge_against(truth, ours, theirs, reference.name, result.limits)
    )
    result.reference_losses[reference] = float(truth.losses(theirs).mean())
    if earlier and (correlation := earlier.metrics.get("correlation")):
        result.findings.append(data.judge_labels_by_incumbent(truth, theirs, correlation))
    if earlier and not earlier.verdict.refused and labelled.is_hard_period(truth, ours, theirs):
        result.findings = [_excused(found, reference) for found in result.findings]


def _excused(found: Finding, incumbent: Reference) -> Finding:
    """To refuse it would only keep an older model that is no better."""
    if found.status != "refused" or found.check not in ("mean", "skill"):
        return found
    message = (
        f"The latest rows cannot confirm its {found.check}, and {incumbent.name} predicts them "
        "much the same. They may be an unusual period."
    )
    return Finding(found.check, "unverified", message, found.value, found.limit)
