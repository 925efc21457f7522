"""Makes a version in a bucket appear and disappear in one step, though it is many objects.

While the files of number 8 are being uploaded, the object `.nightgate-incomplete-8` hides them, and
while they are being deleted, `.nightgate-deleting-8` does. Each is a lease, so a later run can tell
that its writer has died, and clear up after it.

Another tool may write under the same number at any time, since it reserves none. So an upload
replaces nothing, tags its objects, and deletes only those that have its tag.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nightgate_core.buckets.connections import in_parallel
from nightgate_core.buckets.failures import BucketError
from nightgate_core.buckets.paths import BucketPath, Entry
from nightgate_core.data.schema import GRAPH_FILE
from nightgate_core.errors import NightgateError
from nightgate_core.files import files_under
from nightgate_core.versions.bucket_versions import Files
from nightgate_core.versions.deadlines import note_progress, progress_callback
from nightgate_core.versions.leases import Clock, Lease

_MARKER = re.compile(r"\.nightgate-(incomplete|deleting)-(0|[1-9][0-9]{0,18})")


class FolderTaken(NightgateError):
    """Someone else has written to the folder that an export was being uploaded to."""


class Marker(NamedTuple):
    """An object that hides a number."""

    number: int
    is_deletion: bool = False

    @property
    def name(self) -> str:
        return f".nightgate-{'deleting' if self.is_deletion else 'incomplete'}-{self.number}"


def markers_in(files: Files) -> list[Marker]:
    """From the objects at the top of a base. An empty marker has been released."""
    found = (_MARKER.fullmatch(name) for name, entry in files.items() if entry.size)
    return [Marker(int(match[2]), match[1] == "deleting") for match in found if match]


class Uploads:
    """Uploads and deletes the exports under one base."""

    def __init__(self, base: BucketPath, state_dir: Path | None) -> None:
        self._base, self._state_dir = base, state_dir

    def _lease(self, marker: Marker) -> Lease:
        return Lease(self._base / marker.name, self._state_dir)

    @contextlib.contextmanager
    def hidden(self, number: int, export: Path, folder: BucketPath) -> Iterator[Files]:
        """Uploads `export`. It appears when the block ends, and is deleted if that fails."""
        if not (lease := self._lease(Marker(number))).take():
            raise NightgateError(f"Another run is writing version {number} of {self._base}.")
        try:
            yield _upload(export, folder)
            lease.renew()  # If it was lost, the files are deleted and not left half there.
        except BaseException:
            with contextlib.suppress(NightgateError):  # Otherwise a later run does it.
                _delete(lease, [folder], _uploaded)
            raise
        lease.release()

    def remove(self, number: int, folder: BucketPath) -> None:
        holder = (lease := self._lease(Marker(number, is_deletion=True))).holder()
        if (not holder or holder.has_released) and lease.take(holder):
            _delete(lease, [folder], lambda _, files: list(files))

    def remove_abandoned(self, marker: Marker, folders: list[BucketPath], now: Clock) -> None:
        """Clears up if the marker's writer has died. `folders` are where its files may be."""
        holder = (lease := self._lease(marker)).holder()
        if not holder or holder.has_released:  # Its writer has finished since the listing.
            return
        until = holder.renewed + 1  # The marker's time is rounded down to a whole second.

        def older(_: BucketPath, files: Files) -> list[str]:
            """What was written later is another trainer's, which has used the number since."""
            return [name for name, entry in files.items() if entry.modified < until]

        if lease.is_abandoned(holder, now) and lease.take(holder):
            _delete(lease, folders, older if marker.is_deletion else _uploaded)


def _tag(folder: BucketPath) -> str:
    """A number is reserved once, so a folder stands for one upload. A copy elsewhere differs."""
    return hashlib.sha256(str(folder).encode()).hexdigest()[:32]


def _uploaded(folder: BucketPath, files: Files) -> list[str]:
    """Those of the folder's files that its upload wrote, and nobody has replaced."""
    tag, on_progress = _tag(folder), progress_callback()

    def is_own(name: str) -> bool:
        on_progress()
        return (folder / name).tag() == tag

    return [name for name, own in zip(files, in_parallel(is_own, files), strict=True) if own]


def _upload(export: Path, folder: BucketPath) -> Files:
    """The graph goes last, so that even a reader that knows no markers waits for the rest."""
    sources, tag, on_progress = files_under(export), _tag(folder), progress_callback()

    def upload(name: str) -> None:
        # If it exists, it is someone else's or a write whose answer was lost. Its tag says which.
        with contextlib.suppress(FileExistsError):
            (folder / name).upload(sources[name], on_progress, tag=tag)

    others, sent, files = sources.keys() - {GRAPH_FILE}, set[str](), dict[str, Entry]()
    for names in (others, sources.keys() - others):
        in_parallel(upload, names)
        sent |= names
        files = folder.walk(note_progress)
        if odd := (sent | files.keys()) - sent.intersection(_uploaded(folder, files)):
            raise FolderTaken(
                f"{folder / min(odd)} is not as it was uploaded, so nothing was published. Stop "
                "whatever else is writing there."
            )
    return files


def _delete(
    lease: Lease, folders: list[BucketPath], choose: Callable[[BucketPath, Files], list[str]]
) -> None:
    try:
        is_left_empty = False
        for folder in folders:
            names = choose(folder, files := folder.walk(note_progress))
            folder.unlink_all([name for name in names if name == GRAPH_FILE])
            folder.unlink_all([name for name in names if name != GRAPH_FILE], progress_callback())
            if len(names) == len(files) and not _remove_empty(folder, names):
                is_left_empty = True
        if not is_left_empty:  # An empty folder would be listed as a version.
            lease.release()
    finally:
        lease.stop()


def _remove_empty(folder: BucketPath, deleted: list[str]) -> bool:
    """Some stores have real folders, which outlast their files. True if this one is gone."""

    def is_listed() -> bool:
        return folder.name in folder.parent.listing().folders

    if not is_listed():
        return True
    inner = {str(parent) for name in deleted for parent in PurePosixPath(name).parents} - {"."}
    with contextlib.suppress(BucketError):
        for path in (*(folder / name for name in sorted(inner, reverse=True)), folder):
            path.unlink()
    return not is_listed()
