"""One file's raw cells as typed columns, under the conventions that the file itself shows."""

import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.tables import cells, dates
from nightgate_training.tables.source import PLACE, SKIP_ADVICE, Source, shown

_VOTING_ROWS = 2000


@dataclass(frozen=True)
class View:
    """One way to read some columns. A column can be in several."""

    columns: Sequence[Column]
    as_written: Collection[str] = ()


@dataclass(frozen=True)
class Typed:
    values: pl.Series
    unreadable: pl.Series | None = None  # True where a cell is present, but not of this kind.


class FileReader:
    def __init__(self, source: Source, date_order: Callable[[str], str | None]) -> None:
        """`date_order` answers for a column, from all of the table's files."""
        self.source = source
        self.missing = (*cells.MISSING_SPELLINGS, *source.options.missing)
        self._date_order = date_order

    def raw(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Chunks with the columns under these names, however the file spells them."""
        self.source.dropped.clear()
        own = {name: self.source.find(name) for name in names}
        for chunk in self.source.chunks(list(dict.fromkeys(filter(None, own.values())))):
            if len(chunk):
                absent = pl.Series(dtype=pl.String).extend_constant(None, len(chunk))
                found = {name: chunk[known] if known else absent for name, known in own.items()}
                yield pl.DataFrame(found | {PLACE: chunk[PLACE]})

    def typed(self, chunk: pl.DataFrame, views: Sequence[View]) -> tuple[pl.DataFrame, ...]:
        places, frames, faults = chunk[PLACE], [], []
        for view in views:
            values = {}
            for column in view.columns:
                typed = self._read(chunk[column.name], places, column, view.as_written)
                values[column.name] = typed.values
                if typed.unreadable is not None and typed.unreadable.any():
                    faults.append((column, typed.unreadable))
            frames.append(pl.DataFrame(values))
        if not faults:
            return tuple(frames)
        if not self.source.options.skip_bad_rows:
            column, unreadable = min(faults, key=lambda fault: fault[1].arg_true()[0])
            row = unreadable.arg_true()[0]
            raise self._unreadable(places[row], column, chunk[column.name][row : row + 1])
        bad = pl.select(pl.any_horizontal(unreadable for _, unreadable in faults)).to_series()
        self.source.drop("unreadable", places.filter(bad).to_list())
        return tuple(frame.filter(~bad) if frame.width else frame for frame in frames)

    def text(self, raw: pl.Series, *, as_written: bool = False) -> pl.Series:
        missing = ("", *self.source.options.missing) if as_written else self.missing
        try:
            return cells.as_text(raw, missing)
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"{self.source.path}: column {shown(raw.name)} holds {raw.dtype}, which is not "
                "text, a number, a date or a list of numbers. Leave it out with --ignore."
            ) from error

    def _read(
        self, raw: pl.Series, places: pl.Series, column: Column, as_written: Collection[str]
    ) -> Typed:
        if column.kind == "category":
            return Typed(self.text(raw, as_written=column.name in as_written))
        if column.width:
            return self._vectors(raw, column.width)
        if not raw.dtype.is_numeric() and raw.dtype != pl.String:
            raw = self.text(raw)
        return self._dates(raw, places) if column.kind == "date" else self._numbers(raw, places)

    def _numbers(self, raw: pl.Series, places: pl.Series) -> Typed:
        options, is_text = self.source.options, raw.dtype == pl.String
        numbers = cells.plain_numbers(raw)
        is_suspect = is_text and self.source.may_group_with_points and not options.decimal
        if not (options.missing or is_suspect or (is_text and options.decimal == ",")):
            if numbers.null_count() == raw.null_count():
                return Typed(numbers)
            if not cells.as_value_text(raw.filter(numbers.is_null()), self.missing).count():
                return Typed(numbers)
        text = cells.as_value_text(raw, self.missing)
        if not is_text:
            numbers = cells.without(numbers, text.is_null())
        elif mark := options.decimal or self._decimal_mark(raw.name, text):
            numbers = cells.written_numbers(text, mark)
        else:
            numbers = self._numbers_under_either_mark(text, places)
        return Typed(numbers, numbers.is_null() & text.is_not_null())

    def _decimal_mark(self, name: str, text: pl.Series) -> str | None:
        """What the head of the column shows, or else these cells, or else the other columns."""
        votes = self._decimal_votes
        own = votes.get(self.source.find(name) or "") or cells.decimal_votes(text)
        lead = own or sum(votes.values())
        return None if not lead else "." if lead > 0 else ","

    @cached_property
    def _decimal_votes(self) -> dict[str, int]:
        source = type(self.source)(self.source.path, self.source.options)  # Counts rows apart.
        head = next(source.chunks(source.names)).head(_VOTING_ROWS)
        texts = (column for column in head if column.dtype == pl.String)
        return {text.name: cells.decimal_votes(text.str.strip_chars()) for text in texts}

    def _numbers_under_either_mark(self, text: pl.Series, places: pl.Series) -> pl.Series:
        with_point, with_comma = (cells.written_numbers(text, mark) for mark in ".,")
        unclear = with_point != with_comma
        if not self.source.may_group_with_points:
            unclear &= text.str.contains(",", literal=True)
        if unclear.any():
            row = unclear.arg_true()[0]
            raise InputError(
                f"{self._at(places[row], text.name)}: {shown(text[row])} is "
                f"{with_point[row]:g} with --decimal . and {with_comma[row]:g} with --decimal , "
                "and nothing else in the file says which. Pass one of them."
            )
        return with_point.fill_null(with_comma)

    def _dates(self, raw: pl.Series, places: pl.Series) -> Typed:
        text = cells.as_value_text(raw, self.missing)
        order = self._date_order(raw.name) if dates.needs_order(text) else "dmy"
        values = dates.as_dates(text, order or "dmy")
        if not order and (unclear := values != dates.as_dates(text, "mdy")).any():
            row = unclear.arg_true()[0]
            raise InputError(
                f"{self._at(places[row], raw.name)}: {shown(text[row])} may have the day or the "
                "month first. Pass --date-order dmy or --date-order mdy."
            )
        return Typed(values, values.is_null() & text.is_not_null())

    def _vectors(self, raw: pl.Series, width: int) -> Typed:
        lists, present = cells.as_lists(raw, self.missing)
        too_large = lists.list.eval(pl.element().fill_nan(0).abs() > cells.MAX_NUMBER).list.any()
        lists = cells.without(lists, (lists.list.len() != width) | too_large)
        return Typed(lists.list.to_array(width), lists.is_null() & present)

    def _at(self, place: int, name: str) -> str:
        return f"{self.source.at(place)}, column {shown(name)}"

    def _unreadable(self, place: int, column: Column, cell: pl.Series) -> InputError:
        value = cells.as_text(cell, ()).item()
        wanted = f"list of {column.width} numbers" if column.width else column.kind
        if wanted == "number" and pl.Series([value]).cast(pl.Float64, strict=False).count():
            wanted = "finite number that float32 can hold, under this file's decimal mark"
        if wanted == "date" and value.replace(".", "", 1).isdecimal():
            return InputError(
                f"{self._at(place, column.name)}: {shown(value)} is not a date. If it counts days "
                f"or seconds, as a spreadsheet does, save the column as dates. {SKIP_ADVICE}"
            )
        word = shlex.quote(value) if value.isprintable() and len(value) <= 30 else "WORD"
        return InputError(
            f"{self._at(place, column.name)}: {shown(value)} is not a {wanted}. Correct it, or "
            f"pass --missing={word} if it stands for a missing value. {SKIP_ADVICE}"
        )
