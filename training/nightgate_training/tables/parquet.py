"""Reads Parquet files. Arrow decodes them, because Polars cannot hold every Parquet type."""

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import orjson
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from nightgate_core.errors import InputError
from nightgate_training.tables.nested import NestedSource
from nightgate_training.tables.source import CHUNK_BYTES, PLACE, Joined, numbered

_BYTES_A_CELL = 8
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 1000, 50_000
_UUID_GROUPS = r"(.{8})(.{4})(.{4})(.{4})"


class ParquetSource(NestedSource):
    """One Parquet file, of which only the wanted columns are decoded."""

    unit = "row"

    @cached_property
    def own_names(self) -> tuple[str, ...]:
        with self._open() as file:
            schema, self._rows = file.schema_arrow, file.metadata.num_rows
            self._types = tuple(zip(schema.names, schema.types, strict=True))
            self.index_names = _index_names(schema)
            return self.flatten(_polars_schema(self._types))

    @cached_property
    def size(self) -> int:
        return int(len(self.own_names) * self._rows * _BYTES_A_CELL)

    @property
    def shape(self) -> Hashable:
        return self.own_names, self._types

    def own_chunks(self, names: list[str]) -> Iterator[pl.DataFrame]:
        rows = CHUNK_BYTES // (_BYTES_A_CELL * len(self.own_names))
        rows, first = min(max(rows, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS), 1
        with self._open() as file:
            for batch in file.iter_batches(rows, columns=self.stored_names(names)):
                columns = self.selected(_frame(pa.Table.from_batches([batch])), names)
                yield pl.DataFrame(columns | {PLACE: numbered(first, len(batch))})
                first += len(batch)

    @classmethod
    def join(cls, sources: Sequence[Self], names: list[str]) -> Joined:
        first, tables = sources[0], []
        for source in sources:
            with source._open() as file:
                tables.append(file.read(first.stored_names(names), use_threads=False))
        # Files may differ in which columns they declare to have no nulls.
        whole = pa.concat_tables(tables, promote_options="default").combine_chunks()
        return Joined(first.selected(_frame(whole), names), [len(table) for table in tables])

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with pa.OSFile(bytes(self.path)) as stream:
                # Spark's old timestamps can lie beyond what nanoseconds reach, as 9999-12-31 does.
                yield pq.ParquetFile(stream, pre_buffer=False, coerce_int96_timestamp_unit="us")
        except (pa.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.path} is cut short, or is not Parquet: {cause}") from error
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.path} has a column that cannot be read: {cause}") from error


def _index_names(schema: Any) -> set[str]:
    try:
        index = orjson.loads(schema.metadata[b"pandas"])["index_columns"]
        return {name for name in index if isinstance(name, str)}
    except (TypeError, KeyError, ValueError):  # pandas did not write this file.
        return set()


@functools.lru_cache(maxsize=16)  # Each of many files has the same schema.
def _polars_schema(types: tuple[tuple[str, Any], ...]) -> pl.Schema:
    return _frame(pa.Table.from_batches([], pa.schema(types))).schema


def _frame(table: Any) -> pl.DataFrame:
    schema = pa.schema([_readable(field) for field in table.schema])
    frame = pl.DataFrame(table if schema.equals(table.schema) else table.cast(schema))
    for name in (field.name for field in table.schema if field.type == pa.uuid()):
        digits = frame[name].bin.encode("hex")
        frame = frame.with_columns(digits.str.replace(_UUID_GROUPS, "$1-$2-$3-$4-"))
    return frame


def _readable(field: Any) -> Any:
    """The field, with a type that Polars has."""
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):  # Such as JSON or a UUID.
        return field.with_type(kind.storage_type)
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct([_readable(inner) for inner in kind]))
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(_readable(kind.value_field)))
    if pa.types.is_decimal256(kind):  # A whole number may be an id, and keeps every digit.
        return field.with_type(pa.float64() if kind.scale else pa.string())
    if pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
        return field.with_type(pa.string())  # The text keeps the offset.
    return field
