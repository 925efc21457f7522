"""A private folder for one run of the server: its socket, counters and snapshots."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path

from nightgate_serving.ipc.saved_state import unnamed_file

_PREFIX = "nightgate-serve-"


class RunFolder:
    """The master makes it, and every process inherits it."""

    def __init__(self, workers: int) -> None:
        _remove_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self.socket = self.path / "s"
        self.snapshots = self.path / "snapshots"
        # A file for each worker and its replacements. With no names, they outlive a tmp cleaner.
        self.counters = [unnamed_file() for _ in range(workers)]
        self.crashes = self.path / "crashes"
        self._lock()
        self.restore()

    def restore(self) -> None:
        """Makes the folder again if a tmp cleaner has removed it."""
        with contextlib.suppress(FileExistsError):
            self.path.mkdir(mode=0o700)
            self._lock()
        # Once the name has been free, another user could have taken it.
        if self.path.lstat().st_uid != os.getuid():
            raise PermissionError(f"{self.path} now belongs to another user.")

    def _lock(self) -> None:
        # Every process forked from now on shares the lock. It also keeps systemd's cleaner out.
        fcntl.flock(os.open(self.path, os.O_RDONLY), fcntl.LOCK_SH)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _remove_abandoned() -> None:
    """A killed server leaves copies of its models behind."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                stat = os.fstat(descriptor)
                if stat.st_uid == os.getuid() and time.time() - stat.st_mtime > 5:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(path)
            finally:
                os.close(descriptor)
