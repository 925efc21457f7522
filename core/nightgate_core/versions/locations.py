"""Turns what a user gave as a model's location into a version store."""

import os
import re
from pathlib import Path

from nightgate_core.errors import InputError
from nightgate_core.versions.directory import DirectoryStore
from nightgate_core.versions.store import VersionStore

# An automounter or a sleeping disk can take half a minute, and a command has only one try.
COMMAND_DEADLINE_SECONDS = 60
# `Path` makes one slash of the two after a scheme, and a job file puts its own folder in front.
_URL = re.compile(r"(^|/)[A-Za-z][A-Za-z0-9+]+:/")


def open_store(
    location: str | Path,
    state_dir: Path | None = None,
    deadline_seconds: float = COMMAND_DEADLINE_SECONDS,
) -> VersionStore:
    """Touches nothing. `state_dir` is a server's, and defaults to the same one as a server does."""
    return DirectoryStore(local_path(location), state_dir or default_state_dir(), deadline_seconds)


def local_path(location: str | Path) -> Path:
    text = str(location).removeprefix("file://")
    if _URL.search(text) or "\0" in text:
        raise InputError(
            f"{text!r} is not a local path. Use a folder, and sync it with the bucket."
        )
    return Path(os.path.expanduser(text))  # noqa: PTH111


def default_state_dir() -> Path | None:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "nightgate") if Path(home).is_absolute() else None
