"""Private temporary folders that do not pile up when their process is killed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path

_UNLOCKED_SECONDS = 5  # A folder this new may belong to a process that is about to lock it.


class ScratchFolder:
    """A folder under TMPDIR, locked for as long as its process and that one's forks live.

    Making one removes the unlocked folders that have the same `prefix`.
    """

    def __init__(self, prefix: str) -> None:
        _remove_abandoned(prefix)
        self.path = Path(tempfile.mkdtemp(prefix=prefix))
        self._lock()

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


def _remove_abandoned(prefix: str) -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                stat = os.fstat(descriptor)
                if stat.st_uid == os.getuid() and time.time() - stat.st_mtime > _UNLOCKED_SECONDS:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(path)
            finally:
                os.close(descriptor)
