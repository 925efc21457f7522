"""Turns what a user gave as a model's location into a version store, and finds models."""

import os
from collections.abc import Collection
from pathlib import Path

from nightgate_core.buckets.failures import BucketError
from nightgate_core.buckets.paths import BucketPath, Location, parse_location
from nightgate_core.errors import Code
from nightgate_core.versions.directory import DirectoryStore, numbered_folders
from nightgate_core.versions.store import PRIVATE_FOLDER, VersionStore, is_version_name

# An automounter or a sleeping disk can take half a minute, and a command has only one try.
COMMAND_DEADLINE_SECONDS = 60


def open_store(
    location: str | Location,
    state_dir: Path | None = None,
    deadline_seconds: float = COMMAND_DEADLINE_SECONDS,
) -> VersionStore:
    """Touches nothing. `state_dir` is a server's, and defaults to the same one as a server does."""
    state_dir = state_dir or default_state_dir()
    if isinstance(base := parse_location(location), BucketPath):
        from nightgate_core.versions.bucket import BucketStore  # Only buckets pay for it.

        return BucketStore(base, state_dir, deadline_seconds)
    return DirectoryStore(base, state_dir, deadline_seconds)


def holds_any(folder: Location, names: Collection[str]) -> bool:
    """Whether a file or a folder with one of these names is directly inside `folder`."""
    if isinstance(folder, BucketPath):
        listing = folder.listing()
        return not {*listing.folders, *listing.files}.isdisjoint(names)
    return any((folder / name).exists() for name in names)


def bases_in(parent: Location, known: Collection[Location] = ()) -> list[Location]:
    """The models' folders inside `parent`, but for those in `known`. A base holds none."""
    if isinstance(parent, BucketPath):
        if _marks_a_base(names := parent.listing().folders):
            return []
    elif _is_base(parent):
        return []
    else:
        names = os.listdir(parent)  # noqa: PTH208
    children = (parent / name for name in sorted(names) if not name.startswith("."))
    return [child for child in children if child not in known and _is_readable_base(child)]


def _is_readable_base(folder: Location) -> bool:
    try:
        if isinstance(folder, BucketPath):
            return _marks_a_base(folder.listing().folders)
        return folder.is_dir() and _is_base(folder)
    except PermissionError:  # Such as lost+found, at the top of a volume.
        return False
    except BucketError as error:
        if error.code == Code.UNAVAILABLE:
            raise
        return False


def _is_base(folder: Path) -> bool:
    return bool(numbered_folders(folder)) or (folder / PRIVATE_FOLDER).is_dir()


def _marks_a_base(folder_names: list[str]) -> bool:
    return PRIVATE_FOLDER in folder_names or any(map(is_version_name, folder_names))


def default_state_dir() -> Path | None:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "nightgate") if Path(home).is_absolute() else None
