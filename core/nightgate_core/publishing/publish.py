"""Gates a staged export, writes its manifest, and publishes it or sets it aside."""

import itertools
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from nightgate_core.data.rows import row_count, take
from nightgate_core.data.spelling import unusual_spellings
from nightgate_core.gate.labelled import MIN_ROWS_FOR_SKILL
from nightgate_core.publishing.assessment import Assessment, Evidence, Reference, assess
from nightgate_core.runtime import probes
from nightgate_core.statistics.distribution import describe
from nightgate_core.statistics.sketch import series, summarise
from nightgate_core.versions.current import CurrentVersions, LocalVersion
from nightgate_core.versions.manifest import (
    MANIFEST_FILE,
    WARMUP_FILE,
    Manifest,
    checksums_of,
    content_digest,
    write_manifest,
)
from nightgate_core.versions.store import Attempt
from nightgate_core.versions.verdict import Verdict

_MAX_MATCHES = 30  # A server that is further behind than this judges by agreement instead.
_MAX_SEARCHED_VERSIONS = 400


class Outcome(Struct, frozen=True):
    published: bool
    version: int
    path: str
    verdict: Verdict
    metrics: dict[str, float | None]
    notes: tuple[str, ...]


def publish(
    attempt: Attempt, evidence: Evidence, *, native: bool, training: Mapping[str, Any]
) -> Outcome:
    """Judges the SavedModel at `attempt.export`. `training` is stored in the manifest as it is."""
    export = attempt.export
    (export / MANIFEST_FILE).unlink(missing_ok=True)  # An earlier one describes another night.
    store = attempt.store
    current = CurrentVersions(store)
    incumbent = current.incumbent()
    references = _references(current, incumbent)
    result = assess(export, evidence, references, store.limits())

    signature = result.adapter.signature
    rows = probes.draw_rows(evidence.columns, evidence.distributions)
    (export / WARMUP_FILE).parent.mkdir(exist_ok=True)
    if not (export / WARMUP_FILE).exists():
        (export / WARMUP_FILE).write_bytes(probes.warmup_file(signature, rows))
    names = evidence.schema.output_columns
    distinct_outputs = series(take(result.outputs, evidence.distinct), names)
    manifest = Manifest(
        created=time.time(),
        native=native,
        checksums=checksums_of(export),
        schema=evidence.schema,
        table=evidence.table,
        training=dict(training),
        metrics={k: v if math.isfinite(v) else None for k, v in result.metrics.items()},
        verdict=result.verdict,
        outputs=summarise(result.outputs, names),
        input_distributions=evidence.distributions,
        output_distributions={k: describe(v) for k, v in distinct_outputs.items()},
        probes=probes.record_probes(signature, rows),
        spellings={
            name: unusual
            for name, vocabulary in evidence.vocabularies.items()
            if (unusual := unusual_spellings(vocabulary))
        },
        matches=_matches(result, incumbent, references),
        best=_best(result),
    )
    write_manifest(export, manifest)
    published = not manifest.verdict.refused
    path = store.commit(attempt) if published else store.set_aside(attempt)
    return Outcome(
        published,
        attempt.number,
        str(path),
        manifest.verdict,
        manifest.metrics,
        tuple(result.notes),
    )


def _references(current: CurrentVersions, incumbent: LocalVersion | None) -> list[Reference]:
    """The incumbent, and the best version before it, so that small losses cannot add up."""
    if incumbent is None:
        return []
    references = [Reference(f"version {incumbent.number}", incumbent.path)]
    if incumbent.manifest and (best := incumbent.manifest.best):
        for stored in itertools.islice(current.sound_versions(), _MAX_SEARCHED_VERSIONS):
            if stored.digest == best:
                path = current.store.locate(stored.number)
                return [*references, Reference(f"version {stored.number}", path)]
    return references


def _matches(
    result: Assessment, incumbent: LocalVersion | None, references: list[Reference]
) -> tuple[str, ...]:
    if (
        not incumbent
        or references[0] not in result.reference_losses
        or result.verdict.status != "passed"
    ):
        return ()
    if (row_count(result.outputs) or 0) < MIN_ROWS_FOR_SKILL:  # So few labels prove no match.
        return ()
    earlier = incumbent.manifest.matches if incumbent.manifest else ()
    return (incumbent.digest, *earlier)[:_MAX_MATCHES]


def _best(result: Assessment) -> str | None:
    better: dict[Path, float] = {
        reference.path: loss
        for reference, loss in result.reference_losses.items()
        if loss < result.loss
    }
    # Promoting a refused export accepts its loss, so later nights start afresh from it.
    if not better or result.verdict.refused:
        return None
    return content_digest(min(better, key=better.__getitem__))
