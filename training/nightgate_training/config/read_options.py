"""The options for reading a table.

They are kept out of `tables`, so that the command line can start without importing Polars.
"""

import codecs
from typing import Literal

import msgspec
from msgspec import Struct

from nightgate_core.errors import InputError

Kind = Literal["number", "category", "date", "text"]


class ReadOptions(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What the user said about the files. An option that is None is worked out from each file."""

    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    column_names: tuple[str, ...] = ()  # For files that have no header.
    skip_lines: int | None = None
    encoding: str = "utf-8"
    missing: tuple[str, ...] = ()  # Beyond the usual spellings.
    sheet: str | None = None  # Of a workbook.
    skip_bad_rows: bool = False


def checked(options: ReadOptions) -> ReadOptions:
    """The options in their standard spellings. Raises if one cannot be used."""
    delimiter = "\t" if options.delimiter in ("tab", "\\t") else options.delimiter
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise InputError(f"--delimiter takes one ASCII character or 'tab', not {delimiter!r}.")
    if options.skip_lines is not None and options.skip_lines < 0:
        raise InputError(f"--skip-lines cannot be negative, and is {options.skip_lines}.")
    if not all(options.column_names):
        raise InputError("--column-names has an empty name.")
    try:
        " ".encode(options.encoding)
    except LookupError as error:
        raise InputError(f"--encoding: {options.encoding!r} is not a text encoding.") from error
    encoding = codecs.lookup(options.encoding).name
    return msgspec.structs.replace(options, delimiter=delimiter, encoding=encoding)
