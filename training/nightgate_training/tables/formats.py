"""Tells a file's format, and opens it as the matching kind of `Source`."""

import re
from pathlib import Path

from nightgate_core.data.tfrecord import starts_with_record
from nightgate_core.errors import InputError
from nightgate_training.config.read_options import ReadOptions
from nightgate_training.tables.delimited import DelimitedSource
from nightgate_training.tables.delta import DELTA_LOG, DeltaSource
from nightgate_training.tables.json_rows import JsonArraySource, JsonLinesSource
from nightgate_training.tables.records import RecordSource
from nightgate_training.tables.source import Source, open_bytes
from nightgate_training.tables.workbook import WorkbookSource

_JSON_OBJECT = re.compile(r'\ufeff?\s*\{\s*"')
_JSON_ARRAY = re.compile(r"\ufeff?\s*\[\s*[{\]]")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Zip, and the container of old Excel.
_ARCHIVE_STARTS = (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY")  # zstd, xz and bzip2.


def open_source(path: Path, options: ReadOptions, previous: Source | None = None) -> Source:
    """The content decides, so that shards need no suffix. The suffix speaks for a damaged file.

    `previous` is the table's file before this one, which probably has the same layout.
    """
    if path.parent.name == DELTA_LOG:
        return DeltaSource(path, options)
    with open_bytes(path) as stream:
        head = stream.read(64)
    name = path.name.lower().removesuffix(".gz")
    if head.startswith(b"PAR1\x15") or name.endswith((".parquet", ".pq")):
        from nightgate_training.tables.parquet import ParquetSource  # Arrow is slow to import.

        return ParquetSource(path, options)
    if starts_with_record(head) or name.endswith((".tfrecord", ".tfrecords")):
        return RecordSource(path, options)
    text = head.decode(options.encoding, "ignore")
    if _JSON_ARRAY.match(text):
        return JsonArraySource(path, options)
    if _JSON_OBJECT.match(text) or name.endswith((".jsonl", ".ndjson", ".json")):
        return JsonLinesSource(path, options)
    if head.startswith(_WORKBOOK_STARTS) and name.endswith(_WORKBOOK_SUFFIXES):
        return WorkbookSource(path, options)
    if head.startswith(_WORKBOOK_STARTS + _ARCHIVE_STARTS):
        raise InputError(
            f"{path} is an archive. Unpack it, or compress it with gzip. If it is a workbook, "
            f"its name must end in one of {', '.join(_WORKBOOK_SUFFIXES)}."
        )
    return DelimitedSource(path, options, previous)
