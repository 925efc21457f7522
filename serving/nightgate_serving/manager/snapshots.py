"""Private copies of versions.

Every process loads the very bytes that were checked, even if the original is overwritten, its link
is swapped or its mount is lost. These functions block, so call them on a thread.
"""

import shutil
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nightgate_core.errors import Code
from nightgate_core.files import files_under
from nightgate_core.versions.completeness import Incomplete, verify, verify_presence
from nightgate_core.versions.manifest import Manifest, content_digest

_SETTLE_SECONDS = 0.3


class FileStamp(NamedTuple):
    size: int
    modified: float
    changed: float


Stamp = dict[str, FileStamp]


@dataclass(frozen=True)
class Snapshot:
    path: Path
    digest: str
    manifest: Manifest | None


def stamp_of(version: Path) -> Stamp:
    stats = {name: path.stat() for name, path in files_under(version).items()}
    return {name: FileStamp(s.st_size, s.st_mtime, s.st_ctime) for name, s in stats.items()}


def has_only_grown(before: Stamp, now: Stamp) -> bool:
    """As it does when a slow copy goes on. Copying tools write to hidden names first."""
    kept = {name: old for name, old in before.items() if not Path(name).name.startswith(".")}
    is_kept = all(
        name in now and (now[name].size > old.size or now[name][:2] == old[:2])
        for name, old in kept.items()
    )
    return is_kept and sum(f.size for f in now.values()) > sum(f.size for f in kept.values())


def take_snapshot(version: Path, stamp: Stamp, folder: Path) -> Snapshot:
    source = version.resolve()
    if verify_presence(source) is None:
        # Nothing says which files there should be, so wait until none has changed for a moment.
        age = time.time() - max(file.changed for file in stamp.values())
        time.sleep(min(max(_SETTLE_SECONDS - age, 0), _SETTLE_SECONDS))
    _require_unchanged(source, stamp)
    copy = folder / uuid.uuid4().hex
    for name in stamp:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, copy / name)
    _require_unchanged(source, stamp)
    manifest = verify(copy)
    return Snapshot(copy, content_digest(copy), manifest)


def _require_unchanged(version: Path, stamp: Stamp) -> None:
    if stamp_of(version) != stamp:
        raise Incomplete(Code.UNAVAILABLE, "Its files are still changing.")


def remove_snapshots(folder: Path, but: Collection[Path]) -> None:
    for path in folder.glob("*"):
        if path not in but:
            shutil.rmtree(path, ignore_errors=True)
