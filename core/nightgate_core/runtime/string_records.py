"""Builds strings in TensorFlow's own memory layout, which saves a C call for each one.

The layout is not part of the C API, so `libtensorflow` checks it when it opens the library.
"""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import c_char_p, c_void_p
from typing import Any

import numpy as np

from nightgate_core.data.tensors import Array, as_bytes, strings

# A TF_TString is 24 bytes. Up to 22 bytes of text sit inside it, after a byte that holds the
# length times four; the two low bits of that byte are zero only for this inline kind. A view
# holds the length times four plus three, and then a pointer. See tsl/platform/ctstring_internal.h.
RECORD_BYTES = 24
_INLINE_BYTES = 22
_INLINE_MARKS = bytes(range(0, 256, 4))
_VIEW, _VIEW_RECORD = 3, struct.Struct("NP8x")
RECORD = np.dtype(f"V{RECORD_BYTES}")
_MAX_VIEWED_STRINGS, _MAX_VIEWED_BYTES = 20_000, 128
_MAX_CACHED_RECORDS = 50_000
_MANY = 500  # From here on, NumPy's fixed cost pays.
# For each length, a mask of the bytes that an inline record uses.
_USED_BYTES = np.frombuffer(
    b"".join((b"\xff" * (1 + size)).ljust(RECORD_BYTES, b"\0") for size in range(RECORD_BYTES)),
    RECORD,
)


def inline_record(data: bytes) -> bytes:
    return struct.pack("B23s", len(data) << 2, data)


def view_record(data: bytes) -> bytes:
    """It points into `data`, which must be kept alive."""
    return _VIEW_RECORD.pack(len(data) << 2 | _VIEW, ctypes.cast(c_char_p(data), c_void_p).value)


class _Records(dict[str | bytes, bytes]):
    """Ready-made records. A string that needs memory of its own has none."""

    def __init__(self) -> None:
        # A model may keep a view for as long as it likes, so these are never dropped.
        self._viewed: dict[bytes, bytes] = {}

    def __missing__(self, value: str | bytes) -> bytes:
        data = as_bytes(value)
        if len(data) <= _INLINE_BYTES:
            record = inline_record(data)
        elif data in self._viewed:
            record = self._viewed[data]
        elif len(data) <= _MAX_VIEWED_BYTES and len(self._viewed) < _MAX_VIEWED_STRINGS:
            record = self._viewed.setdefault(data, view_record(data))
        else:
            return b""
        if len(self) >= _MAX_CACHED_RECORDS:
            self.clear()
        self[value] = record
        return record


class _Values(dict[bytes, bytes]):
    """Strings by their records. It pays because the same class names recur in every answer."""

    def __missing__(self, record: bytes) -> bytes:
        if len(self) >= _MAX_CACHED_RECORDS:
            self.clear()
        if record[0] & _VIEW:
            size, address = _VIEW_RECORD.unpack(record)
            value = ctypes.string_at(address, size >> 2)
        else:
            value = record[1 : 1 + (record[0] >> 2)]
        self[record] = value
        return value


_record_of, record_value = _Records().__getitem__, _Values().__getitem__


def records_of(values: Sequence[Any]) -> tuple[Array, list[int]]:
    """Also gives the places, left empty, of the strings that need memory of their own."""
    if len(values) < _MANY or not (cut := _cut_from_one_text(values)):
        return _looked_up(values)
    table, long_ones = cut
    if not len(long_ones):
        return table, []
    table[long_ones], gaps = _looked_up([values[at] for at in long_ones.tolist()])
    return table, long_ones[gaps].tolist()


def ready_strings(values: Sequence[Any]) -> Array:
    """An array that only this process can feed to a model: records, if every string has one.

    The strings can then be freed at once. Raises TypeError if a value is no string.
    """
    records, gaps = records_of(values)
    return strings(values) if gaps else records


def ready_spans(content: bytes, starts: Array, lengths: Array) -> Array:
    """Like `ready_strings`, for strings that lie in `content`. The spans must be inside it."""
    padded = b"".join((b"\0", content, bytes(RECORD_BYTES)))
    table = _cut(padded, starts, lengths)
    _clear_after(table, lengths)  # Each string must end with a zero.
    if len(long_ones := (lengths > _INLINE_BYTES).nonzero()[0]):
        spans = zip((starts[long_ones] + 1).tolist(), lengths[long_ones].tolist(), strict=True)
        values = [padded[start : start + length] for start, length in spans]
        records, gaps = _looked_up(values)
        if gaps:
            table[long_ones] = inline_record(b"")
            table, records = plain_strings(table), strings(values)
        table[long_ones] = records
    return table


def plain_strings(array: Array) -> Array:
    """Undoes `ready_strings`, and leaves any other array as it is."""
    if array.dtype != RECORD:
        return array
    records = array.flatten()
    if len(records) >= _MANY:
        # Equal strings differ in what follows them, and would fill the cache with small objects.
        # Those scatter later allocations, which slows the parsing of every large request.
        marks = records.view(np.uint8)[::RECORD_BYTES]
        _clear_after(records, np.where(marks & _VIEW, RECORD_BYTES, marks >> 2))
    return strings(list(map(record_value, records.tolist()))).reshape(array.shape)


def _clear_after(records: Array, lengths: Array) -> None:
    words = records.view(np.uint64)
    words &= _USED_BYTES.take(lengths, mode="clip").view(np.uint64)


def _looked_up(values: Sequence[Any]) -> tuple[Array, list[int]]:
    records, gaps = list(map(_record_of, values)), []
    if len(data := b"".join(records)) < len(records) * RECORD_BYTES:
        data = b"".join([record or bytes(RECORD_BYTES) for record in records])
        gaps = [at for at, record in enumerate(records) if not record]
    return np.frombuffer(data, RECORD), gaps


def _cut_from_one_text(values: Sequence[Any]) -> tuple[Array, Array] | None:
    """The records, and the places of those too long to be right. None if a string holds a zero."""
    try:
        text = "\0".join(values).encode() if isinstance(values[0], str) else b"\0".join(values)
    except TypeError:  # Some are text, and some bytes.
        return None
    padded = b"\0%b%b" % (text, bytes(RECORD_BYTES))
    (zeros,) = (np.frombuffer(padded, np.uint8, len(text) + 2) == 0).nonzero()
    if len(zeros) != len(values) + 1:
        return None
    lengths = zeros[1:] - zeros[:-1] - 1
    return _cut(padded, zeros[:-1], lengths), (lengths > _INLINE_BYTES).nonzero()[0]


def _cut(padded: bytes, places: Array, lengths: Array) -> Array:
    """Inline records for the strings that each start one byte after a place in `padded`.

    The 24 bytes from such a place lack only the length, if a zero follows the string. What comes
    after that zero is never read. The records of longer strings are wrong, and must be replaced.
    """
    table: Array = np.ndarray(len(padded) - RECORD_BYTES + 1, RECORD, padded, strides=(1,))[places]
    table.view(np.uint8)[::RECORD_BYTES] = lengths << 2
    return table


def are_inline(records: bytes) -> bool:
    return not records[::RECORD_BYTES].translate(None, _INLINE_MARKS)
