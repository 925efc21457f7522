"""Serves a folder that is one SavedModel, which is how KServe, SageMaker and Vertex AI deliver one.

Everything else in the server works on numbered versions. So the model becomes version 1 of a
private stand-in directory, which also takes the server's records.
"""

import atexit
import os
from pathlib import Path

from nightgate_core.buckets import mirror
from nightgate_core.buckets.paths import BucketPath, Location
from nightgate_core.scratch import ScratchFolder
from nightgate_core.versions.locations import open_store
from nightgate_serving.config.before_fork import in_child_process
from nightgate_serving.config.models import is_one_version


def stand_in_base(folder: Location) -> Path | None:
    """None unless `folder` is one SavedModel with no version number."""
    is_remote = isinstance(folder, BucketPath)
    if folder.name.isdigit():  # The gate may have refused it, so its parent must be served.
        return None
    if not (in_child_process(_is_alone, folder) if is_remote else _is_alone(folder)):
        return None
    scratch, owner = ScratchFolder("nightgate-model-"), os.getpid()
    atexit.register(lambda: scratch.remove() if os.getpid() == owner else None)
    if isinstance(folder, BucketPath):
        in_child_process(_download, (folder, scratch.path / "1"))
    else:
        (scratch.path / "1").symlink_to(folder)
    return scratch.path


def _is_alone(folder: Location) -> bool:
    """A stray export beside numbered versions must not be served in their place."""
    return is_one_version(folder) and not open_store(folder).scan().versions


def _download(job: tuple[BucketPath, Path]) -> None:
    source, target = job
    mirror.download({target / name: (source / name, e) for name, e in source.walk().items()})
