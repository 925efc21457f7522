"""Looks at the files of one version in a folder, and copies them.

These functions block for as long as the storage does. The store calls them under its deadline.
"""

import time
from pathlib import Path

from msgspec.structs import replace

from nightgate_core.errors import Code, StatusError
from nightgate_core.files import copy_file, files_under
from nightgate_core.versions.completeness import Incomplete, verify, verify_presence
from nightgate_core.versions.deadlines import note_progress
from nightgate_core.versions.manifest import Manifest, checksums_of, digest_of
from nightgate_core.versions.store import FileStamp, Snapshot, Stamp, StoredVersion, storage_fault

_SETTLE_SECONDS = 0.3


def stamp_of(folder: Path) -> Stamp:
    stats = {name: path.stat() for name, path in files_under(folder).items()}
    return {name: FileStamp(s.st_size, s.st_mtime, s.st_ctime) for name, s in stats.items()}


def has_only_grown(before: Stamp, now: Stamp) -> bool:
    """Whether the change is that of a slow copy going on. Such tools use hidden names at first."""
    kept = {name: old for name, old in before.items() if not Path(name).name.startswith(".")}
    is_kept = all(
        name in now and (now[name].size > old.size or now[name][:2] == old[:2])
        for name, old in kept.items()
    )
    return is_kept and sum(f.size for f in now.values()) > sum(f.size for f in kept.values())


def describe(
    number: int, folder: Path, *, is_published: bool, verifies: bool, needs_digest: bool
) -> StoredVersion:
    stored = StoredVersion(number=number, is_published=is_published, created=time.time())
    try:
        stored = replace(stored, created=folder.stat().st_mtime, stamp=stamp_of(folder))
        manifest = verify(folder) if verifies else verify_presence(folder)
        return _with_content(stored, folder, manifest, needs_digest=needs_digest)
    except OSError as error:
        return replace(stored, fault=storage_fault(error, str(folder)))
    except StatusError as error:
        return replace(stored, fault=error.with_traceback(None))


def copy_version(number: int, folder: Path, destination: Path) -> Snapshot:
    source = folder.resolve()  # Once, so that a link that is swapped cannot mix two versions.
    stamp = stamp_of(source)
    if verify_presence(source) is None:
        # Nothing says which files there should be, so wait until none has changed for a moment.
        age = time.time() - max(file.changed for file in stamp.values())
        time.sleep(min(max(_SETTLE_SECONDS - age, 0), _SETTLE_SECONDS))
    _require_unchanged(source, stamp)
    for name in stamp:
        copy_file(source / name, destination / name, note_progress)
    _require_unchanged(source, stamp)
    manifest, stored = verify(destination), StoredVersion(number=number, stamp=stamp)
    return Snapshot(
        destination, _with_content(stored, destination, manifest, needs_digest=True), manifest
    )


def _with_content(
    stored: StoredVersion, folder: Path, manifest: Manifest | None, *, needs_digest: bool
) -> StoredVersion:
    digest = digest_of(checksums_of(folder)) if needs_digest and not manifest else None
    return with_content(stored, manifest, digest)


def with_content(
    stored: StoredVersion, manifest: Manifest | None, digest: str | None
) -> StoredVersion:
    """Adds what the manifest says. `digest` is for a version that has none."""
    if manifest is None:
        created = max(file.modified for file in stored.stamp.values())
        return replace(stored, created=created, digest=digest)
    return replace(
        stored,
        created=manifest.created,
        digest=manifest.digest,
        verdict=manifest.verdict,
        metrics=manifest.metrics,
        schema=manifest.schema,
        best=manifest.best,
    )


def _require_unchanged(folder: Path, stamp: Stamp) -> None:
    if stamp_of(folder) != stamp:
        raise Incomplete(Code.UNAVAILABLE, "Its files are still changing.")
