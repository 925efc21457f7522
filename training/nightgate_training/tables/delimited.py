"""Reads CSV and TSV files.

Polars parses a block of lines if each is one regular row. The `csv` module takes any other block,
because it knows each row's line and length, where Polars would fill a short row with nulls.
"""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Self

import polars as pl

from nightgate_core.errors import InputError
from nightgate_core.printable import shown
from nightgate_training.config.read_options import ReadOptions
from nightgate_training.tables.layout import TextLayout, find_layout
from nightgate_training.tables.source import CHUNK_BYTES, PLACE, Joined, Source, numbered

MAX_LINE_CHARACTERS = 16 << 20
_HEAD_LINES = 200
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale?|итого|合计|合計):?", re.I)

csv.field_size_limit(MAX_LINE_CHARACTERS)


class DelimitedSource(Source):
    """A text file of delimited cells, read in blocks of whole lines."""

    def __init__(self, path: Path, options: ReadOptions, previous: Source | None = None) -> None:
        """If `previous` starts with the same header, its layout is taken over without a search."""
        super().__init__(path, options)
        self._previous = previous if type(previous) is DelimitedSource else None
        self._header: str | None = None  # Its first line, if that is all there is above the data.

    @cached_property
    def layout(self) -> TextLayout:
        with self.open_text() as stream:
            first = self._line(stream)
            if self._previous and self._previous._header == first:
                self._header = first
                self.may_group_with_points = self._previous.may_group_with_points
                return self._previous.layout
            count = _HEAD_LINES + (self.options.skip_lines or 0)
            lines = [first, *itertools.islice(iter(lambda: self._line(stream), ""), count)]
        if "\0" in first:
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
        if layout.lines_before_data == 1 and not layout.titles and len(lines) > 1:
            self._header = first
        return layout

    @property
    def own_names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def shape(self) -> Hashable:
        return self.layout.delimiter, self.layout.names, self.layout.width

    @classmethod
    def join(cls, sources: Sequence[Self], names: list[str]) -> Joined | None:
        bodies = []
        for source in sources:
            with source._open_data() as stream:
                body = stream.read(CHUNK_BYTES)
            if len(body) == CHUNK_BYTES:
                return None
            body = body.rstrip("\n")
            if _TOTAL.match(body.rpartition("\n")[2].lstrip(' "' + source.layout.delimiter)):
                return None
            bodies.append(body and body + "\n")
        rows = [body.count("\n") for body in bodies]
        frame = sources[0]._parse_regular("".join(bodies), 0)
        if frame is None or len(sources[0]._data_rows(frame)) != sum(rows):
            return None
        return Joined({name: frame[name] for name in names}, rows)

    @contextlib.contextmanager
    def _open_data(self) -> Iterator[IO[str]]:
        with self.open_text() as stream:
            for _ in range(self.layout.lines_before_data):
                stream.readline()
            yield stream

    def own_chunks(self, names: list[str]) -> Iterator[pl.DataFrame]:
        line = self.layout.lines_before_data
        with self._open_data() as stream:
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
        delimiter, names, width = self.layout.delimiter, self.own_names, self.layout.width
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
        return frame.drop(unnamed).with_columns(numbered(line + 1, len(frame)))

    def _parse_irregular(self, block: str, line: int, rest: IO[str]) -> tuple[pl.DataFrame, int]:
        """Reads on into `rest` if the block ends inside quotes. Also returns the last line read."""
        count, width = block.count("\n"), len(self.own_names)
        end = "\0end"  # Only a quote that is never closed takes this in.
        lines = itertools.chain(io.StringIO(block), iter(lambda: self._line(rest), ""), [end])
        reader = csv.reader(lines, delimiter=self.layout.delimiter, skipinitialspace=True)
        rows, places, faults = [], [], {}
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
                faults[place] = cells
        if faults:
            fault = self._wrong_length(next(iter(faults.values())))
            self.reject(list(faults), fault, among=len(rows) + len(faults))
        frame = pl.DataFrame(rows, dict.fromkeys(self.own_names, pl.String), orient="row")
        return frame.with_columns(pl.Series(PLACE, places, pl.Int64)), line + reader.line_num

    def _wrong_length(self, cells: list[str]) -> str:
        delimiter = self.layout.delimiter
        cause = (
            f"Put quotes around cells that hold {delimiter!r}, or set --delimiter."
            if len(cells) > len(self.own_names)
            else "The file may be cut short."
        )
        return (
            f"{shown(delimiter.join(cells))} has {len(cells)} cell(s), and the table has "
            f"{len(self.own_names)} columns. {cause}"
        )

    def _data_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Without blank rows, and without the headers of files that were joined end to end."""
        first = frame[:, 0].fill_null("").str.strip_chars().str.strip_prefix("\ufeff")
        if not first.is_in(["", self.own_names[0]]).any():
            return frame
        cells = {
            name: pl.nth(index).fill_null("").str.strip_chars().str.strip_prefix("\ufeff")
            for index, name in enumerate(self.own_names)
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
            fault = f"{shown(cells[-1])} starts a row of totals, not data."
            self.reject([frame[PLACE][-1]], fault, among=len(frame))
            return frame[:-1]
        return frame
