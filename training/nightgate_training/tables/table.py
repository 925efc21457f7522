"""Several files, of any formats, as one table."""

import codecs
import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.config.read_options import Kind, ReadOptions
from nightgate_training.tables import cells, dates
from nightgate_training.tables.files import find_files, open_source
from nightgate_training.tables.inference import Guess, InferredColumns, guess, override
from nightgate_training.tables.reading import FileReader, View
from nightgate_training.tables.source import folded, listed, shown

SAMPLE_ROWS = 50_000
MAX_SAMPLED_FILES = 16
_POLARS_PATTERN = re.compile(r"\*|\^.*\$", re.DOTALL)  # Such a name would select other columns.


def open_table(sources: Sequence[str | Path], options: ReadOptions = ReadOptions()) -> "Table":  # noqa: B008
    """`sources` are files, directories or globs."""
    return Table(find_files(sources), _checked(options))


class Table:
    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self.files = tuple(files)
        self.options = options
        self._readers = [self._reader(file) for file in files]
        self._date_orders: dict[str, str | None] = {}
        self._read_names: list[str] = []
        names = list(self._readers[0].source.names)
        known = set(map(folded, names))
        for reader in self._readers[1:]:
            added = [name for name in reader.source.names if folded(name) not in known]
            if len(added) == len(reader.source.names) > 0 and known:
                raise InputError(
                    f"{reader.source.path} has no column in common with {files[0]}, so it is "
                    f"another table. Its columns are {listed(added)}."
                )
            names += added
            known.update(map(folded, added))
        self.names = tuple(names)
        if patterns := [name for name in names if _POLARS_PATTERN.fullmatch(name)]:
            raise InputError(f"A column cannot be named {shown(patterns[0])}. Rename it.")

    def find(self, name: str) -> str | None:
        """The table's spelling of a column's name."""
        alike = [own for own in self.names if folded(own) == folded(name)]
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
        )

    def files_without(self, name: str) -> list[Path]:
        """The files whose header lacks this column. In their rows it is a missing value."""
        sources = (reader.source for reader in self._readers)
        return [source.path for source in sources if not (source.is_sparse or source.find(name))]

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
        for reader in self._readers:
            for chunk in reader.raw(names):
                if len((frames := reader.typed(chunk, views))[0]):
                    yield frames

    @property
    def dropped_rows(self) -> int:
        """In the latest pass of `batches`."""
        return sum(reader.source.dropped.total() for reader in self._readers)

    @property
    def notes(self) -> list[str]:
        """Lines that were skipped and rows that were left out. Show these after a whole pass."""
        notes = []
        for source in (reader.source for reader in self._readers):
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
    ) -> InferredColumns:
        """Identifiers and empty columns are left out, unless overridden or `keep_all` is set."""
        labels = [self.require(name) for name in labels]
        ignored = {self.require(name) for name in ignore} - set(labels)
        kinds = {self.require(name): kind for name, kind in (overrides or {}).items()}
        names = [name for name in self.names if name not in ignored]
        guesses = {}
        for name, text in self._sample(names).items():
            found = guess(name, text, is_label=name in labels)
            if kind := kinds.get(name):
                found = Guess(Column(name, kind, found.column.width if kind == "number" else None))
            guesses[name] = found
        inputs = [found for name, found in guesses.items() if name not in labels]
        keep_all = keep_all or all(found.left_out_as for found in inputs)
        columns, notes = [], []
        for found in inputs:
            name, kind = found.column.name, found.column.kind
            if found.note:
                notes.append(found.note)
            if found.left_out_as and not keep_all:
                reason = f"{found.left_out_as} ({override(name, kind)} keeps it)"
                notes.append(f"Left out {shown(name)}: {reason}.")
            else:
                columns.append(found.column)
        notes += [guesses[name].note for name in labels if guesses[name].note]
        return InferredColumns(
            tuple(columns), tuple(guesses[n].column for n in labels), tuple(notes)
        )

    def _reader(self, file: Path) -> FileReader:
        return FileReader(open_source(file, self.options), self._date_order)

    def _sample(self, names: Sequence[str]) -> dict[str, pl.Series]:
        """The present cells of the first rows, from files all over the table."""
        readers = self._readers[:: -(-len(self._readers) // MAX_SAMPLED_FILES)]
        heads = [
            (reader, chunk.head(SAMPLE_ROWS // len(readers)))
            for reader in readers
            if (chunk := next(reader.raw(names), None)) is not None
        ]
        sample = {
            name: pl.concat(
                [pl.Series(dtype=pl.String), *(reader.text(head[name]) for reader, head in heads)]
            ).drop_nulls()
            for name in names
        }
        # A column may be empty at first, as one added last month is.
        empty, has_rows = [name for name in names if sample[name].is_empty()], bool(heads)
        for reader in self._readers:
            for chunk in reader.raw(empty) if empty else ():
                sample |= {name: reader.text(chunk[name]).drop_nulls() for name in empty}
                empty, has_rows = [name for name in empty if sample[name].is_empty()], True
                if not empty:
                    break
        if not has_rows:
            raise InputError(f"{self.files[0]} has no rows.")
        return sample

    def _date_order(self, name: str) -> str | None:
        """One file a day may not show it, so this reads on until some file does."""
        if self.options.date_order:
            return self.options.date_order
        if name not in self._date_orders:
            shown_orders = (
                dates.order_shown_by(cells.as_text(chunk[name], ()))
                for file in self.files
                for chunk in self._reader(file).raw([name])
            )
            self._date_orders[name] = next(filter(None, shown_orders), None)
        return self._date_orders[name]


def _checked(options: ReadOptions) -> ReadOptions:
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
