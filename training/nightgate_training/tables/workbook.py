"""Reads one sheet of an Excel or OpenDocument workbook."""

import bisect
import contextlib
import csv
import datetime
import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec
import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from nightgate_core.errors import InputError
from nightgate_core.printable import listed, shown
from nightgate_training.config.read_options import ReadOptions
from nightgate_training.tables.cells import decimal_votes
from nightgate_training.tables.delimited import DelimitedSource

_VOTING_ROWS = 2000


class WorkbookSource(DelimitedSource):
    """One sheet. It is read as CSV, so that titles, totals and typed numbers mean the same."""

    unit = "row"
    shape = None  # Workbooks are never joined.

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, msgspec.structs.replace(options, delimiter=","))
        self._last_lines: list[int] = []  # Of each row. A cell may hold several lines.

    @contextlib.contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        yield io.StringIO(self._text)

    def number(self, place: int) -> int:
        return bisect.bisect_left(self._last_lines, place) + 1

    @cached_property
    def _text(self) -> str:
        stored = self._cells()
        # Stored numbers are spelled with the decimal mark of any that were typed as text.
        typed = [cell for row in stored[:_VOTING_ROWS] for cell in row if isinstance(cell, str)]
        has_commas = decimal_votes(pl.Series(typed, dtype=pl.String)) < 0
        mark = self.options.decimal or ("," if has_commas else ".")
        rows = [[_spelled(cell, mark) for cell in row] for row in stored]
        lines = (1 + sum(cell.count("\n") for cell in row) for row in rows)
        self._last_lines = list(itertools.accumulate(lines))
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def _cells(self) -> list[Sequence[object]]:
        try:
            with CalamineWorkbook.from_path(self.path) as book:
                sheet = self._sheet(book)
                # The empty rows above the table keep their numbers.
                above = sheet.start[0] if sheet.start else 0
                return [*([] for _ in range(above)), *sheet.to_python()]
        except (CalamineError, OSError) as error:
            raise InputError(f"{self.path} is damaged, or is not a workbook: {error}.") from error

    def _sheet(self, book: CalamineWorkbook) -> CalamineSheet:
        """The one that was asked for, or the first visible one that is more than a cover page."""
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted := self.options.sheet:
            if wanted not in book.sheet_names:
                raise InputError(
                    f"{self.path} has no sheet {shown(wanted)}. It has {listed(book.sheet_names)}."
                )
            names = [wanted]
        load = functools.partial(book.get_sheet_by_name, load_merged_cells=False)
        tables = (sheet for sheet in map(load, names) if min(sheet.width, sheet.height) > 1)
        sheet = next(tables, None) or load((names or book.sheet_names)[0])
        if others := [name for name in names if name != sheet.name]:
            self.notes.append(
                f"{self.path}: read the sheet {shown(sheet.name)}, and not {listed(others, 5)}. "
                "--sheet picks another."
            )
        return sheet


def _spelled(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):  # A workbook stores every number as a float, ids too.
        return repr(cell).removesuffix(".0").replace(".", decimal_mark)
    return str(cell).replace("\r\n", "\n").replace("\r", "\n")
