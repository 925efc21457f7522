"""The options for reading a table.

They are kept out of `tables`, so that the command line can start without importing Polars.
"""

from typing import Literal

from msgspec import Struct

Kind = Literal["number", "category", "date"]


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
