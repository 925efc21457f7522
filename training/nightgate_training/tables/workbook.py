"""Reads one sheet of an Excel or OpenDocument workbook."""

import bisect
import contextlib
import csv
import datetime
import io
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from nightgate_core.errors import InputError
from nightgate_training.config.read_options import ReadOptions
from nightgate_training.tables.delimited import DelimitedSource
from nightgate_training.tables.source import listed, shown


class WorkbookSource(DelimitedSource):
    """The sheet is read as CSV, so that titles, totals and typed numbers follow the same rules."""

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
        rows = [list(map(self._spelled, row)) for row in self._cells()]
        lines = (1 + sum(cell.count("\n") for cell in row) for row in rows)
        self._last_lines = list(itertools.accumulate(lines))
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def _cells(self) -> list[Sequence[object]]:
        try:
            with CalamineWorkbook.from_path(self.path) as book:
                sheet = book.get_sheet_by_name(self._sheet_name(book), load_merged_cells=False)
                # The empty rows above the table keep their numbers.
                above = sheet.start[0] if sheet.start else 0
                return [*([] for _ in range(above)), *sheet.to_python()]
        except (CalamineError, OSError) as error:
            raise InputError(f"{self.path} is damaged, or is not a workbook: {error}.") from error

    def _sheet_name(self, book: CalamineWorkbook) -> str:
        if wanted := self.options.sheet:
            if wanted not in book.sheet_names:
                raise InputError(
                    f"{self.path} has no sheet {shown(wanted)}. It has {listed(book.sheet_names)}."
                )
            return wanted
        visible = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
        first, *others = list(visible) or book.sheet_names
        if others:
            self.notes.append(
                f"{self.path}: read the sheet {shown(first)}, and not {listed(others, 5)}. "
                "--sheet picks another."
            )
        return first

    def _spelled(self, cell: object) -> str:
        if isinstance(cell, datetime.timedelta):
            cell = cell.total_seconds()
        if isinstance(cell, float):  # A workbook stores every number as a float, ids too.
            return repr(cell).removesuffix(".0").replace(".", self.options.decimal or ".")
        return str(cell).replace("\r\n", "\n").replace("\r", "\n")
