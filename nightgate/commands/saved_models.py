"""Finds and opens the SavedModel that a command was given."""

import argparse
from pathlib import Path

from nightgate.commands.outcome import print_notes
from nightgate.commands.table_flags import read_options
from nightgate_core.buckets import mirror
from nightgate_core.buckets.paths import Location
from nightgate_core.data.schema import GRAPH_FILE
from nightgate_core.errors import Code, InputError, StatusError
from nightgate_core.publishing.evidence import Evidence
from nightgate_core.runtime.adapter import ModelAdapter, open_adapter
from nightgate_core.runtime.probes import judge_probes
from nightgate_core.versions.bucket_versions import files_of
from nightgate_core.versions.completeness import verify
from nightgate_core.versions.current import CurrentVersions
from nightgate_core.versions.locations import holds_any, open_store
from nightgate_core.versions.verdict import Finding, Verdict
from nightgate_training.scoring.held_out import Labelling, read_evidence
from nightgate_training.scoring.model_inputs import ModelInputs
from nightgate_training.tables import open_table

_PARTS = (GRAPH_FILE, f"{GRAPH_FILE}txt", "variables")


def find_model(path: Location) -> Path:
    """A SavedModel itself, or the version that a server would pick from a model's directory.

    One that is in a bucket is downloaded.
    """
    store = open_store(path)
    if not store.deadline.run("is_dir", path.is_dir):
        advice = "Pass its directory." if path.name == GRAPH_FILE else "A SavedModel is one."
        raise InputError(f"{path} is not a directory. {advice}")
    if holds_any(path, _PARTS):
        return path if isinstance(path, Path) else mirror.copy_folder(path, files_of(path))
    if incumbent := CurrentVersions(store).incumbent():
        return incumbent.path
    if store.scan().versions or store.refused_exports():
        raise InputError(f"{path} has no sound version. `nightgate status` says why.")
    raise InputError(f"{path} holds neither {GRAPH_FILE} nor numbered versions.")


def open_model(path: Path) -> ModelAdapter:
    try:
        verify(path)
        return open_adapter(path)
    except StatusError as error:
        raise StatusError(error.code, f"{path} does not load: {error}") from error


def open_candidate(path: Path) -> ModelAdapter | Verdict:
    """A refusal, if no server would accept its files."""
    try:
        adapter = open_model(path)
        found = (
            judge_probes(adapter.signature, adapter.manifest.probes) if adapter.manifest else None
        )
    except StatusError as error:
        if error.code == Code.PERMISSION_DENIED:  # It says nothing about the model.
            raise
        found = Finding("load", "refused", mirror.with_urls(str(error)))
    return Verdict.of([found], if_passed="") if found and found.status == "refused" else adapter


def held_out_evidence(adapter: ModelAdapter, arguments: argparse.Namespace) -> Evidence:
    table = open_table(arguments.data, read_options(arguments))
    inputs = ModelInputs(
        adapter, table, [*arguments.ignore, *arguments.label], dict(arguments.type)
    )
    labelling = Labelling(arguments.label, arguments.task, arguments.classes)
    evidence, notes = read_evidence(adapter, inputs, labelling)
    print_notes(notes)
    return evidence
