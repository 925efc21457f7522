"""Keeps the trainer's local folder in step with a bucket, so that any machine can resume a run."""

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from nightgate_core.buckets import mirror
from nightgate_core.buckets.paths import BucketPath
from nightgate_core.errors import NightgateError
from nightgate_core.versions.deadlines import progress_callback

LEASE_FILE = "training/lease"
_LOOK_SECONDS = 2.0
_IDLE_FACTOR = 9  # Uploads of a large checkpoint take at most a tenth of the time.


class BucketWorkspace:
    """The files directly in `training/` go both ways. Those in `logs/` are only uploaded.

    `require_lease` raises if another trainer has taken over, whose files must not be overwritten.
    """

    def __init__(self, remote: BucketPath, require_lease: Callable[[], None]) -> None:
        self.folder, self._remote, self._require_lease = mirror.new_folder(), remote, require_lease
        self._uploaded: dict[str, tuple[int, int]] = {}
        self._has_started = False
        self._uploading, self._stopped = threading.Lock(), threading.Event()

    def start(self) -> None:
        """Downloads what the last run left, and then uploads changes in the background."""
        (self.folder / "training").mkdir()
        listed = (self._remote / "training").listing().files
        files = {f"training/{name}": entry for name, entry in listed.items()}
        files.pop(LEASE_FILE, None)
        wanted = {self.folder / name: (self._remote / name, e) for name, e in files.items()}
        mirror.download(wanted, progress_callback())
        # An empty file stands for each earlier log, so that removing it removes the log.
        for name in (self._remote / "logs").walk(progress_callback()):
            (path := self.folder / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        self._uploaded, self._has_started = self._stamps(), True
        threading.Thread(target=self._keep_uploading, daemon=True).start()

    def finish(self) -> None:
        self._stopped.set()
        if self._has_started:
            self._upload_changes()

    def _keep_uploading(self) -> None:
        pause = _LOOK_SECONDS
        while not self._stopped.wait(pause):
            started = time.monotonic()
            with contextlib.suppress(NightgateError, OSError):  # Training goes on without it.
                self._upload_changes()
            pause = max(_LOOK_SECONDS, _IDLE_FACTOR * (time.monotonic() - started))

    def _upload_changes(self) -> None:
        with self._uploading:
            if (stamps := self._stamps()) == self._uploaded:
                return
            self._require_lease()
            for name, stamp in stamps.items():
                if stamp != self._uploaded.get(name):
                    (self._remote / name).upload(self.folder / name, progress_callback())
                    self._uploaded[name] = stamp
            self._remote.unlink_all([*self._uploaded.keys() - stamps.keys()], progress_callback())
            self._uploaded = stamps

    def _stamps(self) -> dict[str, tuple[int, int]]:
        paths: list[Path] = [*self.folder.glob("training/[!.]*"), *self.folder.glob("logs/**/*")]
        stats = {path: path.stat() for path in paths if path.is_file()}
        return {
            path.relative_to(self.folder).as_posix(): (stat.st_size, stat.st_mtime_ns)
            for path, stat in stats.items()
        }
