"""Turns the user's paths into files, and each file into a source of the right format."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from nightgate_core.data.tfrecord import starts_with_record
from nightgate_core.errors import InputError
from nightgate_training.config.read_options import ReadOptions
from nightgate_training.tables.delimited import DelimitedSource
from nightgate_training.tables.json_lines import JsonLinesSource
from nightgate_training.tables.parquet import ParquetSource
from nightgate_training.tables.records import RecordSource
from nightgate_training.tables.source import Source, open_bytes

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
# Zip and xlsx, xls, zstd, xz and bzip2.
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY")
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
    """By content, so that shards need no suffix. The suffix speaks for a damaged file."""
    with open_bytes(path) as stream:
        head = stream.read(64)
    name = path.name.lower().removesuffix(".gz")
    if head.startswith(b"PAR1\x15") or name.endswith((".parquet", ".pq")):
        return ParquetSource(path, options)
    if starts_with_record(head) or name.endswith((".tfrecord", ".tfrecords")):
        return RecordSource(path, options)
    if _JSON_START.match(head) or name.endswith((".jsonl", ".ndjson", ".json")):
        return JsonLinesSource(path, options)
    if head.startswith(_ARCHIVES):
        raise InputError(
            f"{path} is a workbook or an archive. Save it as CSV, unpack it, or use gzip."
        )
    return DelimitedSource(path, options)
