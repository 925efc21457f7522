"""Parses a table once, into numbers in a temporary file that later passes read quickly."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import Array, Tensors, strings
from nightgate_core.errors import InputError
from nightgate_training.features.dates import SECONDS_A_DAY
from nightgate_training.preparation.categories import Codes
from nightgate_training.preparation.hashing import MISSING_TEXT, hash_texts, mix, number_bits
from nightgate_training.preparation.roles import Roles
from nightgate_training.preparation.text_file import TextFile
from nightgate_training.preparation.timeline import TimeRange, moments, times
from nightgate_training.tables import Table
from nightgate_training.tables.arrays import to_array

UNFINISHED = "younger than --label-delay"  # A reason for dropping a row.
_CHUNK_BYTES = 16 << 20
_TEXT_COPIES = 3  # Finding the words of a text takes several times its size.


class Scan:
    """A table's usable rows, as fixed-size records in a temporary file.

    Each input is a float32 field. A category is stored as its code, and a date as its day, its
    second within that day, and its day of the month. A text is stored as a hash, with its span in
    `texts` beside it. `key` is the hash that decides whether the row is held out, and `row` is a
    hash of all its inputs. A missing `time` is minus infinity.
    """

    def __init__(
        self, roles: Roles, codes: Mapping[str, Codes], texts: TextFile, file: IO[bytes]
    ) -> None:
        self.roles, self.codes, self._texts, self._file = roles, codes, texts, file
        self.rows = self._text_bytes = 0
        self.dropped: Counter[str] = Counter()
        self._fields = {column.name: f"input {i}" for i, column in enumerate(roles.inputs)}
        self._fields |= {name: f"identifier {i}" for i, name in enumerate(roles.identifiers)}
        others = [name for name in roles.slices if name not in {c.name for c in roles.inputs}]
        self._slice_fields = {name: f"slice {i}" for i, name in enumerate(others)}
        self._sliced_inputs = [column for column in roles.inputs if column.name in roles.slices]
        self._spans = {c.name: f"span {c.name}" for c in roles.inputs if c.kind == "text"}
        self.record = np.dtype(
            [
                ("key", np.uint64),
                ("row", np.uint64),
                *((self._fields[name], np.uint64) for name in roles.identifiers),
                ("time", np.float64),
                *((field, np.int64, (2,)) for field in self._spans.values()),
                *((self._fields[c.name], np.float32, (_width(c),)) for c in roles.inputs),
                *((name, np.uint32) for name in self._slice_fields.values()),
                ("labels", np.float32, (len(roles.labels),)),
                ("weight", np.float32),
            ]
        )

    @property
    def row_bytes(self) -> int:
        """About what a row takes in memory, once it has been read."""
        return self.record.itemsize + _TEXT_COPIES * self._text_bytes // max(self.rows, 1)

    def read(self, table: Table, span: TimeRange) -> None:
        self._file.seek(0)
        self._file.truncate()  # An earlier reading may have had longer records.
        for frame in table.batches(self.roles.columns):
            if len(frame := self._usable(frame, span)):
                self._file.write(self._records(frame).view(np.uint8).data)
                self.rows += len(frame)
        if not self.rows:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
            raise InputError(f"{table.files[0]} has no row to use ({reasons or 'it is empty'}).")

    def chunks(self) -> Iterator[tuple[int, Array]]:
        """Runs of records, each with the place of its first row."""
        self._file.seek(0)
        size = max(_CHUNK_BYTES // self.row_bytes, 1)
        for start in range(0, self.rows, size):
            yield start, np.frombuffer(self._file.read(size * self.record.itemsize), self.record)

    def sample(self, rows: int) -> Array:
        """About this many records, from all over the table and in its order."""
        random, share = np.random.default_rng(0), rows / self.rows
        return np.concatenate([c[random.random(len(c)) < share] for _, c in self.chunks()])

    def cells(self, records: Array, column: Column) -> Array:
        """An input's cells, as [rows, width]."""
        return records[self._fields[column.name]]

    def texts(self, records: Array, column: Column) -> pl.Series:
        """A text input's cells, with "" for missing."""
        return self._texts.read(records[self._spans[column.name]])

    def adopt(self, other: "Scan", records: Array) -> Array:
        """Another scan's records in this one's layout. The two must have the same inputs."""
        adopted = np.zeros(len(records), self.record)
        for column in self.roles.inputs:
            adopted[self._fields[column.name]] = other.cells(records, column)
        shared = (*self._slice_fields.values(), *other._spans.values())
        for name in ("key", "row", "time", "labels", "weight", *shared):
            adopted[name] = records[name]
        return adopted

    def identifier(self, records: Array, name: str) -> Array:
        """The hashes of an identifier's cells."""
        return records[self._fields[name]]

    def is_missing(self, records: Array, column: Column) -> Array:
        cells = self.cells(records, column)[:, 0]
        if column.kind != "category":
            return np.asarray(np.isnan(cells))
        names = self.codes[column.name].names
        return np.asarray(cells == (names.index("") if "" in names else -1))

    def tensors(self, records: Array) -> Tensors:
        """The inputs as a caller would send them."""
        return {column.name: self._tensor(records, column) for column in self.roles.inputs}

    def slices(self, records: Array) -> Tensors:
        """The cells of each `--slice` column, whether or not it is an input."""
        return {column.name: self._tensor(records, column) for column in self._sliced_inputs} | {
            name: strings(self.codes[name].names)[records[field]]
            for name, field in self._slice_fields.items()
        }

    def _tensor(self, records: Array, column: Column) -> Array:
        cells = self.cells(records, column)
        if column.kind == "category":
            return strings(self.codes[column.name].names)[cells[:, 0].astype(np.int64)]
        if column.kind == "date":
            return _spelled_dates(cells)
        if column.kind == "text":
            return to_array(self.texts(records, column))
        return np.ascontiguousarray(cells if column.width else cells[:, 0])

    def _usable(self, frame: pl.DataFrame, span: TimeRange) -> pl.DataFrame:
        def keep(wanted: pl.Series, reason: str) -> pl.DataFrame:
            if wanted.all():
                return frame
            self.dropped[reason] += len(frame) - int(wanted.sum())
            return frame.filter(wanted)

        roles = self.roles
        if roles.time and span.earliest > -np.inf:
            when = times(frame[roles.time.name])
            frame = keep(pl.Series(when >= span.earliest), "before the window")
        if roles.time and span.latest < np.inf:
            frame = keep(pl.Series(~(times(frame[roles.time.name]) > span.latest)), UNFINISHED)
        for column in filter(None, (*roles.labels, roles.weight)):
            frame = keep(frame[column.name].is_not_null(), f"with no {column.name!r}")
        if roles.weight:
            weights = frame[roles.weight.name]
            if (weights < 0).any():
                raise InputError(
                    f"--weight-column {weights.name!r} holds {weights.min()!r}. "
                    "A weight cannot be negative."
                )
            frame = keep(weights > 0, "with a weight of zero")
        return frame

    def _records(self, frame: pl.DataFrame) -> Array:
        roles, records = self.roles, np.zeros(len(frame), self.record)
        hashes = {}
        for column in roles.inputs:
            cells, hashes[column.name] = self._cells(frame[column.name], column)
            records[self._fields[column.name]] = cells
        for name, field in self._spans.items():
            records[field] = self._texts.append(frame[name])
            self._text_bytes += int(np.diff(records[field]).sum())
        names = tuple(hashes)
        records["key"] = records["row"] = _combined([hashes[name] for name in names])
        for name in roles.identifiers:
            records[self._fields[name]] = hash_texts(frame[name])
            hashes[name] = records[self._fields[name]][:, None]
        for name, field in self._slice_fields.items():
            records[field] = self.codes[name].encode(frame[name])[0]
        if roles.keys != names:
            keys = _combined([hashes[name] for name in roles.keys])
            # Rows that lack a key have nothing in common, so each is placed by its own inputs.
            has_key = np.any([frame[name].is_not_null().to_numpy() for name in roles.keys], axis=0)
            records["key"] = np.where(has_key, keys, records["row"])
        records["labels"] = np.hstack([self._cells(frame[c.name], c)[0] for c in roles.labels])
        records["weight"] = frame[roles.weight.name].to_numpy() if roles.weight else 1
        if roles.time:
            records["time"] = np.nan_to_num(times(frame[roles.time.name]), nan=-np.inf)
        return records

    def _cells(self, values: pl.Series, column: Column) -> tuple[Array, Array]:
        """The cells, and whole numbers to hash them by."""
        if column.kind == "category":
            codes, hashes = self.codes[column.name].encode(values)
            return codes[:, None], hashes[:, None]
        if column.kind == "text":
            hashes = hash_texts(values)[:, None]
            # A float32 holds 24 bits.
            return np.where(hashes == MISSING_TEXT, np.nan, hashes >> np.uint64(40)), hashes
        if column.kind == "date":
            when = moments(values)
            days, seconds = np.divmod(times(when), SECONDS_A_DAY)
            cells = np.column_stack([days, seconds, when.dt.day().to_numpy()]).astype(np.float32)
        else:
            cells = to_array(values).reshape(len(values), -1)
        return cells, number_bits(cells)


def _combined(hashes: list[Array]) -> Array:
    """One hash for each row, from several arrays of [rows, width]."""
    combined = np.zeros(len(hashes[0]), np.uint64)
    for columns in hashes:
        for part in columns.T:
            combined = mix(combined ^ part)
    return combined


def _width(column: Column) -> int:
    return 3 if column.kind == "date" else column.width or 1


def _spelled_dates(cells: Array) -> Array:
    seconds = cells[:, 0].astype(np.float64) * SECONDS_A_DAY + cells[:, 1]
    when = pl.from_epoch(pl.Series(seconds, nan_to_null=True).cast(pl.Int64), "s")
    return to_array(when.dt.strftime("%Y-%m-%dT%H:%M:%S").str.strip_suffix("T00:00:00"))
