"""Turns the paths, folders and globs that a user names into the files of a table."""

import functools
import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from nightgate_core.buckets import mirror
from nightgate_core.buckets.paths import BucketPath, is_url, parse_location
from nightgate_core.errors import InputError
from nightgate_core.printable import listed
from nightgate_training.config.read_options import ReadOptions, checked
from nightgate_training.progress import counted, say
from nightgate_training.tables.buckets import local_matches
from nightgate_training.tables.delta import DELTA_LOG, newest_commit
from nightgate_training.tables.formats import open_source
from nightgate_training.tables.source import folded

_TABLE_NAME = re.compile(
    r"\.(csv|tsv|tab|parquet|pq|jsonl|ndjson|tfrecords?)(-\d+-of-\d+)?(\.gz)?$|^part-\d+$", re.I
)
# Backups, and files that are still being written or fetched.
_LEFTOVER_NAME = re.compile(
    r"(\.(bak|old|orig|te?mp|part|partial|crdownload|inprogress|_copying_)|~)$", re.I
)


def find_files(
    sources: Sequence[str | Path],
    options: ReadOptions = ReadOptions(),  # noqa: B008
) -> tuple[Path, ...]:
    """The table's files in the order given, each once. Says which files of a folder it skips.

    A Delta table counts as one file: the newest commit of its log. A file in a bucket is given as
    a placeholder, which `mirror.fill` downloads.
    """
    files: dict[str, Path] = {}
    options = checked(options)
    _versioned_format.cache_clear()
    for source in sources:
        if not (matches := _matches(source)):
            raise InputError(f"No file matches {source}.")
        for match in matches:
            for file in _tables_under(match, options) if match.is_dir() else [match]:
                if not file.is_file():
                    raise InputError(f"{file} is not a regular file. Save the table to one first.")
                _refuse_part_of_versioned_table(file)
                files.setdefault(os.path.realpath(file), file)
    if not files:
        raise InputError("No table was named.")
    return tuple(files.values())


def _matches(source: str | Path) -> list[Path]:
    location = parse_location(source) if is_url(str(source)) else Path(source).expanduser()
    if isinstance(location, BucketPath):
        matches = local_matches(location)
    elif location.exists():
        matches = [location]
    else:
        matches = sorted(map(Path, glob.glob(str(location), recursive=True)))  # noqa: PTH207
    # As a folder does, a wildcard passes over the marks that Spark and Hadoop leave beside a table.
    marks = {
        path
        for path in matches
        if path.name != location.name and path.is_file()
        if not path.stat().st_size or (_is_hidden(path.name) and not _is_hidden(location.name))
    }
    if marks:
        names = listed(sorted({path.name for path in marks}), 5)
        say(f"{source}: skipped {counted(len(marks), 'file')} as hidden or empty: {names}.")
    return [path for path in matches if path not in marks]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _tables_under(folder: Path, options: ReadOptions) -> list[Path]:
    found = list(_walk(folder, frozenset()))
    visible = [path for path, is_hidden in found if not is_hidden]
    # Jobs leave an empty file for a shard with no rows.
    filled = [path for path in visible if not path.is_file() or path.stat().st_size]
    tables = {p for p in filled if _TABLE_NAME.search(p.name) or p.parent.name == DELTA_LOG}
    tables.update(_oddly_named_tables([p for p in filled if p not in tables], tables, options))
    skipped = [
        str(path.relative_to(folder))
        for path, is_hidden in found
        if path not in tables and (not is_hidden or _TABLE_NAME.search(path.name))
    ]
    if not tables:
        others = f" It holds {listed(skipped, 5)}. To read one, name it." if skipped else ""
        raise InputError(f"{folder} holds no table.{others}")
    if skipped:
        say(
            f"{folder}: skipped {counted(len(skipped), 'file')} as hidden, empty, a copy, an "
            f"archive or another table: {listed(skipped, 5)}. To read one, name it too."
        )
    return [path for path in filled if path in tables]


def _walk(
    folder: Path, above: frozenset[Path], *, is_hidden: bool = False
) -> Iterator[tuple[Path, bool]]:
    """Each file in order of name, and whether it is hidden, as a writer's `_SUCCESS` is."""
    if (real := folder.resolve()) in above:  # A link leads back up.
        return
    if (folder / DELTA_LOG).is_dir():
        yield newest_commit(folder), is_hidden
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        if is_hidden:
            return
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
    for entry in entries:
        hides = is_hidden or _is_hidden(entry.name)
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real}, is_hidden=hides)
        else:
            yield folder / entry.name, hides


def _oddly_named_tables(others: list[Path], tables: set[Path], options: ReadOptions) -> list[Path]:
    """Files such as Hive's `000000_0` or `day3.txt`, if they have most of the table's columns.

    Those are the columns of its first or last file, or else those of most of `others`, by size.
    """

    def without_suffixes(path: Path) -> tuple[Path, str]:
        return path.parent, re.sub(r"(\.[A-Za-z]\w*)+$", "", path.name)

    def columns(path: Path) -> frozenset[str]:
        mirror.fill([path])
        try:
            return frozenset(map(folded, open_source(path, options).own_names))
        except InputError:
            return frozenset()

    if not others:
        return []
    originals = set(map(without_suffixes, tables))
    others = [
        path
        for path in others
        if path.is_file() and not _LEFTOVER_NAME.search(path.name)
        if without_suffixes(path) not in originals
    ]
    mirror.fill(others)
    candidates = {path: names for path in others if len(names := columns(path)) > 1}
    if not candidates:
        return []
    if tables:
        wanted = {columns(min(tables)), columns(max(tables))}
    else:
        sizes: Counter[frozenset[str]] = Counter()
        for path, names in candidates.items():
            sizes[names] += path.stat().st_size
        wanted = {sizes.most_common(1)[0][0]}
    # Columns come and go, and JSON leaves out a key that is null throughout a file.
    return [
        path
        for path, names in candidates.items()
        if any(2 * len(names & known) > len(names | known) for known in wanted)
    ]


def _refuse_part_of_versioned_table(file: Path) -> None:
    """Such a table keeps its deleted rows in files that look like any other."""
    if file.parent.name == DELTA_LOG or not (found := _versioned_format(file.absolute().parent)):
        return
    name, root = found
    advice = "Name that folder itself." if name == "Delta" else "Export it as Parquet or Delta."
    raise InputError(
        f"{file} is part of the {name} table {root}, whose files also hold deleted rows. {advice}"
    )


@functools.cache
def _versioned_format(folder: Path) -> tuple[str, Path] | None:
    """The format and the root of the versioned table that this folder belongs to."""
    if (folder / DELTA_LOG).is_dir():
        return "Delta", folder
    if (folder / ".hoodie").is_dir():
        return "Hudi", folder
    if folder.name == "data" and any((folder.parent / "metadata").glob("*.metadata.json")):
        return "Iceberg", folder.parent
    return None if folder.parent == folder else _versioned_format(folder.parent)
