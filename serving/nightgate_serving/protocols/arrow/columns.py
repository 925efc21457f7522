"""Checks Arrow's columns, and turns its many types into the few that JSON has."""

import itertools
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nightgate_core.data.tensors import Array
from nightgate_core.errors import StatusError, invalid
from nightgate_serving.statuses import too_large

Column = Any  # A pyarrow array.

TEXTS = frozenset(t.id for t in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()))
LISTS = frozenset(
    t.id for t in (pa.list_(pa.null()), pa.large_list(pa.null()), pa.list_(pa.null(), 1))
)
_DTYPES = {pa.from_numpy_dtype(np.dtype(code)).id: np.dtype(code) for code in "?bhilBHILefd"}
NUMBERS = frozenset(_DTYPES)  # With booleans.
_PLAIN = TEXTS | NUMBERS
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_LARGE_TEXTS = (pa.large_string().id, pa.large_binary().id)
_DIGITS = 76  # The most that a decimal can have. A larger scale would only waste time.
_UNITS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class ColumnReader:
    """Reads the columns of one request.

    A dictionary or a view can repeat one long text in every row. So text is counted as it would
    be written out, and may total `max_bytes`, as it may in JSON.
    """

    def __init__(self, max_bytes: int) -> None:
        self.repeated_bytes, self._max_bytes = 0, max_bytes

    def checked(self, chunked: Any, name: str) -> Column:
        """One array, whose offsets are safe to follow. Its table must have passed `validate`."""
        chunks, is_plain = chunked.chunks, chunked.type.id in _PLAIN
        for chunk in chunks:
            if not is_plain:
                self._count_views(chunk, name)
            chunk.validate(full=True)
        if not is_plain:
            chunks = [self.plain(chunk) for chunk in chunks]
        if len(chunks) == 1:
            return chunks[0]
        return pa.concat_arrays(chunks) if chunks else pa.nulls(0)

    def plain(self, column: Column) -> Column:
        """The same values as numbers, booleans or text. Lists and structs stay as they are."""
        kind = column.type
        if kind.id in _PLAIN:
            return column
        if kind.id in _VIEWS:
            return column.cast(_VIEWS[kind.id])
        if types.is_dictionary(kind):
            values = self.plain(column.dictionary)
            if values.type.id in TEXTS:
                self._count(pc.sum(pc.binary_length(values).take(column.indices)).as_py() or 0)
            return values.take(column.indices)
        if isinstance(kind, pa.UuidType):
            raw = column.storage.to_pylist()
            return _with_nulls([str(uuid.UUID(bytes=cell or bytes(16))) for cell in raw], column)
        if isinstance(kind, pa.Bool8Type):
            return column.storage.cast(pa.bool_())
        if isinstance(kind, pa.BaseExtensionType):
            return self.plain(column.storage)
        if types.is_timestamp(kind):
            return _with_nulls(_times(column), column)
        if types.is_date(kind) or types.is_time(kind):
            return column.cast(pa.string())
        if types.is_duration(kind):
            seconds = _stored(column, np.int64) / _UNITS_A_SECOND[kind.unit]
            return _masked(from_numbers(seconds), column)
        return column.cast(pa.large_binary()) if types.is_fixed_size_binary(kind) else column

    def values(self, column: Column) -> list[Any]:
        """What the same cells would be in parsed JSON."""
        column = self.plain(column)
        kind = column.type
        if kind.id in LISTS:
            inner = iter(self.values(column.flatten()))
            lengths = column.value_lengths().to_pylist()
            return [None if n is None else list(itertools.islice(inner, n)) for n in lengths]
        if types.is_struct(kind):  # No input takes an object, so its fields need not be read.
            return [{} if is_valid else None for is_valid in column.is_valid().to_pylist()]
        if types.is_float32(kind) or (types.is_decimal(kind) and kind.scale):
            # By way of text, so that 0.1 does not become 0.10000000149.
            column = column.cast(pa.string()).cast(pa.float64())
        elif types.is_decimal(kind):  # A whole number may be an id, and keeps every digit.
            return [text and int(text) for text in column.cast(pa.string()).to_pylist()]
        found: list[Any] = column.to_pylist()
        if kind.id in TEXTS:
            return [c.decode(errors="replace") if isinstance(c, bytes) else c for c in found]
        return found

    def _count_views(self, column: Column, name: str) -> None:
        """Views may overlap, so even checking them takes as long as their text is."""
        kind = column.type
        if kind.id in _VIEWS and len(column):
            self._count(int(np.frombuffer(column.buffers()[1], "u4", 4 * len(column))[::4].sum()))
        elif isinstance(kind, pa.BaseExtensionType):
            self._count_views(column.storage, name)
        elif kind.id in LISTS:
            self._count_views(column.values, name)
        elif types.is_struct(kind):
            for index in range(kind.num_fields):
                self._count_views(column.field(index), name)
        elif types.is_dictionary(kind):
            if getattr(kind.value_type, "storage_type", kind.value_type).num_fields:
                raise _unsupported(name, kind)
            self._count_views(column.dictionary, name)
        elif kind.num_fields or types.is_interval(kind) or abs(getattr(kind, "scale", 0)) > _DIGITS:
            raise _unsupported(name, kind)

    def _count(self, size: int) -> None:
        self.repeated_bytes += size
        if self.repeated_bytes > self._max_bytes:
            flag = "--max-request-bytes"
            raise too_large("The text, written out,", self.repeated_bytes, self._max_bytes, flag)


def _unsupported(name: str, kind: object) -> StatusError:
    return invalid(f"Column {name!r} has the Arrow type {kind}, which no input takes.")


def cells(lists: Column) -> Column:
    """What a column of lists without nulls holds."""
    if not types.is_fixed_size_list(lists.type):
        return lists.flatten()
    size = lists.type.list_size
    return lists.values.slice(lists.offset * size, len(lists) * size)  # Quicker than `flatten`.


def _stored(column: Column, dtype: Any) -> Array:
    """A view of a column of fixed width. What it holds in place of a null is arbitrary."""
    dtype = np.dtype(dtype)
    content = column.buffers()[1] or b""
    return np.frombuffer(content, dtype, len(column), column.offset * dtype.itemsize)


def _bits(column: Column, buffer: int) -> Array:
    """Buffer 0 says which rows are not null, and buffer 1 holds a column of booleans."""
    packed, end = (
        np.frombuffer(column.buffers()[buffer] or b"", np.uint8),
        column.offset + len(column),
    )
    return np.unpackbits(packed, count=end, bitorder="little")[column.offset :].view(bool)


def text_spans(column: Column) -> tuple[bytes, Array, Array]:
    """The bytes of a column of text that has rows, and each text's start and length in them."""
    _, offsets, content = column.buffers()
    rows, first = len(column), column.offset
    edges = np.frombuffer(
        offsets, "i8" if column.type.id in _LARGE_TEXTS else "i4", first + rows + 1
    )
    starts = edges[first:-1]
    lengths = edges[first + 1 :] - starts
    if column.null_count:
        lengths *= _bits(column, 0)
    return content or b"", starts, lengths


# These three stand in for `to_numpy` and `pa.array`, which import pandas wherever it is installed.
# That would stall a worker for a third of a second, and keep 30 MB.
def to_numbers(column: Column) -> Array:
    """A column of one of `NUMBERS`. A null becomes NaN."""
    dtype = _DTYPES[column.type.id]
    array = _bits(column, 1) if dtype.kind == "b" else _stored(column, dtype)
    return np.where(_bits(column, 0), array, np.nan) if column.null_count else array


def from_numbers(array: Array) -> Column:
    kind, flat = pa.from_numpy_dtype(array.dtype), np.ascontiguousarray(array).ravel()
    content = np.packbits(flat, bitorder="little") if array.dtype == bool else flat
    return pa.Array.from_buffers(kind, len(flat), [None, pa.py_buffer(content)])


def from_texts(texts: Sequence[bytes], kind: Any) -> Column:
    offsets = np.zeros(len(texts) + 1, np.int64 if kind.id in _LARGE_TEXTS else np.int32)
    np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
    return pa.Array.from_buffers(kind, len(texts), buffers)


def _with_nulls(texts: list[str], source: Column) -> Column:
    return _masked(from_texts(list(map(str.encode, texts)), pa.large_string()), source)


def _masked(column: Column, source: Column) -> Column:
    """`column`, with a null wherever `source` has one."""
    if not source.null_count:
        return column
    return pc.if_else(source.is_valid(), column, pa.nulls(len(column), column.type))


def _times(column: Column) -> list[str]:
    """ISO 8601 to the second, on the clock of the column's zone and with its offset."""
    kind = column.type
    seconds = _stored(column, np.int64) // _UNITS_A_SECOND[kind.unit]
    if kind.tz in (None, "UTC"):
        texts = np.datetime_as_string(seconds.view("M8[s]"), timezone="UTC" if kind.tz else "naive")
        return [text.removesuffix("T00:00:00") for text in texts.tolist()]
    zoned = _masked(from_numbers(seconds), column).view(pa.timestamp("s", kind.tz))
    clock = _stored(pc.local_timestamp(zoned), np.int64)
    minutes = ((clock - seconds) // 60).tolist()
    offsets = {
        m: f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in set(minutes)
    }
    texts = np.datetime_as_string(clock.view("M8[s]"))
    return [text + offsets[m] for text, m in zip(texts.tolist(), minutes, strict=True)]
