"""Gates a staged export, writes its manifest, and publishes it or sets it aside."""

import itertools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from nightgate_core.data.rows import take
from nightgate_core.errors import NightgateError
from nightgate_core.gate.scores import storable
from nightgate_core.publishing.assessment import Assessment, Reference, assess
from nightgate_core.publishing.comparison import Comparison
from nightgate_core.publishing.evidence import Evidence
from nightgate_core.publishing.importance import column_importance
from nightgate_core.publishing.track_record import night_of
from nightgate_core.runtime import probes
from nightgate_core.statistics.distribution import describe
from nightgate_core.statistics.sketch import series, summarise
from nightgate_core.statistics.variation import variations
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
    """What became of one export. `path` is where it now is, whether published or set aside."""

    published: bool
    version: int
    path: str
    verdict: Verdict
    metrics: dict[str, float | None]
    notes: tuple[str, ...]
    backtest: str | None = None  # If `metrics` come from a backtest, this says on which rows.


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
    comparison = result.comparisons.get(references[0]) if references else None

    signature = result.adapter.signature
    rows = probes.draw_rows(evidence.columns, evidence.distributions)
    (export / WARMUP_FILE).parent.mkdir(exist_ok=True)
    if not (export / WARMUP_FILE).exists():
        (export / WARMUP_FILE).write_bytes(probes.warmup_file(signature, rows))
    names = evidence.schema.output_columns
    distinct_outputs = series(take(result.outputs, evidence.distinct), names)
    runs = evidence.runs or evidence.columns
    run_outputs = result.adapter.served_outputs(runs) if evidence.runs else result.outputs
    watched = {c.name: runs[c.name] for c in evidence.schema.columns if c.kind != "date"}
    manifest = Manifest(
        created=time.time(),
        native=native,
        checksums=checksums_of(export),
        schema=evidence.schema,
        table=evidence.facts,
        training=dict(training),
        metrics=storable(result.metrics),
        verdict=result.verdict,
        outputs=summarise(result.outputs, names),
        input_distributions=evidence.distributions,
        output_distributions={k: describe(v) for k, v in distinct_outputs.items()},
        input_variations=variations(watched, evidence.table.rows) if native else {},
        output_variations=variations(series(run_outputs, names), evidence.table.rows),
        probes=probes.record_probes(signature, rows),
        spellings=evidence.spellings,
        matches=_matches(result, evidence, incumbent, comparison),
        best=_best(result),
        split=evidence.split,
        sources=evidence.sources,
        importance=column_importance(result.adapter, evidence.schema, evidence.columns),
        held_out_metrics=storable(result.held_out_metrics if result.backtest_metrics else {}),
    )
    write_manifest(export, manifest)
    published = not manifest.verdict.refused
    path = store.commit(attempt) if published else store.set_aside(attempt)
    try:
        rival = incumbent.number if incumbent else None
        store.record_night(night_of(attempt.number, result, evidence, rival, comparison))
    except NightgateError as error:  # The outcome stands without it.
        result.notes.append(f"This night is not in the track record. {error}")
    return Outcome(
        published,
        attempt.number,
        str(path),
        manifest.verdict,
        manifest.metrics,
        tuple(result.notes),
        evidence.backtest.description if evidence.backtest and result.backtest_metrics else None,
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
    result: Assessment,
    evidence: Evidence,
    incumbent: LocalVersion | None,
    found: Comparison | None,
) -> tuple[str, ...]:
    """The versions that fair labels show the candidate to match or beat. Servers rely on this."""
    if not (incumbent and found and found.is_fair and result.verdict.status == "passed"):
        return ()
    if not evidence.truth or evidence.truth.is_small:  # So few labels prove no match.
        return ()
    earlier = incumbent.manifest.matches if incumbent.manifest else ()
    return (incumbent.digest, *earlier)[:_MAX_MATCHES]


def _best(result: Assessment) -> str | None:
    """The reference that did best, if any beat the candidate in a fair comparison."""
    better: dict[Path, float] = {
        reference.path: found.reference_loss
        for reference, found in result.comparisons.items()
        if found.is_fair and found.reference_loss < found.loss
    }
    # Promoting a refused export accepts its loss, so later nights start afresh from it.
    if not better or result.verdict.refused:
        return None
    return content_digest(min(better, key=better.__getitem__))
