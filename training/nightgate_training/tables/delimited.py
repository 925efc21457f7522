"""CSV and TSV.

Polars parses a block of lines if each is one regular row. The `csv` module takes any other block,
because it knows each row's line and length, where Polars would fill a short row with nulls.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO

import polars as pl

from nightgate_core.errors import InputError
from nightgate_training.tables.layout import TextLayout, find_layout
from nightgate_training.tables.source import CHUNK_BYTES, PLACE, Source, shown

MAX_LINE_CHARACTERS = 16 << 20
_HEAD_LINES = 200
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale?|итого|合计|合計):?", re.I)

csv.field_size_limit(MAX_LINE_CHARACTERS)


class DelimitedSource(Source):
    @cached_property
    def layout(self) -> TextLayout:
        with self.open_text() as stream:
            count = _HEAD_LINES + (self.options.skip_lines or 0)
            lines = list(itertools.islice(iter(lambda: self._line(stream), ""), count))
        if lines and "\0" in lines[0]:
            raise InputError(
                f"{self.path} is not a text table. If it is UTF-16, pass --encoding utf-16-le."
            )
        try:
            layout = find_layout(lines, self.options, str(self.path))
        except csv.Error as error:
            raise InputError(f"{self.path} is not a text table: {error}.") from error
        if layout.titles:
            self.notes.append(
                f"{self.path}: skipped {len(layout.titles)} line(s) above the data, "
                f"starting with {shown(layout.titles[0])}."
            )
        self.may_group_with_points = layout.delimiter == ";"
        return layout

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    def chunks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        line = self.layout.lines_before_data
        with self.open_text() as stream:
            for _ in range(line):
                stream.readline()
            block = self._block(stream)
            while block:
                if (frame := self._parse_regular(block, line)) is not None:
                    line += len(frame)
                else:
                    frame, line = self._parse_irregular(block, line, stream)
                block = self._block(stream)
                frame = self._data_rows(frame)
                yield (frame if block else self._without_totals(frame)).select(*names, PLACE)

    def _line(self, stream: IO[str]) -> str:
        line = stream.readline(MAX_LINE_CHARACTERS)
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(f"{self.path} has a line of over {MAX_LINE_CHARACTERS:,} characters.")
        return line

    def _block(self, stream: IO[str]) -> str:
        block = stream.read(CHUNK_BYTES) + self._line(stream)
        return block + "\n" if block and not block.endswith("\n") else block

    def _parse_regular(self, block: str, line: int) -> pl.DataFrame | None:
        delimiter, names, width = self.layout.delimiter, self.names, self.layout.width
        has_quotes = '"' in block
        if has_quotes:
            mark = rf"\x{ord(delimiter):02x}"
            regular = rf'\A(?:(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)[{mark}\n])*\z'
            if not pl.Series([block]).str.contains(regular).item():
                return None
        unnamed = [f"\0{index}" for index in range(len(names), width)]
        try:
            frame = pl.read_csv(
                block.encode(),
                has_header=False,
                separator=delimiter,
                quote_char='"' if has_quotes else None,
                schema=dict.fromkeys([*names, *unnamed], pl.String),
            )
        except pl.exceptions.PolarsError:
            return None
        if frame[:, -1].has_nulls():  # An empty last cell, or a short row.
            delimiters = (width - 1) * len(frame)
            if has_quotes:
                quoted = (cells.str.count_matches(delimiter, literal=True) for cells in frame)
                delimiters += sum(int(counts.sum()) for counts in quoted)
            if delimiters != block.count(delimiter) or any(frame[n].count() for n in unnamed):
                return None
        elif unnamed:
            return None
        places = pl.int_range(line + 1, line + 1 + len(frame), eager=True)
        return frame.drop(unnamed).with_columns(places.alias(PLACE))

    def _parse_irregular(self, block: str, line: int, rest: IO[str]) -> tuple[pl.DataFrame, int]:
        """Reads on into `rest` if the block ends inside quotes. Also returns the last line read."""
        count, width = block.count("\n"), len(self.names)
        end = "\0end"  # Only a quote that is never closed takes this in.
        lines = itertools.chain(io.StringIO(block), iter(lambda: self._line(rest), ""), [end])
        reader = csv.reader(lines, delimiter=self.layout.delimiter, skipinitialspace=True)
        rows, places = [], []
        while reader.line_num < count:
            place = line + reader.line_num + 1
            try:
                cells = next(reader)
            except csv.Error:
                cells = [end]
            if cells and cells[-1].endswith(end):
                raise InputError(f"{self.at(place)}: a quote opens here and is never closed.")
            if len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip()):
                rows.append(cells[:width])
                places.append(place)
            elif "".join(cells).strip():
                self.reject(place, self._wrong_length(cells))
        frame = pl.DataFrame(rows, dict.fromkeys(self.names, pl.String), orient="row")
        return frame.with_columns(pl.Series(PLACE, places, pl.Int64)), line + reader.line_num

    def _wrong_length(self, cells: list[str]) -> str:
        delimiter = self.layout.delimiter
        cause = (
            f"Put quotes around cells that hold {delimiter!r}, or set --delimiter."
            if len(cells) > len(self.names)
            else "The file may be cut short."
        )
        return (
            f"{shown(delimiter.join(cells))} has {len(cells)} cell(s), and the table has "
            f"{len(self.names)} columns. {cause}"
        )

    def _data_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Without blank rows, and without the headers of files that were joined end to end."""
        first = frame[:, 0].fill_null("").str.strip_chars().str.strip_prefix("\ufeff")
        if not first.is_in(["", self.names[0]]).any():
            return frame
        cells = {
            name: pl.nth(index).fill_null("").str.strip_chars().str.strip_prefix("\ufeff")
            for index, name in enumerate(self.names)
        }
        is_blank, is_header = frame.select(
            blank=pl.all_horizontal(cell == "" for cell in cells.values()),
            header=pl.all_horizontal(cell == name for name, cell in cells.items()),
        )
        if is_header.any():
            self.drop("a repeat of the header", frame[PLACE].filter(is_header).to_list())
        return frame.filter(~(is_blank | is_header))

    def _without_totals(self, frame: pl.DataFrame) -> pl.DataFrame:
        if len(frame) < 3:
            return frame
        cells = next((column for column in frame if column[-1]), frame[PLACE]).cast(pl.String)
        if _TOTAL.fullmatch(cells[-1].strip()) and (cells == cells[-1]).sum() == 1:
            self.reject(frame[PLACE][-1], f"{shown(cells[-1])} starts a row of totals, not data.")
            return frame[:-1]
        return frame
