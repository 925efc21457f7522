"""Tells a whole version from one that is still being copied, or was damaged."""

from collections.abc import Callable
from pathlib import Path

from nightgate_core.data.schema import GRAPH_FILE
from nightgate_core.errors import Code, StatusError
from nightgate_core.files import checksum
from nightgate_core.versions.deadlines import note_progress
from nightgate_core.versions.manifest import Manifest, read_manifest

INDEX_FILE = "variables/variables.index"

SizeOf = Callable[[str], int | None]
Read = Callable[[str], bytes]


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

    def size_of(name: str) -> int | None:
        return path.stat().st_size if (path := version / name).is_file() else None

    return require_presence(
        size_of, lambda name: (version / name).read_bytes(), read_manifest(version)
    )


def require_presence(size_of: SizeOf, read: Read, manifest: Manifest | None) -> Manifest | None:
    """As `verify_presence`, wherever the files are. `size_of` gives None for a missing one."""
    if manifest is None:
        _verify_layout(size_of, read)
        return None
    for name, expected in manifest.checksums.items():
        if (size := size_of(name)) is None:
            raise Incomplete(Code.NOT_FOUND, f"{name} is missing.")
        if size < expected.bytes:
            raise Incomplete(Code.DATA_LOSS, f"{name} has {size} of its {expected.bytes} bytes.")
    return manifest


def _verify_layout(size_of: SizeOf, read: Read) -> None:
    if size_of(GRAPH_FILE) is None:
        if size_of(f"{GRAPH_FILE}txt") is None:
            raise Incomplete(Code.NOT_FOUND, f"{GRAPH_FILE} is missing.")
    # TensorFlow loads a graph without its weights if the index is absent, and fails each call.
    # With the index there, its own checksums catch short or damaged weights.
    elif size_of(INDEX_FILE) is None and _has_variables(read(GRAPH_FILE)):
        raise Incomplete(Code.NOT_FOUND, f"{INDEX_FILE} is missing.")


def _has_variables(graph: bytes) -> bool:
    from nightgate_core.data.saved_model import read_graph  # Slow to import, and seldom needed.

    return any(
        node.op in ("VarHandleOp", "Variable", "VariableV2")
        for meta_graph in read_graph(graph).meta_graphs
        if meta_graph.saver_def
        for node in meta_graph.graph_def.node
    )
