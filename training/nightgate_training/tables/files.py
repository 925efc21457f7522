"""Turns the user's paths into files, and each file into a source of the right format."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from nightgate_core.errors import InputError
from nightgate_training.read_options import ReadOptions
from nightgate_training.tables.delimited import DelimitedSource
from nightgate_training.tables.source import Source

_TABLE_NAME = re.compile(
    r"\.(csv|tsv|tab|parquet|pq|jsonl|ndjson|tfrecords?)(-\d+-of-\d+)?(\.gz)?$|^part-\d+$", re.I
)


def find_files(sources: Sequence[str | Path]) -> tuple[Path, ...]:
    """In the order given, each file once."""
    files: dict[Path, Path] = {}
    for source in sources:
        path = Path(source).expanduser()
        pattern = glob.escape(str(path)) if path.exists() else str(path)
        matches = sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
        if not matches:
            raise InputError(f"No file matches {source}.")
        for match in matches:
            for file in _tables_under(match) if match.is_dir() else [match]:
                if not file.is_file():
                    raise InputError(f"{file} is not a regular file. Save the table to one first.")
                files.setdefault(file.resolve(), file)
    if not files:
        raise InputError("No table was named.")
    return tuple(files.values())


def _tables_under(folder: Path) -> list[Path]:
    """Hidden names, and those such as `_SUCCESS` and `_temporary`, are a writer's own."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if _TABLE_NAME.search(path.name)
        and not path.is_dir()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(
            f"{folder} holds no .csv, .tsv, .parquet, .jsonl or .tfrecord file. "
            "Name other files directly, or with a glob."
        )
    return found


def open_source(path: Path, options: ReadOptions) -> Source:
    return DelimitedSource(path, options)
