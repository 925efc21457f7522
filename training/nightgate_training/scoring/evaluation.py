"""Scores a labelled table for `nightgate evaluate`: overall, by segment and beside a rival."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import asdict

from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError
from nightgate_core.gate import scores
from nightgate_core.gate.slices import segments_of
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.versions.quality import Difference, Metrics, Score, Threshold, Tracking
from nightgate_training.scoring.labelled_table import LabelColumns, slice_cells
from nightgate_training.scoring.model_inputs import ModelInputs
from nightgate_training.tables.table import Table


@dataclass(frozen=True)
class Question:
    """What the user asked for. What is left empty is as the version was trained."""

    labels: Sequence[str] = ()
    by: Sequence[str] = ()
    threshold: float | None = None
    positive: str | None = None


class Against(Struct, frozen=True):
    """The other version on the same rows. In `difference` it is the incumbent."""

    metrics: Metrics
    difference: Difference


class Segment(Score, frozen=True, kw_only=True):
    """The figures for some of the rows, or for all."""

    against: Against | None


class Evaluation(Segment, frozen=True, kw_only=True):
    """The result of `nightgate evaluate`."""

    threshold: Threshold | None
    calibration: list[scores.CalibrationBin]
    slices: dict[str, dict[str, Segment]]
    notes: list[str]


def evaluate(
    model: ModelAdapter, other: ModelAdapter | None, table: Table, question: Question
) -> Evaluation:
    if not (manifest := model.manifest):
        raise InputError(
            f"{model.path} was not published by nightgate, so its label is not known. "
            "Use `nightgate check` with --data and --label."
        )
    schema, tracking = manifest.schema, Tracking.of(manifest)
    labels = LabelColumns(table, manifest, question.labels)
    threshold = _threshold(schema, question, tracking.threshold)
    by = list(map(table.require, question.by or filter(table.find, tracking.slices)))
    beside = {name: Column(name, "category") for name in by} | {c.name: c for c in labels.columns}
    inputs = ModelInputs(model, table, (), {})
    ours, frame = _predictions(model, inputs, schema, list(beside.values()))
    notes = inputs.notes
    truth, usable = labels.read(frame, notes)
    ours, theirs = ours[usable], None
    if other:
        inputs = ModelInputs(other, table, (), {})
        theirs, _ = _predictions(other, inputs, schema, list(beside.values()))
        if len(theirs) != len(frame):
            raise InputError("The two versions cannot read the same rows. Mend the bad ones first.")
        theirs = theirs[usable]

    def segment(rows: Array) -> Segment:
        part, against = truth.only(rows), None
        if theirs is not None:
            metrics = scores.score(part, theirs[rows], threshold).metrics
            against = Against(metrics, scores.difference(part, ours[rows], theirs[rows]))
        return Segment(**asdict(scores.score(part, ours[rows], threshold)), against=against)

    slices = {name: segments_of(slice_cells(frame[name], schema)[usable]) for name in by}
    return Evaluation(
        **asdict(segment(np.arange(len(ours)))),
        threshold=threshold,
        calibration=scores.calibration(truth, ours, threshold),
        slices={
            name: {value: segment(rows) for value, rows in segments.items()}
            for name, segments in slices.items()
        },
        notes=notes,
    )


def _threshold(schema: Schema, question: Question, trained: Threshold | None) -> Threshold | None:
    probability, positive = question.threshold, question.positive
    if trained:
        probability = trained.probability if probability is None else probability
        positive = positive or trained.positive
    if probability is None and positive:
        raise InputError("--positive needs --threshold.")
    return None if probability is None else scores.choose_threshold(schema, probability, positive)


def _predictions(
    model: ModelAdapter, inputs: ModelInputs, schema: Schema, beside: Sequence[Column]
) -> tuple[Array, pl.DataFrame]:
    """Only the predictions and the columns `beside` them are kept, so every row can be scored."""
    parts, kept = [], []
    for frame, others in inputs.batches(beside):
        parts.append(model.predictions(model.served_outputs(inputs.tensors(frame)), schema))
        kept.append(others)
    if not parts:
        raise InputError(f"{inputs.table.files[0]} has no rows.")
    predictions = np.concatenate(parts)
    if broken := int((~np.isfinite(predictions)).any(axis=1).sum()):
        raise InputError(f"{model.path} gives NaN or infinity for {broken:,} of the rows.")
    return predictions, pl.concat(kept)
