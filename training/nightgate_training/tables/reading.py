"""Turns one file's raw cells into typed columns, by the conventions that the file itself shows."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from nightgate_core.data import values as meaning
from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_core.printable import shown
from nightgate_training.tables import cells, dates
from nightgate_training.tables.advice import explain_unreadable
from nightgate_training.tables.source import PLACE, Source

_VOTING_ROWS = 2000  # The first rows of a file, which are searched for its decimal mark.
_GROUPED_WITH_POINTS = r"^-?[1-9]\d{0,2}(\.\d{3})+$"


@dataclass(frozen=True)
class View:
    """Some columns and the types to read them as. One pass can read a column in several views."""

    columns: Sequence[Column]
    as_written: Collection[str] = ()  # Categories in which a word such as `NA` is not missing.


@dataclass(frozen=True)
class Typed:
    """One column of a chunk, converted to its type."""

    values: pl.Series
    unreadable: pl.Series | None = None  # True where a cell is present, but not of this kind.


class FileReader:
    """Reads one source: `raw` gives its chunks, and `typed` converts each of them."""

    def __init__(self, source: Source, date_order: Callable[[str], str | None]) -> None:
        """`date_order` answers for a column, from all of the table's files."""
        self.source = source
        self.missing = meaning.missing_spellings(source.options.missing)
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

    def raw_aside(self, name: str) -> Iterator[pl.Series]:
        """One column's raw cells, read without disturbing the counts of rows left out."""
        aside = FileReader(self.source.twin(), self._date_order)
        return (chunk[name] for chunk in aside.raw([name]))

    def texts(self, chunk: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame({name: self._text(chunk[name], self.missing) for name in names})

    def typed(
        self, chunk: pl.DataFrame, views: Sequence[View], *, may_retype: bool
    ) -> tuple[pl.DataFrame, ...]:
        """A frame for each view. `may_retype` says whether a message may suggest `--type`."""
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
            faulty = chunk[column.name].filter(unreadable)
            fault = explain_unreadable(column, faulty, len(chunk), may_retype=may_retype)
            raise InputError(f"{self._at(places.filter(unreadable)[0], column.name)}: {fault}")
        bad = pl.select(pl.any_horizontal(unreadable for _, unreadable in faults)).to_series()
        self.source.drop("unreadable", places.filter(bad).to_list())
        return tuple(frame.filter(~bad) if frame.width else frame for frame in frames)

    def _text(self, raw: pl.Series, missing: Sequence[str]) -> pl.Series:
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
        if column.kind in ("category", "text"):
            own = meaning.code_spellings(self.source.options.missing)
            if column.name in as_written:
                return Typed(self._text(raw, ["", *own]))
            usual = [w for w in meaning.MISSING_SPELLINGS if not (w == "NA" and column.na_is_code)]
            return Typed(self._text(raw, usual + own))
        if column.width:
            return self._vectors(raw, column.width)
        if not raw.dtype.is_numeric() and raw.dtype != pl.String:
            raw = self._text(raw, self.missing)
        if column.kind == "date":
            return self._dates(raw, places, column.zone)
        typed = self._numbers(raw, places)
        if codes := self._missing_numbers():
            is_code = typed.values.cast(pl.Float32).is_in(codes).fill_null(False)
            return Typed(cells.without(typed.values, is_code), typed.unreadable)
        return typed

    def _missing_numbers(self) -> list[float]:
        return pl.Series(meaning.missing_numbers(self.missing), dtype=pl.Float32).to_list()

    def _numbers(self, raw: pl.Series, places: pl.Series) -> Typed:
        options, is_text = self.source.options, raw.dtype == pl.String
        numbers = cells.plain_numbers(raw)
        is_suspect = is_text and not options.decimal and self._may_group_with_points(raw)
        if not (is_suspect or (is_text and options.decimal == ",")):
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

    def _may_group_with_points(self, text: pl.Series) -> bool:
        """Whether `1.234` in this column may be a thousand and more, by what the file shows."""
        if self.source.may_group_with_points:
            return True
        head = text.head(_VOTING_ROWS)
        dotted = head.filter(head.str.contains(".", literal=True))
        looks_grouped = len(dotted) and dotted.str.contains(_GROUPED_WITH_POINTS).all()
        return bool(looks_grouped) and sum(self._decimal_votes.values()) < 0

    def _decimal_mark(self, name: str, text: pl.Series) -> str | None:
        """What the head of the column shows, or else these cells, or else the other columns."""
        if self.source.is_joined:  # One file's cells say nothing about another's.
            return None
        votes = self._decimal_votes
        own = votes.get(self.source.find(name) or "") or cells.decimal_votes(text)
        lead = own or sum(votes.values())
        return None if not lead else "." if lead > 0 else ","

    @cached_property
    def _decimal_votes(self) -> dict[str, int]:
        source = self.source.twin()
        head = next(source.chunks(source.own_names)).head(_VOTING_ROWS)
        texts = (column for column in head if column.dtype == pl.String)
        return {text.name: cells.decimal_votes(text.str.strip_chars()) for text in texts}

    def _numbers_under_either_mark(self, text: pl.Series, places: pl.Series) -> pl.Series:
        with_point, with_comma = (cells.written_numbers(text, mark) for mark in ".,")
        unclear = with_point != with_comma
        if not (self.source.may_group_with_points or self.source.is_joined):
            unclear &= text.str.contains(",", literal=True)
        if unclear.any():
            row = unclear.arg_true()[0]
            raise InputError(
                f"{self._at(places[row], text.name)}: {shown(text[row])} is "
                f"{with_point[row]:g} with --decimal . and {with_comma[row]:g} with --decimal , "
                "and nothing else in the file says which. Pass one of them."
            )
        return with_point.fill_null(with_comma)

    def _dates(self, raw: pl.Series, places: pl.Series, zone: str | None) -> Typed:
        if raw.dtype == pl.Float32 and (is_rounded := raw.abs() >= meaning.MAX_EXACT_FLOAT32).any():
            raise InputError(
                f"{self._at(places.filter(is_rounded)[0], raw.name)}: this date lost digits when "
                "it became a float32. Store it as text, or as an integer with `convert --int64`."
            )
        text = cells.as_value_text(raw, (*self.missing, *meaning.MISSING_DATE_SPELLINGS))
        order = self._date_order(raw.name) if dates.needs_order(text) else "dmy"
        if self.source.options.missing and (codes := dates.clocks_of(self.missing)):
            text = cells.without(text, dates.has_clock_in(text, order or "dmy", codes))
        values = dates.as_dates(text, order or "dmy", zone)
        if not order and (unclear := values != dates.as_dates(text, "mdy", zone)).any():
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
        if codes := self._missing_numbers():
            is_code = pl.element().cast(pl.Float32).is_in(codes)
            lists = lists.list.eval(pl.when(is_code).then(math.nan).otherwise(pl.element()))
        return Typed(lists.list.to_array(width), lists.is_null() & present)

    def _at(self, place: int, name: str) -> str:
        return f"{self.source.at(place)}, column {shown(name)}"
