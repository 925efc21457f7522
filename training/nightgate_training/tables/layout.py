"""Finds the delimiter and the header among the first lines of a text table."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nightgate_core.data.values import MISSING_SPELLINGS
from nightgate_core.errors import InputError
from nightgate_core.printable import listed, shown
from nightgate_training.config.read_options import ReadOptions
from nightgate_training.tables.cells import MISSING_NUMBER_SPELLINGS

# On a tie the earlier wins: in `1,5;2,5` the commas mark decimals.
_DELIMITERS = "\t;,|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_RULE = re.compile(r"[-=\u2013\u2014]+")
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/ T-]*(e[-+]?\d+)?", re.IGNORECASE)
_QUESTION = re.compile(r".*\?.*|\S+( \S+){3,}|\{\"ImportId\".*", re.DOTALL)
_MAX_EXTRA_HEADERS = 2  # Qualtrics writes each question, and then its id.


@dataclass(frozen=True)
class TextLayout:
    """Where the table is in a text file, and how its cells are separated."""

    delimiter: str
    names: tuple[str, ...]
    width: int  # Cells on a usual line, which may end in empty ones that have no name.
    lines_before_data: int
    titles: tuple[str, ...]  # Lines above the table that were skipped without being asked.


@dataclass(frozen=True)
class _Row:
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        return max(index for index, cell in enumerate(self.cells, 1) if cell)

    @property
    def values(self) -> set[int]:
        """Where it holds a number or a date."""
        return {index for index, cell in enumerate(self.cells) if _VALUE.fullmatch(cell)}


def find_layout(lines: Sequence[str], options: ReadOptions, file: str) -> TextLayout:
    skipped, delimiter = options.skip_lines or 0, options.delimiter
    if not skipped and lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        skipped, delimiter = 1, delimiter or hint[1]
    readings = {mark: _rows(lines, skipped, mark) for mark in delimiter or _DELIMITERS}
    delimiter = max(readings, key=lambda mark: (_agreement(readings[mark]), mark == ","))
    if delimiter == "," and _agreement(readings.get(";", [])) == _agreement(readings[","]) > 0:
        delimiter = ";"
    rows = readings[delimiter]
    if not rows:
        raise InputError(f"{file} is empty.")
    width = _usual_width(rows)
    if options.column_names:
        names = options.column_names
        start = next((at for at, row in enumerate(rows) if len(row.cells) >= len(names)), 0)
        is_header = [c.lower() for c in rows[start].cells] == [name.lower() for name in names]
        end = rows[start].last_line if is_header else rows[start].first_line - 1
    else:
        start = 0 if options.skip_lines is not None else _header_index(rows, width, file)
        header = rows[start]
        end = header.last_line
        names = tuple(
            unicodedata.normalize("NFC", cell) or f"column_{number}"
            for number, cell in enumerate(header.cells[: header.reach], 1)
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{file}, line {rows[start].first_line}: more than one column is named "
            f"{listed(repeated)}. Rename them, or say where the header is with --skip-lines."
        )
    skipped_rows = list(rows[:start])
    # Dashes under the header are a rule, or the units of columns that have none.
    below = next((row for row in rows if row.first_line > end), None)
    if below and len(names) > 1 and _RULE.fullmatch("".join(below.cells)):
        skipped_rows.append(below)
        end = below.last_line
    if options.skip_lines is None and not options.column_names:
        for extra in _extra_headers([row for row in rows if row.first_line > end], options):
            skipped_rows.append(extra)
            end = extra.last_line
    titles = tuple(lines[row.first_line - 1].strip() for row in skipped_rows)
    return TextLayout(delimiter, names, max(width, len(names)), end, titles)


def _rows(lines: Sequence[str], skipped: int, delimiter: str) -> list[_Row]:
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    rows, first_line = [], skipped + 1
    for cells in reader:
        row = _Row(first_line, skipped + reader.line_num, [cell.strip() for cell in cells])
        first_line = row.last_line + 1
        if row.filled:
            rows.append(row)
    return rows


def _usual_width(rows: Sequence[_Row]) -> int:
    """Weighted by width, so that a few notes above a short table do not outvote it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: counts[width] * min(width, 8), default=0)


def _agreement(rows: Sequence[_Row]) -> int:
    width = _usual_width(rows)
    return sum(len(row.cells) == width for row in rows) if width > 1 else 0


def _header_index(rows: Sequence[_Row], width: int, file: str) -> int:
    """Titles and notes fill fewer cells than a header does, even when padded with delimiters."""
    reach = max(row.reach for row in rows if len(row.cells) == width)
    wide = (at for at, row in enumerate(rows) if row.filled > reach / 2 or _is_indexed(row, reach))
    start = next(wide, 0)
    # A row of group names, or a note as wide as a narrow table, gives way to a fuller header.
    while start + 2 < len(rows) and _is_better_header(*rows[start : start + 3]):
        start += 1
    header, body = rows[start], rows[start + 1 :]
    numeric = set().union(*(row.values for row in body[:20])) or header.values
    if len(header.values & numeric) * 2 > len(numeric) and not _is_numbered(header):
        raise InputError(
            f"{file}, line {header.first_line}: {shown(', '.join(header.cells))} looks like data, "
            "not a header. Name the columns with --column-names A,B,C. If it is the header, "
            f"say so with --skip-lines {header.first_line - 1}."
        )
    return start


def _extra_headers(body: Sequence[_Row], options: ReadOptions) -> Sequence[_Row]:
    """The rows under a header that hold a survey's questions or the columns' units, not data."""
    missing = {
        word.lower() for word in (*MISSING_SPELLINGS, *MISSING_NUMBER_SPELLINGS, *options.missing)
    }
    data = body[_MAX_EXTRA_HEADERS:]
    if len(data) < 3 or body[0].values:  # A row with a number or a date in it is data.
        return []
    columns = [
        [cell for cell in cells if cell.lower() not in missing]
        for cells in itertools.zip_longest(*(row.cells for row in data), fillvalue="")
    ]

    def is_header(row: _Row) -> bool:
        # One word among numbers may be a slip. Two, a question or a word by itself are not.
        misfits, is_alone = 0, row.filled == 1 < len(row.cells)
        for cell, below in zip(row.cells, columns, strict=False):
            holds_values = bool(below) and all(map(_VALUE.fullmatch, below))
            if cell.lower() in missing:
                continue
            if cell in below:
                return False
            if holds_values:
                misfits += bool(_QUESTION.fullmatch(cell)) + _is_word(cell) * (1 + is_alone)
            else:  # SurveyMonkey writes this word under each closed question.
                is_question = _QUESTION.fullmatch(cell) and not any(map(_QUESTION.fullmatch, below))
                misfits += bool(is_question) or cell == "Response"
        has_dashes = any(map(_RULE.fullmatch, row.cells))  # For the columns that have no unit.
        return not row.values and misfits + (misfits and has_dashes) >= 2

    return list(itertools.takewhile(is_header, body[:_MAX_EXTRA_HEADERS]))


def _is_word(cell: str) -> bool:
    """A word or a sign such as `%`, and not a number written in some other way."""
    return any(map(str.isalpha, cell)) or not any(map(str.isdecimal, cell))


def _is_indexed(row: _Row, reach: int) -> bool:
    """pandas writes no name above its index."""
    return row.reach == reach and row.filled == reach - 1 and not row.cells[0]


def _is_better_header(row: _Row, below: _Row, data: _Row) -> bool:
    is_patchy = row.filled < below.filled and not _is_indexed(row, below.reach)
    is_set_apart = below.first_line > row.last_line + 1 or bool(row.values)
    has_repeats = len(set(filter(None, row.cells))) < row.filled
    return (is_patchy or is_set_apart or has_repeats) and not below.values and bool(data.values)


def _is_numbered(header: _Row) -> bool:
    """Columns named 0, 1, 2 or 2022, 2023, 2024."""
    cells = [header.cells[index] for index in sorted(header.values)]
    return (
        len(cells) > 2
        and all(cell.isdecimal() and len(cell) < 6 for cell in cells)
        and (cells[0] == "0" or len(cells[0]) == 4)
        and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(cells))
    )
