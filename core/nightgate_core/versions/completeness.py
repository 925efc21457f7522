"""Tells a whole version from one that is still being copied, or was damaged."""

from pathlib import Path

from nightgate_core.data.schema import GRAPH_FILE
from nightgate_core.errors import Code, StatusError
from nightgate_core.files import checksum
from nightgate_core.versions.deadlines import note_progress
from nightgate_core.versions.manifest import Manifest, read_manifest


class Incomplete(StatusError):
    """Files are missing or short, as they are while a copy is under way."""


def verify(version: Path) -> Manifest | None:
    """Returns the manifest, if there is one, or raises a `StatusError` that names the fault."""
    manifest = verify_presence(version)
    for name, expected in manifest.checksums.items() if manifest else ():
        if checksum(version / name, note_progress) != expected:
            raise StatusError(Code.DATA_LOSS, f"{name} does not match its manifest's checksum.")
    return manifest


def verify_presence(version: Path) -> Manifest | None:
    """The quick part of `verify`, which does not read the weights."""
    manifest = read_manifest(version)
    if manifest is None:
        _verify_layout(version)
        return None
    for name, expected in manifest.checksums.items():
        path = version / name
        if not path.is_file():
            raise Incomplete(Code.NOT_FOUND, f"{name} is missing.")
        if (size := path.stat().st_size) < expected.bytes:
            raise Incomplete(Code.DATA_LOSS, f"{name} has {size} of its {expected.bytes} bytes.")
    return manifest


def _verify_layout(version: Path) -> None:
    graph_file = version / GRAPH_FILE
    if not graph_file.is_file():
        if not (version / f"{GRAPH_FILE}txt").is_file():
            raise Incomplete(Code.NOT_FOUND, f"{GRAPH_FILE} is missing.")
    # TensorFlow loads a graph without its weights if the index is absent, and fails each call.
    # With the index there, its own checksums catch short or damaged weights.
    elif not (version / "variables/variables.index").is_file() and _has_variables(graph_file):
        raise Incomplete(Code.NOT_FOUND, "variables/variables.index is missing.")


def _has_variables(graph_file: Path) -> bool:
    from nightgate_core.data.saved_model import read_graph  # Slow to import, and seldom needed.

    return any(
        node.op in ("VarHandleOp", "Variable", "VariableV2")
        for meta_graph in read_graph(graph_file.read_bytes()).meta_graphs
        if meta_graph.saver_def
        for node in meta_graph.graph_def.node
    )
