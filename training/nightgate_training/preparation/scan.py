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
from nightgate_training.preparation.roles import Roles
from nightgate_training.tables import Table
from nightgate_training.tables.arrays import to_array

_CHUNK_BYTES = 16 << 20


class Scan:
    """A record has a float32 field for each input, `labels`, `weight`, `key` and `time`.

    A category is its code. A date is its day, its second within that day, and its day of the month.
    """

    def __init__(self, roles: Roles, codes: Mapping[str, Codes], file: IO[bytes]) -> None:
        self.roles, self.codes, self._file = roles, codes, file
        self.rows = 0
        self.dropped: Counter[str] = Counter()
        self._fields = {column.name: f"input {i}" for i, column in enumerate(roles.inputs)}
        self.record = np.dtype(
            [
                ("key", np.uint64),
                ("time", np.float64),
                *((self._fields[c.name], np.float32, (_width(c),)) for c in roles.inputs),
                ("labels", np.float32, (len(roles.labels),)),
                ("weight", np.float32),
            ]
        )

    def read(self, table: Table, earliest: float | None = None) -> None:
        for frame in table.batches(self.roles.columns):
            if len(frame := self._usable(frame, earliest)):
                self._file.write(self._records(frame).view(np.uint8).data)
                self.rows += len(frame)
        if not self.rows:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
            raise InputError(f"{table.files[0]} has no row to use ({reasons or 'it is empty'}).")

    def chunks(self) -> Iterator[tuple[int, Array]]:
        """Each with the place of its first row."""
        self._file.seek(0)
        size = max(_CHUNK_BYTES // self.record.itemsize, 1)
        for start in range(0, self.rows, size):
            yield start, np.frombuffer(self._file.read(size * self.record.itemsize), self.record)

    def sample(self, rows: int) -> Array:
        """About this many, from all over the table."""
        random, share = np.random.default_rng(0), rows / self.rows
        return np.concatenate([c[random.random(len(c)) < share] for _, c in self.chunks()])

    def cells(self, records: Array, column: Column) -> Array:
        """As [rows, width]."""
        return records[self._fields[column.name]]

    def tensors(self, records: Array) -> Tensors:
        """The inputs as a caller would send them."""
        tensors = {}
        for column in self.roles.inputs:
            cells = self.cells(records, column)
            if column.kind == "category":
                values = strings(self.codes[column.name].names)[cells[:, 0].astype(np.int64)]
            elif column.kind == "date":
                values = _spelled_dates(cells)
            else:
                values = np.ascontiguousarray(cells if column.width else cells[:, 0])
            tensors[column.name] = values
        return tensors

    def _usable(self, frame: pl.DataFrame, earliest: float | None) -> pl.DataFrame:
        def keep(wanted: pl.Series, reason: str) -> pl.DataFrame:
            if wanted.all():
                return frame
            self.dropped[reason] += len(frame) - int(wanted.sum())
            return frame.filter(wanted)

        roles = self.roles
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
        if roles.time and earliest is not None:
            frame = keep(pl.Series(times(frame[roles.time.name]) >= earliest), "before the window")
        return frame

    def _records(self, frame: pl.DataFrame) -> Array:
        roles, records = self.roles, np.zeros(len(frame), self.record)
        hashes = {}
        for column in roles.inputs:
            cells, hashes[column.name] = self._cells(frame[column.name], column)
            records[self._fields[column.name]] = cells
        keys = np.zeros(len(frame), np.uint64)
        for column in roles.keys:
            for part in hashes[column.name].T:
                keys = mix(keys ^ part)
        records["key"] = keys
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
        if column.kind == "date":
            moments = _moments(values)
            days, seconds = np.divmod(times(moments), SECONDS_A_DAY)
            cells = np.column_stack([days, seconds, moments.dt.day().to_numpy()]).astype(np.float32)
        else:
            cells = to_array(values).reshape(len(values), -1)
        # Adding zero gives -0.0 the bits of 0.0. NaN has many patterns of bits.
        return cells, np.where(np.isnan(cells), np.float32("inf"), cells + 0).view(np.uint32)


def times(values: pl.Series) -> Array:
    """Numbers as they are, and dates as seconds. NaN where missing."""
    if values.dtype == pl.String:
        values = _moments(values)
    if values.dtype == pl.Datetime:
        values = values.dt.epoch("s")
    return values.cast(pl.Float64).to_numpy()


def mix(numbers: Array) -> Array:
    """SplitMix64: any change to a number changes about half of its bits."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers ^= numbers >> np.uint64(shift)
        numbers *= np.uint64(factor)
    numbers ^= numbers >> np.uint64(31)
    return numbers


def _width(column: Column) -> int:
    return 3 if column.kind == "date" else column.width or 1


def _moments(dates: pl.Series) -> pl.Series:
    return (dates + "T00:00:00").str.head(19).str.to_datetime("%Y-%m-%dT%H:%M:%S")


def _spelled_dates(cells: Array) -> Array:
    seconds = cells[:, 0].astype(np.float64) * SECONDS_A_DAY + cells[:, 1]
    moments = pl.from_epoch(pl.Series(seconds, nan_to_null=True).cast(pl.Int64), "s")
    return to_array(moments.dt.strftime("%Y-%m-%dT%H:%M:%S").str.strip_suffix("T00:00:00"))
