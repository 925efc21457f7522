"""Reads TFRecord files of `tf.Example`.

Visiting each feature from Python is ten times too slow for training, so the protocol buffers of
many records are walked in step, with NumPy.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from google.protobuf.message import DecodeError

from nightgate_core.data.tensors import Array
from nightgate_core.data.tfrecord import read_records
from nightgate_core.errors import InputError
from nightgate_proto import tensor_pb2 as pb
from nightgate_training.tables.source import (
    CHUNK_BYTES,
    PLACE,
    Joined,
    Source,
    numbered,
    open_bytes,
)

_VARINT, _DELIMITED, _FOUR_BYTES = 0, 2, 5  # Wire types.
_MAX_VARINT_BYTES = 10


class RecordSource(Source):
    """A TFRecord file, in which each record is a row and each feature a column."""

    unit = "record"
    is_sparse = True

    @cached_property
    def own_names(self) -> tuple[str, ...]:
        """From every record. They are sorted, because a record's features have no order."""
        names = {name for _, batch in self._batches() for name in batch.entries["name"].unique()}
        if not names:
            raise InputError(f"{self.path} is empty.")
        return tuple(sorted(names))

    def own_chunks(self, names: list[str]) -> Iterator[pl.DataFrame]:
        for first, batch in self._batches():
            places = numbered(first, batch.rows)
            try:
                columns = batch.columns(names)
            except DecodeError as error:
                raise InputError(f"{self.at(first)} or a later one is not a tf.Example.") from error
            yield pl.DataFrame(columns | {PLACE: places})

    @property
    def shape(self) -> Hashable:
        return self.own_names

    @classmethod
    def join(cls, sources: Sequence[Self], names: list[str]) -> Joined | None:
        files = []
        for source in sources:
            with open_bytes(source.path) as stream:
                files.append(list(read_records(stream, str(source.path))))
        try:
            examples = _Examples([record for file in files for record in file])
            return Joined(examples.columns(names), list(map(len, files)))
        except DecodeError:
            return None

    def _batches(self) -> Iterator[tuple[int, "_Examples"]]:
        first, size = 1, 0
        records: list[bytes] = []
        with open_bytes(self.path) as stream:
            for record in read_records(stream, str(self.path)):
                records.append(record)
                size += len(record) + 1
                if size >= CHUNK_BYTES:
                    yield first, self._examples(first, records)
                    first, size, records = first + len(records), 0, []
        if records:
            yield first, self._examples(first, records)

    def _examples(self, first: int, records: list[bytes]) -> "_Examples":
        try:
            return _Examples(records)
        except (DecodeError, pl.exceptions.PolarsError) as error:
            if len(records) == 1:
                raise InputError(f"{self.at(first)} is not a tf.Example.") from error
            half = len(records) // 2  # Halving finds the record to name.
            self._examples(first, records[:half])
            self._examples(first + half, records[half:])
            raise


@dataclass(frozen=True)
class _Spans:
    """Stretches of the bytes, each with the index of what it belongs to."""

    owners: Array
    starts: Array
    ends: Array

    def __getitem__(self, chosen: Array) -> "_Spans":
        return _Spans(self.owners[chosen], self.starts[chosen], self.ends[chosen])


class _Examples:
    def __init__(self, records: Sequence[bytes]) -> None:
        self.rows = len(records)
        self._content = b"".join([*records, bytes(2 * _MAX_VARINT_BYTES)])
        self._bytes = np.frombuffer(self._content, np.uint8)
        sizes = np.fromiter(map(len, records), np.int64, self.rows)
        examples = _Spans(np.arange(self.rows), sizes.cumsum() - sizes, sizes.cumsum())
        features, numbers = self._fields(examples)
        entries, entry_numbers = self._fields(features)
        parts, part_numbers = self._fields(
            _Spans(np.arange(len(entries.owners)), entries.starts, entries.ends)
        )
        keys, values = parts[part_numbers == 1], parts[part_numbers == 2]
        if (numbers != 1).any() or (entry_numbers != 1).any():
            raise DecodeError
        spans = np.zeros((4, len(entries.owners)), np.int64)
        spans[:2, keys.owners] = keys.starts, keys.ends
        spans[2:, values.owners] = values.starts, values.ends
        name = self._binary(spans[0], spans[1]).cast(pl.String)
        self.entries = pl.DataFrame(
            {"name": name, "row": entries.owners, "start": spans[2], "end": spans[3]}
        )

    def columns(self, names: Sequence[str]) -> dict[str, pl.Series]:
        groups = self.entries.partition_by("name", as_dict=True, include_key=False)
        return {name: self._column(groups.get((name,))) for name in names}

    def _column(self, entries: pl.DataFrame | None) -> pl.Series:
        found = []
        if entries is not None:
            lists, kinds = self._fields(_Spans(*(column.to_numpy() for column in entries)))
            decoders = {
                pb.Feature.BYTES_LIST_FIELD_NUMBER: self._texts,
                pb.Feature.FLOAT_LIST_FIELD_NUMBER: self._floats,
                pb.Feature.INT64_LIST_FIELD_NUMBER: self._integers,
            }
            for kind, decode in decoders.items():
                if len((items := self._fields(lists[kinds == kind])[0]).owners):
                    found.append(pl.DataFrame(decode(items), ["row", "value"]))
        if not found:
            return pl.Series(dtype=pl.String).extend_constant(None, self.rows)
        if len(found) > 1:  # Text can hold any mixture.
            found = [part.cast({"value": pl.String}, strict=False) for part in found]
        cells = pl.concat(found)
        if cells["row"].n_unique() < len(cells):
            cells = cells.group_by("row").agg("value")
        places = np.full(self.rows, len(cells))
        places[cells["row"].to_numpy()] = np.arange(len(cells))
        return cells["value"].extend_constant(None, 1).gather(places)

    def _fields(self, messages: _Spans) -> tuple[_Spans, Array]:
        """The fields of all the messages, and their numbers. Each turn reads one from each."""
        found = [(np.zeros(0, np.int64),) * 4]
        while len((messages := messages[messages.starts < messages.ends]).starts):
            tags = self._bytes[messages.starts]
            value, after = self._varints(messages.starts + 1)
            wire, starts, ends = tags & 7, after, after + value
            if (wire != _DELIMITED).any():  # Some writers do not pack their lists of numbers.
                starts = np.where(wire == _DELIMITED, after, messages.starts + 1)
                kinds = [wire == _DELIMITED, wire == _VARINT, wire == _FOUR_BYTES]
                ends = np.select(kinds, [ends, after, starts + 4], default=-1)
            if ((ends < starts) | (ends > messages.ends)).any():
                raise DecodeError
            found.append((messages.owners, starts, ends, tags >> 3))
            messages = _Spans(messages.owners, ends, messages.ends)
        *spans, numbers = map(np.concatenate, zip(*found, strict=True))
        return _Spans(*spans), numbers

    def _varints(self, starts: Array) -> tuple[Array, Array]:
        """Their values, and where they end."""
        first = self._bytes[starts]
        values, ends = (first & 0x7F).astype(np.int64), starts + 1
        longer = np.flatnonzero(first > 0x7F)
        for shift in range(7, 7 * _MAX_VARINT_BYTES, 7):
            if not len(longer):
                break
            following = self._bytes[ends[longer]]
            values[longer] |= (following & 0x7F).astype(np.int64) << shift
            ends[longer] += 1
            longer = longer[following > 0x7F]
        return values, ends

    def _binary(self, starts: Array, ends: Array) -> pl.Series:
        content = pl.lit(pl.Series([self._content]).new_from_index(0, len(starts)))
        pieces = content.bin.slice(pl.lit(pl.Series(starts)), pl.lit(pl.Series(ends - starts)))
        return pl.select(pieces).to_series()

    def _texts(self, items: _Spans) -> list[Array | pl.Series]:
        return [items.owners, self._binary(items.starts, items.ends)]

    def _floats(self, items: _Spans) -> list[Array | pl.Series]:
        owners, places = _steps(items, 4)
        unaligned = np.ndarray(len(self._bytes) - 3, "<f4", self._content, strides=(1,))
        return [owners, unaligned[places]]

    def _integers(self, items: _Spans) -> list[Array | pl.Series]:
        owners, places = _steps(items, 1)
        is_first = np.roll(self._bytes[places] < 0x80, 1)  # It follows the last byte of another.
        return [owners[is_first], self._varints(places[is_first])[0]]


def _steps(spans: _Spans, size: int) -> tuple[Array, Array]:
    """The owner and the place of every `size`th byte in the spans."""
    counts = (spans.ends - spans.starts) // size
    before = counts.cumsum() - counts
    places = (spans.starts - size * before).repeat(counts) + size * np.arange(counts.sum())
    return spans.owners.repeat(counts), places
