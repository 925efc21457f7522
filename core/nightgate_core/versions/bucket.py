"""The version store in a bucket. It has a directory's layout, and these objects besides:

    BASE/.nightgate-changed               rewritten with each decision or report
    BASE/.nightgate-incomplete-8          see `bucket_uploads`, as for `.nightgate-deleting-8`
    BASE/.nightgate/attempts/8/claim      created only if absent, which reserves the number
    BASE/.nightgate/verified/8.json       see `bucket_versions`
    BASE/.nightgate/training/lease        see `leases`

Requests cost money, so one listing of BASE shows every change that a server must follow.
"""

import contextlib
import math
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from nightgate_core.buckets import mirror
from nightgate_core.buckets.failures import BucketError
from nightgate_core.buckets.paths import BucketPath, Listing
from nightgate_core.errors import NightgateError
from nightgate_core.versions import bucket_versions
from nightgate_core.versions.answers import AnswerObjects
from nightgate_core.versions.bucket_uploads import FolderTaken, Uploads, markers_in
from nightgate_core.versions.bucket_workspace import LEASE_FILE, BucketWorkspace
from nightgate_core.versions.deadlines import note_progress
from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.leases import Clock, Lease, check_abilities
from nightgate_core.versions.limits import LIMITS_FILE
from nightgate_core.versions.record_folders import RecordFolders
from nightgate_core.versions.recording import RecordingStore
from nightgate_core.versions.store import (
    PRIVATE_FOLDER,
    Attempt,
    DirectoryScan,
    Pace,
    Snapshot,
    Stamp,
    StoredVersion,
    is_version_name,
    with_deadline,
)

_CHANGED = ".nightgate-changed"
# A listing every 22 s, a server's record every 3 minutes and a closer look every half hour come to
# under 5,000 requests a day. The record keeps two minutes in hand for clocks that differ.
_CLOSER_LOOK_SECONDS = 1800
_PACE = Pace(record_seconds=180, answer_seconds=10, closer_look_seconds=_CLOSER_LOOK_SECONDS)
_MIN_DEADLINE_SECONDS = 10  # The first request may have to fetch a token, and each is retried.
_WRITE_SECONDS = 10  # A decision follows its announcement within this long.
_WATCH_SECONDS = 0.5
_MAX_COLLISIONS = 3  # So many in a row are no chance: the store is changing what it is sent.


class _Overtaken(Exception):
    """Another version has appeared with this number or a higher one."""


class BucketStore(RecordingStore):
    """Keeps a model's versions in S3, Google Cloud Storage or Azure Blob Storage."""

    pace = _PACE

    def __init__(self, base: BucketPath, state_dir: Path | None, deadline_seconds: float) -> None:
        """`state_dir` takes the records of a server that may not write to `base`."""
        self._base, self._private, self._state_dir = base, base / PRIVATE_FOLDER, state_dir
        records = RecordFolders(base, self._private, state_dir)
        answers = AnswerObjects(self._private / "answers")
        super().__init__(base, records, answers, max(deadline_seconds, _MIN_DEADLINE_SECONDS))
        self._attempts = self._private / "attempts"
        self._versions = bucket_versions.BucketVersions(records)
        self._uploads = Uploads(base, state_dir)
        self._scan = DirectoryScan()
        self._folders: dict[int, BucketPath] = {}
        self._hidden: dict[int, BucketPath] = {}
        self._changed_at = self._decisions_read_at = -math.inf
        self._clock: Clock | None = None
        self._lease: Lease | None = None

    @with_deadline
    def scan(self) -> DirectoryScan:
        now, listing = time.monotonic(), self._base.listing()
        changed, limits = (listing.files.get(name) for name in (_CHANGED, LIMITS_FILE))
        revision = changed.etag if changed else ""
        if revision != self._scan.revision:
            self._changed_at = now
        # A writer may die after its decision, so the listing after a change is repeated once.
        is_recent = self._decisions_read_at < self._changed_at + _WRITE_SECONDS
        if is_recent or now - self._decisions_read_at > _CLOSER_LOOK_SECONDS:
            self._records.decisions()
            self._decisions_read_at = now
        versions, decisions = self._note_folders(listing), self._records.known_decisions
        names = {*listing.files, *(name for name in listing.folders if not is_version_name(name))}
        skipped = frozenset(name for name in names if name[0] != "." and name != LIMITS_FILE)
        limits_revision = limits.etag if limits else ""
        scan = DirectoryScan(versions, decisions, skipped, revision, limits_revision)
        self._scan = self._scan if scan == self._scan else scan
        return self._scan

    def _note_folders(self, listing: Listing) -> tuple[int, ...]:
        names = sorted((int(name), name) for name in listing.folders if is_version_name(name))
        folders = {number: self._base / name for number, name in reversed(names)}
        hidden = {marker.number for marker in markers_in(listing.files)}
        self._hidden = {n: folders.get(n) or self._base / str(n) for n in hidden}
        self._folders = folders = {n: folder for n, folder in folders.items() if n not in hidden}
        return tuple(folders)

    @with_deadline
    def refused_exports(self, latest_attempts: int | None = None) -> tuple[int, ...]:
        names = [name.split("/") for name in self._attempts.walk(note_progress)]
        names = [parts for parts in names if is_version_name(parts[0])]
        refused = {int(n) for n, *rest in names if len(rest) > 1 and rest[0] == "refused"}
        if refused:
            self._note_folders(self._base.listing())
        attempts = sorted({int(parts[0]) for parts in names}, reverse=True)[:latest_attempts]
        return tuple(n for n in attempts if n in refused and n not in self._hidden)

    @with_deadline
    def place(self, number: int) -> BucketPath:
        if number not in self._folders:
            self._note_folders(self._base.listing())
        # A number that is hidden or gone leads to where a refused export would be.
        return self._folders.get(number) or self._refused(number)

    def _refused(self, number: int) -> BucketPath:
        return self._attempts / f"{number}/refused"

    @with_deadline
    def stamp(self, number: int) -> Stamp:
        return bucket_versions.stamp_of(bucket_versions.files_of(self.place(number)))

    @with_deadline
    def describe(self, number: int, *, reads_weights: bool = False) -> StoredVersion:
        folder = self.place(number)
        return self._versions.describe(
            StoredVersion(number=number, is_published=folder.parent == self._base),
            folder,
            verifies=reads_weights,
            needs_digest=bool(self._scan.decisions.about(number)),
        )

    @with_deadline
    def fetch(self, number: int, destination: Path) -> Snapshot:
        return self._versions.fetch(number, self.place(number), destination)

    @with_deadline
    def locate(self, number: int) -> Path:
        return self._versions.locate(self.place(number))

    def remove_copies(self) -> None:
        mirror.remove_folder(self._base)

    @with_deadline
    def record(self, decision: Decision) -> None:
        with contextlib.suppress(BucketError, OSError):  # It only saves others a download.
            self._versions.save_digest(decision.version, decision.digest)
        if decision.person:
            self._announce()
        super().record(decision)
        self._decisions_read_at = -math.inf

    def _announce(self) -> None:
        (self._base / _CHANGED).write_bytes(uuid.uuid4().hex.encode())

    def _note_change(self) -> None:
        with contextlib.suppress(BucketError):  # Servers then see it at their next closer look.
            self._announce()

    def _can_hold_records(self) -> bool:
        return True

    @contextlib.contextmanager
    def reserve(self) -> Iterator[Attempt]:
        number, folder = self._begin_attempt(), mirror.new_folder()
        try:
            with self._base.connection.patiently():
                yield Attempt(self, number, folder / "export")
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @with_deadline
    def _begin_attempt(self) -> int:
        self._prepare_to_write()
        return self._claim_number()

    def _prepare_to_write(self) -> Clock:
        listing = self._base.listing()  # Some stores make a missing bucket on a write.
        self._note_folders(listing)
        hidden = self._hidden
        self._clock = self._clock or check_abilities(self._base)
        for marker in markers_in(listing.files):
            places = [hidden[marker.number], self._refused(marker.number)]
            if not marker.is_deletion:  # Another tool may have spelled the number with zeros.
                places[0] = self._base / str(marker.number)
            self._uploads.remove_abandoned(marker, places, self._clock)
        return self._clock

    def _claim_number(self) -> int:
        # The claim stays for good, so that a number is never used for two exports.
        claimed = map(int, filter(is_version_name, self._attempts.listing().folders))
        number = max([*claimed, *self._folders, *self._hidden], default=0)
        while True:
            number += 1
            with contextlib.suppress(FileExistsError):
                (self._attempts / f"{number}/claim").write_bytes(b"", only_if="absent")
                return number
            note_progress()

    @with_deadline
    def commit(self, attempt: Attempt) -> BucketPath:
        collisions = 0
        while True:
            try:
                self._require_highest(attempt.number)
                with self._uploading(attempt, folder := self._base / str(attempt.number)):
                    self._require_highest(attempt.number, own=folder.name)
                return folder
            except (_Overtaken, FolderTaken) as error:
                collisions += isinstance(error, FolderTaken)
                if collisions == _MAX_COLLISIONS:
                    raise
            attempt.number = self._claim_number()

    def _require_highest(self, number: int, own: str = "") -> None:
        """`own` names the folder that has been uploaded. Another may spell its number as `008`."""
        listing = self._base.listing()
        versions = self._note_folders(listing)
        others = [int(name) for name in listing.folders if name != own and is_version_name(name)]
        if number in others or max(versions, default=0) > number:
            raise _Overtaken

    @with_deadline
    def set_aside(self, attempt: Attempt) -> BucketPath:
        with self._uploading(attempt, folder := self._refused(attempt.number)):
            pass
        self._note_change()
        return folder

    @contextlib.contextmanager
    def _uploading(self, attempt: Attempt, folder: BucketPath) -> Iterator[None]:
        """Uploads the export. It appears when the block ends."""
        with self._uploads.hidden(attempt.number, attempt.export, folder) as files:
            self._versions.note_upload(attempt.number, attempt.export, files)
            if self._lease:
                self._lease.renew()
            yield

    @with_deadline
    def remove(self, numbers: Collection[int]) -> None:
        for number in numbers:
            self._uploads.remove(number, self.place(number))
            self._records.remove_verified(number)
            self._folders = {n: folder for n, folder in self._folders.items() if n != number}

    @contextlib.contextmanager
    def lease(self) -> Iterator[Path]:
        lease = self._take_lease()
        self._lease, workspace = lease, BucketWorkspace(self._private, lease.renew)
        try:
            self.deadline.run("workspace", workspace.start)
            with self._base.connection.patiently():
                yield workspace.folder
        finally:
            self._lease = None
            for step in (workspace.finish, lease.release):
                with contextlib.suppress(NightgateError, OSError):  # The run's outcome stands.
                    self.deadline.run(step, step)
            shutil.rmtree(workspace.folder, ignore_errors=True)

    @with_deadline
    def _take_lease(self) -> Lease:
        """Watches a lease that is held until its holder either renews it or lets it expire."""
        now = self._prepare_to_write()
        lease, first = Lease(self._private / LEASE_FILE, self._state_dir), None
        while True:
            holder = lease.holder()
            if (not holder or lease.is_abandoned(holder, now)) and lease.take(holder):
                return lease
            if holder and (first := first or holder).revision != holder.revision:
                raise NightgateError(
                    f"Another run ({holder.name}) is training into {self._base}. Wait for it to "
                    "finish."
                )
            time.sleep(_WATCH_SECONDS)
            note_progress()
