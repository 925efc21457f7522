"""A private folder for one run of the server: its socket, counters and snapshots."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path

_PREFIX = "nightgate-serve-"


class RunFolder:
    def __init__(self) -> None:
        _remove_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        # Every forked process shares the lock. It also keeps systemd's cleaner out.
        fcntl.flock(os.open(self.path, os.O_RDONLY), fcntl.LOCK_EX)
        self.socket, self.state = self.path / "s", self.path / "state"
        self.counters, self.snapshots = self.path / "counters", self.path / "snapshots"
        self.counters.mkdir()

    def save_state(self, content: bytes) -> None:
        scratch = self.state.with_suffix(".new")
        scratch.write_bytes(content)
        scratch.replace(self.state)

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
