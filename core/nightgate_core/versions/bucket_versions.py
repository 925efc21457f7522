"""Looks at the objects of one version in a bucket, and downloads them only when it must.

These calls block for as long as the bucket does. The store makes them under its deadline.
"""

import contextlib
import hashlib
import os
import re
import threading
import time
import zlib
from pathlib import Path

from msgspec.structs import replace

from nightgate_core.buckets import mirror
from nightgate_core.buckets.failures import BucketError
from nightgate_core.buckets.paths import BucketPath, Entry
from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_core.files import copy_file
from nightgate_core.versions.completeness import INDEX_FILE, Incomplete, require_presence, verify
from nightgate_core.versions.deadlines import note_progress, progress_callback
from nightgate_core.versions.manifest import (
    MANIFEST_FILE,
    Manifest,
    checksums_of,
    decode_manifest,
    digest_of,
)
from nightgate_core.versions.record_folders import RecordFolders
from nightgate_core.versions.records import Verified
from nightgate_core.versions.store import FileStamp, Snapshot, Stamp, StoredVersion
from nightgate_core.versions.version_files import with_content

# The live version, its fallback and a candidate. A version that fails to load is tried again and
# again, and must not be downloaded each time. Snapshots are hard links, so share the space.
_KEPT_COPIES = 3
_SHARD = re.compile(r"variables/variables\.data-[0-9]+-of-([0-9]{1,9})")

Files = dict[str, Entry]


def files_of(folder: BucketPath) -> Files:
    # The object that marks an empty folder is listed like an empty file, but is not one.
    files = folder.walk(note_progress)
    return {name: e for name, e in files.items() if e.size or (folder / name).entry()}


def stamp_of(files: Files) -> Stamp:
    return {n: FileStamp(e.size, e.modified, zlib.crc32(e.etag.encode())) for n, e in files.items()}


def _fingerprint(files: Files) -> str:
    listing = [(name, entry.size, entry.etag) for name, entry in files.items()]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


class BucketVersions:
    """Describes and copies the versions of one model.

    An object's ETag changes with its content. So once a version has been read whole, a record of
    its ETags and its digest saves every later reader from downloading it to check it.
    """

    def __init__(self, records: RecordFolders) -> None:
        self._records = records
        self._verified: dict[int, Verified] = {}
        self._manifests: dict[BucketPath, tuple[str, Manifest | None]] = {}  # Of the kept copies.
        self._faults: dict[BucketPath, tuple[str, StatusError]] = {}
        self._located: set[BucketPath] = set()
        self._lock = threading.Lock()

    def describe(
        self, stored: StoredVersion, folder: BucketPath, *, verifies: bool, needs_digest: bool
    ) -> StoredVersion:
        """A failure of the bucket is raised, since it says nothing about the version."""
        files = files_of(folder)
        stored = replace(stored, stamp=stamp_of(files), created=time.time())
        try:
            manifest, digest = self._require_presence(folder, files), None
            if verifies or (needs_digest and manifest is None):
                digest = self._known_digest(stored.number, files) or self._verify(
                    stored.number, self._copy(folder, files), files
                )
            return with_content(stored, manifest, digest)
        except BucketError:
            raise
        except StatusError as error:
            return replace(stored, fault=error.with_traceback(None))

    def fetch(self, number: int, folder: BucketPath, destination: Path) -> Snapshot:
        files = files_of(folder)
        is_copied = self._manifests.get(folder, ("",))[0] == _fingerprint(files)
        manifest = self._require_presence(folder, files)
        copy = self._copy(folder, files)
        # With no manifest, nothing says which files there should be, so none may have come since.
        if not (manifest or is_copied) and files_of(folder) != files:
            raise _still_changing()
        self._manifests[folder] = _fingerprint(files), manifest
        for name in files:
            _link(copy / name, destination / name)
        digest = self._verify(number, destination, files)
        stored = StoredVersion(number=number, stamp=stamp_of(files))
        return Snapshot(destination, with_content(stored, manifest, digest), manifest)

    def locate(self, folder: BucketPath) -> Path:
        """The copy lasts as long as the process."""
        self._located.add(folder)
        return mirror.copy_folder(folder, files_of(folder), progress_callback())

    def note_upload(self, number: int, export: Path, files: Files) -> None:
        with contextlib.suppress(NightgateError, OSError):  # It only saves others a download.
            self.save_digest(number, self._verify(number, export, files))

    def save_digest(self, number: int, digest: str) -> None:
        """Tells other readers what this one found, if it has read these files whole."""
        if (verified := self._verified.get(number)) and verified.digest == digest:
            self._records.write_verified(number, verified)

    def _known_digest(self, number: int, files: Files) -> str | None:
        fingerprint = _fingerprint(files)
        if (own := self._verified.get(number)) and own.fingerprint == fingerprint:
            return own.digest
        known = self._records.verified(number)
        return next((each.digest for each in known if each.fingerprint == fingerprint), None)

    def _verify(self, number: int, copy: Path, files: Files) -> str:
        manifest = verify(copy)
        digest = manifest.digest if manifest else digest_of(checksums_of(copy))
        self._verified[number] = Verified(fingerprint=_fingerprint(files), digest=digest)
        return digest

    def _require_presence(self, folder: BucketPath, files: Files) -> Manifest | None:
        """The same objects give the same answer, so a server's retries read none of them."""
        fingerprint = _fingerprint(files)
        if (known := self._manifests.get(folder)) and known[0] == fingerprint:
            return known[1]
        if (fault := self._faults.get(folder)) and fault[0] == fingerprint:
            raise fault[1].with_traceback(None)
        try:
            return _require_presence(folder, files)
        except StatusError as error:
            if error.code != Code.UNAVAILABLE and not isinstance(error, BucketError):
                self._faults[folder] = fingerprint, error
            raise

    def _copy(self, folder: BucketPath, files: Files) -> Path:
        with self._lock:
            self._manifests[folder] = self._manifests.pop(folder, ("", None))  # Now the latest.
            for old in list(self._manifests)[:-_KEPT_COPIES]:
                del self._manifests[old]
                if old not in self._located:
                    mirror.remove_folder(old)
        try:
            return mirror.copy_folder(folder, files, progress_callback())
        except mirror.ObjectChanged:
            raise _still_changing() from None


def _require_presence(folder: BucketPath, files: Files) -> Manifest | None:
    def read(name: str) -> bytes:
        try:
            return (folder / name).read_bytes()
        except FileNotFoundError:
            raise _still_changing() from None

    sizes = {name: entry.size for name, entry in files.items()}
    manifest = decode_manifest(read(MANIFEST_FILE)) if MANIFEST_FILE in files else None
    require_presence(sizes.get, read, manifest)
    _require_shards(files)
    return manifest


def _require_shards(files: Files) -> None:
    """A sync uploads files side by side, so the weights, which are the largest, come last."""
    counts = [int(found[1]) for name in files if (found := _SHARD.fullmatch(name))]
    if INDEX_FILE in files and len(counts) < min(counts, default=1):
        raise Incomplete(
            Code.NOT_FOUND, "A file of weights, variables/variables.data-*, is missing."
        )


def _still_changing() -> Incomplete:
    return Incomplete(Code.UNAVAILABLE, "Its files are still changing.")


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # It is on another disk, or one that has no links.
        copy_file(source, target, note_progress)
