"""Reads several files, of any formats, as one table."""

import difflib
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl

from nightgate_core.buckets import mirror
from nightgate_core.data.schema import Column
from nightgate_core.data.values import MISSING_SPELLINGS
from nightgate_core.errors import InputError
from nightgate_core.printable import listed, shown
from nightgate_training.config.read_options import Kind, ReadOptions, checked
from nightgate_training.tables import cells, dates
from nightgate_training.tables.columns import by_products, choose_columns
from nightgate_training.tables.files import find_files
from nightgate_training.tables.formats import open_source
from nightgate_training.tables.inference import InferredColumns
from nightgate_training.tables.joined import JoinedSource, group_small_files
from nightgate_training.tables.reading import FileReader, View
from nightgate_training.tables.source import Source, folded

T = TypeVar("T")

# Types are judged from this many rows, spread over a few files or runs of small files.
SAMPLE_ROWS = 50_000
MAX_SAMPLED_GROUPS = 16
_POLARS_PATTERN = re.compile(r"\*|\^.*\$", re.DOTALL)  # Such a name would select other columns.


def open_table(sources: Sequence[str | Path], options: ReadOptions = ReadOptions()) -> "Table":  # noqa: B008
    """`sources` are files, directories or globs, which may be in a bucket."""
    mirror.fill(files := find_files(sources, options))
    return Table(files, checked(options))


class Table:
    """The rows of several files, with columns matched by name.

    `infer` says what the columns hold, and `batches` streams them in those types.
    """

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self.options = options
        self._sources: list[Source] = []
        self._date_orders: dict[str, str | None] = {}
        self._read_names: list[str] = []
        self._may_retype = False
        self._spellings: dict[str, list[str]] = {}  # Of the columns' names, by their folded form.
        self.names: tuple[str, ...] = ()
        for file in files:
            self._add(open_source(file, options, self._sources[-1] if self._sources else None))
        self.files = tuple(source.path for source in self._sources)
        self.by_products = by_products(self._sources)  # These are among the `names`.
        self._groups = group_small_files(self._sources)
        self._readers: dict[Source, FileReader] = {}
        if patterns := list(filter(_POLARS_PATTERN.fullmatch, self.names)):
            raise InputError(f"A column cannot be named {shown(patterns[0])}. Rename it.")

    def find(self, name: str) -> str | None:
        """The table's spelling of a column's name."""
        alike = self._spellings.get(folded(name), [])
        return alike[0] if len(alike) == 1 else name if name in alike else None

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        close = difflib.get_close_matches(name, self.names, n=1)
        raise InputError(
            f"{self.files[0]} has no column {shown(name)}. "
            + (f"Did you mean {shown(close[0])}? " if close else "")
            + f"Its columns are {listed(self.names)}."
            + (" If that is several names, set --delimiter." if len(self.names) == 1 else "")
            + "".join(f" {note}" for note in self._sources[0].notes)
        )

    def add_missing_words(self, words: Sequence[str]) -> None:
        """Reads on as if `--missing` had named these too."""
        added = (word for word in words if word not in MISSING_SPELLINGS)
        missing = tuple(dict.fromkeys((*self.options.missing, *added)))
        self.options = msgspec.structs.replace(self.options, missing=missing)
        for source in self._sources:
            source.options = msgspec.structs.replace(source.options, missing=missing)
        self._readers.clear()

    def files_without(self, name: str) -> list[Path]:
        """The files whose header lacks this column. In their rows it is a missing value."""
        return [s.path for s in self._sources if not (s.is_sparse or s.find(name))]

    def batches(
        self, columns: Sequence[Column], *, as_written: Collection[str] = ()
    ) -> Iterator[pl.DataFrame]:
        """Every row in order, a few megabytes at a time. No batch is empty.

        Numbers are Float64, vectors are Array, categories and dates are String, and missing cells
        are null. Each column has the name asked for, however the files spell it. In the
        categories named in `as_written`, a word such as `NA` is not taken for missing.
        """
        return (frame for (frame,) in self.views([View(columns, as_written)]))

    def views(self, views: Sequence[View]) -> Iterator[tuple[pl.DataFrame, ...]]:
        """Like `batches`, with a frame of the same rows for each view. The first has columns."""
        names = [column.name for view in views for column in view.columns]
        self._read_names = list(dict.fromkeys(map(self.require, names)))

        def typed(reader: FileReader) -> Iterator[tuple[pl.DataFrame, ...]]:
            for chunk in reader.raw(names):
                if len((frames := reader.typed(chunk, views, may_retype=self._may_retype))[0]):
                    yield frames

        return self._read(self._groups, typed)

    @property
    def dropped_rows(self) -> int:
        """In the latest pass of `batches`."""
        return sum(source.dropped.total() for source in self._sources)

    @property
    def notes(self) -> list[str]:
        """Lines that were skipped and rows that were left out. Show these after a whole pass."""
        notes = []
        for source in self._sources:
            notes += source.notes
            notes += [
                f"{source.path}: left out {count:,} row(s) as {reason}, "
                f"such as {source.unit} {source.first_dropped[reason]}."
                for reason, count in source.dropped.items()
            ]
        notes += [
            f"Column {shown(name)} is not in {len(without)} of the {len(self.files)} files, such "
            f"as {without[-1]}. It is read as missing there."
            for name in self._read_names
            if (without := self.files_without(name))
        ]
        return notes

    def infer(
        self,
        *,
        labels: Sequence[str] = (),
        ignore: Collection[str] = (),
        overrides: Mapping[str, Kind] | None = None,
        keep_all: bool = False,
        digits_may_be_dates: bool = True,
    ) -> InferredColumns:
        """Identifiers and empty columns are left out, unless overridden or `keep_all` is set.

        Without `digits_may_be_dates`, 20240131 and Unix times are plain numbers.
        """
        labels = [self.require(name) for name in labels]
        ignored = {self.require(name) for name in ignore} - set(labels)
        kinds = {self.require(name): kind for name, kind in (overrides or {}).items()}
        names = [name for name in self.names if name not in ignored]
        unwanted = self.by_products - {*labels, *kinds}
        if not (keep_all and unwanted.issuperset(names)):
            names = [name for name in names if name not in unwanted]
        self._may_retype = True
        sample, rounded = self._sample(names)
        return choose_columns(
            sample,
            labels=labels,
            kinds=kinds,
            index_names={name for source in self._sources for name in source.index_names},
            find_zone=self._zone,
            keep_all=keep_all,
            may_be_digit_dates=set(names) - rounded if digits_may_be_dates else (),
        )

    def _add(self, source: Source) -> None:
        added = [name for name in source.names if folded(name) not in self._spellings]
        if self._sources and set(added).issuperset(source.own_names):
            raise InputError(
                f"{source.path} has no column in common with {self._sources[0].path}, so it is "
                f"another table. Its columns are {listed(source.own_names)}."
            )
        self._sources.append(source)
        self.names += tuple(added)
        for name in added:
            self._spellings.setdefault(folded(name), []).append(name)

    def _read(
        self, groups: Sequence[Sequence[Source]], read: Callable[[FileReader], Iterator[T]]
    ) -> Iterator[T]:
        """Reads each group of small files at once if it can, and otherwise file by file."""
        for group in groups:
            if len(group) > 1:
                try:
                    results = list(read(FileReader(JoinedSource(group), self._date_order)))
                except InputError:
                    pass  # Its files either say what is wrong and where, or settle it.
                else:
                    yield from results
                    continue
            for source in group:
                if source not in self._readers:
                    self._readers[source] = FileReader(source, self._date_order)
                yield from read(self._readers[source])

    def _raw_column(self, name: str) -> Iterator[pl.Series]:
        """A pass of its own, which leaves the counts of a pass that is under way alone."""
        return self._read(self._groups, lambda reader: reader.raw_aside(name))

    def _sample(self, names: Sequence[str]) -> tuple[dict[str, pl.Series], set[str]]:
        """The present cells of the first rows, from files all over the table.

        Also returns the columns that are stored as float32, which is too coarse for a date.
        """
        rounded: set[str] = set()
        groups = self._groups[:: -(-len(self._groups) // MAX_SAMPLED_GROUPS)]
        share, parts = SAMPLE_ROWS // len(groups), []

        def head(reader: FileReader) -> Iterator[pl.DataFrame]:
            for chunk in itertools.islice(reader.raw(names), 1):
                rounded.update(name for name in names if chunk[name].dtype == pl.Float32)
                yield reader.texts(chunk.head(share), names)

        for group in groups:
            rows = 0
            for part in self._read([group], head):
                parts.append(part)
                if (rows := rows + len(part)) >= share:
                    break
        sample = {
            name: pl.concat([pl.Series(dtype=pl.String), *(p[name] for p in parts)]).drop_nulls()
            for name in names
        }
        # A column may be empty at first, as one added last month is.
        empty, has_rows = [name for name in names if sample[name].is_empty()], bool(parts)

        def rest(reader: FileReader) -> Iterator[pl.DataFrame]:
            return (reader.texts(chunk, empty) for chunk in reader.raw(empty))

        for part in self._read(self._groups if empty else (), rest):
            sample |= {name: part[name].drop_nulls() for name in empty}
            empty, has_rows = [name for name in empty if sample[name].is_empty()], True
            if not empty:
                break
        if not has_rows:
            raise InputError(f"{self.files[0]} has no rows.")
        return sample, rounded

    def _date_order(self, name: str) -> str | None:
        """One file a day may not show it, so this reads on until some file does."""
        if self.options.date_order:
            return self.options.date_order
        if name not in self._date_orders:
            texts = (cells.as_text(raw, ()) for raw in self._raw_column(name))
            orders = (dates.order_shown_by(text) for text in texts if dates.needs_order(text))
            self._date_orders[name] = next(filter(None, orders), None)
        return self._date_orders[name]

    def _zone(self, name: str) -> str | None:
        """From every row, because a table may be sorted by season or by region."""
        return dates.zone_of(self._raw_column(name), lambda: self._date_order(name))
