"""Finds a table's files in a bucket.

Each becomes a local placeholder of the right name, size and time, so that the rules for a local
folder choose among them. Only those that are then read are downloaded.
"""

import contextlib
import fnmatch
import re
from pathlib import Path

from nightgate_core.buckets import mirror
from nightgate_core.buckets.connections import in_parallel
from nightgate_core.buckets.failures import BucketRefusal
from nightgate_core.buckets.paths import BucketPath, Entry
from nightgate_training.tables.delta import DELTA_LOG

_WILDCARD = re.compile(r"[*?\[]")
_DEPTHS = "**"

Matches = dict[BucketPath, Entry | None]  # None stands for a folder.


def local_matches(source: BucketPath) -> list[Path]:
    """The placeholder of each file or folder that an object's name, a folder or a glob names."""
    matches = _named(source)
    if not matches and _WILDCARD.search(source.key):
        matches = _matching(BucketPath(source.scheme, source.bucket), source.key.split("/"))
    objects = {path: entry for path, entry in matches.items() if entry}
    folders = [path for path, entry in matches.items() if not entry]
    for folder, files in zip(folders, in_parallel(BucketPath.walk, folders), strict=True):
        objects |= {folder / name: entry for name, entry in files.items()}
    mirror.add_placeholders(objects)
    in_parallel(_note_versioned_table, {above for path in matches for above in _above(path)})
    return [path for path in sorted(map(mirror.path_of, matches)) if path.exists()]


def _named(source: BucketPath) -> Matches:
    with contextlib.suppress(BucketRefusal):  # The credentials may reach only inside a folder.
        if (entry := source.entry()) and entry.size:
            return {source: entry}
    if source.is_dir():
        return {source: None}
    return {source: entry} if (entry := source.entry()) else {}


def _matching(folder: BucketPath, parts: list[str]) -> Matches:
    """Lists only the folders that the pattern can reach."""
    while len(parts) > 1 and not _WILDCARD.search(parts[0]):
        folder, parts = folder / parts[0], parts[1:]
    if parts == [_DEPTHS]:
        return {folder: None}
    if parts[0] == _DEPTHS:
        found: Matches = {}
        for name, entry in folder.walk().items():
            names = name.split("/")
            for depth in (n for n in range(1, len(names) + 1) if _fits(names[:n], parts)):
                found[folder / "/".join(names[:depth])] = entry if depth == len(names) else None
        return found
    listing = folder.listing()
    inner = [folder / name for name in listing.folders if _fits([name], parts[:1])]
    if len(parts) > 1:
        each = in_parallel(lambda path: _matching(path, parts[1:]), inner)
        return {path: entry for matches in each for path, entry in matches.items()}
    files = {folder / name: e for name, e in listing.files.items() if _fits([name], parts)}
    return files | dict.fromkeys(inner)


def _fits(names: list[str], parts: list[str]) -> bool:
    """As in a shell, a wildcard passes over hidden names, and `**` is any number of folders."""
    if not (names and parts):
        return not names and set(parts) <= {_DEPTHS}
    is_visible = not names[0].startswith(".") or parts[0].startswith(".")
    if parts[0] == _DEPTHS:
        return _fits(names, parts[1:]) or (is_visible and _fits(names[1:], parts))
    return is_visible and fnmatch.fnmatchcase(names[0], parts[0]) and _fits(names[1:], parts[1:])


def _above(path: BucketPath) -> list[BucketPath]:
    return [path.parent, *_above(path.parent)] if path.key else []


def _note_versioned_table(folder: BucketPath) -> None:
    """Copies the signs of a Delta, Hudi or Iceberg table, so that naming a part is refused."""
    with contextlib.suppress(BucketRefusal):  # The credentials may not reach so far up.
        for sign in (folder / DELTA_LOG, folder / ".hoodie"):
            if sign.is_dir():
                mirror.path_of(sign).mkdir(parents=True, exist_ok=True)
        if mirror.path_of(folder / "data").is_dir():
            files = (metadata := folder / "metadata").listing().files.items()
            mirror.add_placeholders({metadata / n: e for n, e in files if n.endswith(".json")})
