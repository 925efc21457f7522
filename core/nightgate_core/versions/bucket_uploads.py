"""Makes a version in a bucket appear and disappear in one step, though it is many objects.

While the files of number 8 are being uploaded or deleted, the object `.nightgate-incomplete-8`
hides them. It is a lease, so a later run can tell that its writer has died, and clear up after it.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from nightgate_core.buckets.connections import in_parallel
from nightgate_core.buckets.failures import BucketError
from nightgate_core.buckets.paths import BucketPath, Entry
from nightgate_core.data.schema import GRAPH_FILE
from nightgate_core.errors import NightgateError
from nightgate_core.files import files_under
from nightgate_core.versions.deadlines import note_progress, progress_callback
from nightgate_core.versions.leases import EXPIRY_SECONDS, Clock, Lease

_MARKER = ".nightgate-incomplete-"


def hidden_numbers(files: Mapping[str, Entry]) -> set[int]:
    """From the objects at the top of a base. An empty marker has been released."""
    names = (name for name, entry in files.items() if entry.size)
    found = (re.fullmatch(rf"{re.escape(_MARKER)}([0-9]{{1,19}})", name) for name in names)
    return {int(match[1]) for match in found if match}


def upload_export(export: Path, folder: BucketPath) -> None:
    """The graph goes last, so that even a reader that knows no markers waits for the rest."""
    files, on_progress = files_under(export), progress_callback()
    others = [name for name in files if name != GRAPH_FILE]
    for names in (others, files.keys() - others):
        in_parallel(lambda name: (folder / name).upload(files[name], on_progress), names)


class Uploads:
    """Hides numbers under one base."""

    def __init__(self, base: BucketPath, state_dir: Path | None) -> None:
        self._base, self._state_dir = base, state_dir

    def _marker(self, number: int) -> Lease:
        return Lease(self._base / f"{_MARKER}{number}", self._state_dir)

    @contextlib.contextmanager
    def hidden(self, number: int, folder: BucketPath) -> Iterator[None]:
        """What the block writes to `folder` appears when it ends, and is deleted if it fails."""
        if not (marker := self._marker(number)).take():
            raise NightgateError(f"Another run is writing version {number} of {self._base}.")
        try:
            yield
            marker.renew()  # If it was lost, the files are deleted and not left half there.
        except BaseException:
            with contextlib.suppress(NightgateError):  # Otherwise a later run does it.
                self._delete(marker, [folder])
            raise
        marker.release()

    def remove(self, number: int, folder: BucketPath) -> None:
        holder = (marker := self._marker(number)).holder()
        if (not holder or holder.has_released) and marker.take(holder):
            self._delete(marker, [folder])

    def remove_abandoned(self, folders: dict[int, list[BucketPath]], now: Clock) -> None:
        """`folders` gives each hidden number, and where its files may be."""
        for number, places in folders.items():
            holder = (marker := self._marker(number)).holder()
            if not holder or holder.has_released:  # Its writer has finished since the listing.
                continue
            if marker.is_abandoned(holder, now) and marker.take(holder):
                # What was written later is another trainer's, which has used the number since.
                self._delete(marker, places, until=holder.renewed + EXPIRY_SECONDS)

    def _delete(self, marker: Lease, folders: list[BucketPath], until: float | None = None) -> None:
        try:
            is_left_empty = False
            for folder in folders:
                files = folder.walk(note_progress)
                names = [n for n, entry in files.items() if not until or entry.modified <= until]
                folder.unlink_all([name for name in names if name == GRAPH_FILE])
                folder.unlink_all([n for n in names if n != GRAPH_FILE], progress_callback())
                if len(names) == len(files) and not _remove_empty(folder, names):
                    is_left_empty = True
            if not is_left_empty:  # An empty folder would be listed as a version.
                marker.release()
        finally:
            marker.stop()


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
