"""Makes one night of the track record: what the gate measured, and how earlier versions aged."""

import contextlib
import time

import numpy as np

from nightgate_core.errors import NightgateError
from nightgate_core.gate import scores
from nightgate_core.gate.slices import shown_scores
from nightgate_core.publishing.assessment import Assessment
from nightgate_core.publishing.comparison import Comparison
from nightgate_core.publishing.evidence import Evidence, LaterRows
from nightgate_core.runtime.adapter import open_adapter
from nightgate_core.versions.quality import LaterScore, Night


def night_of(
    version: int,
    result: Assessment,
    evidence: Evidence,
    incumbent: int | None,
    comparison: Comparison | None,
) -> Night:
    truth, predictions, difference = evidence.truth, result.predictions, None
    held_out, slices = None, {}
    if truth and predictions is not None and not evidence.is_learned:
        held_out = scores.score(truth, predictions, evidence.threshold)
        slices = {
            column: shown_scores(truth, predictions, column, cells, evidence.threshold)
            for column, cells in evidence.slices.items()
        }
        if comparison and comparison.is_fair:
            difference = scores.difference(truth, comparison.candidate, comparison.reference)
    later = []
    for rows in evidence.later:
        with contextlib.suppress(NightgateError):  # It is gone, or takes other inputs.
            later.append(_later_score(rows, evidence))
    return Night(
        time=time.time(),
        version=version,
        published=not result.verdict.refused,
        expected=scores.storable(result.metrics).get(held_out.metric) if held_out else None,
        held_out=held_out,
        slices=slices,
        incumbent=incumbent,
        difference=difference,
        later=tuple(later),
    )


def _later_score(rows: LaterRows, evidence: Evidence) -> LaterScore:
    model = open_adapter(rows.version.path)
    predictions = model.predictions(
        model.outputs(model.with_missing(rows.columns)), evidence.schema
    )
    if not np.isfinite(predictions).all():
        raise NightgateError("It gives no number for some rows.")
    found = scores.score(rows.truth, predictions, evidence.threshold)
    expected = model.manifest.metrics.get(found.metric) if model.manifest else None
    return LaterScore(version=rows.version.number, score=found, expected=expected)
