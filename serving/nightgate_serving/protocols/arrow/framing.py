"""Measures an Arrow stream from the headers of its messages, before Arrow allocates anything.

A few bytes can declare a compressed buffer of any size, a column of any number of nulls, or
thousands of columns that share one long name. pyarrow has no limits for these, and does not show
the headers. They are FlatBuffers, laid out by Message.fbs and Schema.fbs in Arrow's specification.
"""

import functools
import struct
from typing import NamedTuple

from nightgate_core.errors import StatusError, invalid

_CONTINUATION = b"\xff\xff\xff\xff"
_ENDINGS = (b"", _CONTINUATION + bytes(4))
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3
_TIMESTAMP, _UNION = 10, 14  # The types whose description has a length of its own.
_MOST_SLOTS = 7  # Of the tables that are read here.
_ENTRY_BYTES = 8  # The least that a column, or a key with its value, takes in a header.
_MAX_SHARING = 8  # A writer may store equal names once, but none needs to repeat them more often.
_MAX_REMEMBERED_BYTES = 32 << 10
_UINT16, _INT32, _UINT32, _INT64 = (struct.Struct(f"<{code}").unpack_from for code in "HiIq")


class StreamSize(NamedTuple):
    """What a stream will take once it has been read."""

    unpacked_bytes: int
    values: int  # Of every column, with those inside lists and dictionaries.
    dictionary_bytes: int  # Counted again for each batch, since each checks its dictionaries anew.


def measure(body: bytes) -> StreamSize:
    """Raises unless `body` is framed as exactly one stream."""
    if body.startswith(b"ARROW1"):
        raise invalid("The body is an Arrow file. Send the stream format, as `new_stream` writes.")
    try:
        return _measure(body)
    except (struct.error, IndexError, OverflowError) as error:
        raise malformed("a message is cut short, or points outside itself") from error


def malformed(cause: object) -> StatusError:
    return invalid(f"The body is not a valid Arrow stream: {str(cause).rstrip('.')}.")


def _measure(body: bytes) -> StreamSize:
    at = unpacked = values = repeated = 0
    dictionaries: dict[int, int] = {}  # Their sizes, by id.
    dictionary_bytes = 0
    while not at or len(body) - at > 8 or body[at:] not in _ENDINGS:
        if not body.startswith(_CONTINUATION, at) or not (size := _UINT32(body, at + 4)[0]):
            raise malformed("something follows its end" if at else "it has no schema")
        header, start = body[at + 8 : at + 8 + size], at + 8 + size
        is_usual_schema = not at and size <= _MAX_REMEMBERED_BYTES
        kind, content, length = (_remembered_message if is_usual_schema else _message)(header)
        if (kind == _SCHEMA) != (not at) or kind not in (_SCHEMA, _DICTIONARY, _RECORD_BATCH):
            raise malformed("it must be one schema, and then batches")
        if length < 0 or (at := start + length) > len(body):
            raise malformed("it is cut short")
        if kind == _DICTIONARY:
            number, batch, is_delta, *_ = _slots(header, content)
            size, count = _batch(header, _target(header, batch), body, start)
            key = _INT64(header, number)[0] if number else 0
            replaced = 0 if is_delta and header[is_delta] else dictionaries.get(key, 0)
            dictionaries[key] = dictionaries.get(key, 0) + size + count - replaced
            dictionary_bytes += size + count - replaced
        elif kind == _RECORD_BATCH:
            size, count = _batch(header, content, body, start)
            repeated += dictionary_bytes
        else:
            continue
        unpacked, values = unpacked + size, values + count
    return StreamSize(unpacked, values, repeated)


def _message(header: bytes) -> tuple[int, int, int]:
    """A message's kind, the place of its content, and the length of the data that follows it."""
    _, kind, content, length, metadata, *_ = _slots(header, _UINT32(header)[0])
    kind, content = header[kind] if kind else 0, _target(header, content)
    fields: list[int] = []
    pairs = _tables(header, metadata)
    if kind == _SCHEMA:
        endianness, columns, metadata, *_ = _slots(header, content)
        if endianness and header[endianness]:
            raise invalid("The Arrow stream is big-endian. Send it little-endian.")
        fields, pairs = _tables(header, columns), pairs + _tables(header, metadata)
    _check_sharing(header, fields, pairs)
    return kind, content, _INT64(header, length)[0] if length else 0


_remembered_message = functools.lru_cache(maxsize=64)(_message)


def _check_sharing(header: bytes, fields: list[int], pairs: list[int]) -> None:
    """Arrow copies a name or a column each time that the header refers to it."""
    room = _MAX_SHARING * len(header)
    while fields or pairs:
        if pairs:
            key, value, *_ = _slots(header, pairs.pop())
            room -= _length(header, key) + _length(header, value)
        else:
            name, _, kind, details, _, children, metadata = _slots(header, fields.pop())
            room -= _length(header, name)
            room -= _ENTRY_BYTES * (_length(header, children) + _length(header, metadata))
            if kind and header[kind] in (_TIMESTAMP, _UNION):
                room -= _length(header, _slots(header, _target(header, details))[1])
            fields += _tables(header, children)
            pairs += _tables(header, metadata)
        if room < 0:
            raise malformed("a header describes far more than it holds")


def _batch(header: bytes, table: int, body: bytes, start: int) -> tuple[int, int]:
    """A batch's unpacked bytes, and its number of values. Its data is at `start` in `body`."""
    _, nodes, buffers, compression, *_ = _slots(header, table)
    places = _pairs(header, buffers)
    sizes = places[1::2]
    # Before release 1.0, Arrow named the compression in the metadata. It still reads that.
    if compression or b"ARROW:experimental_compression" in header:
        # A compressed buffer starts with its unpacked size, or with -1 if it was left as it is.
        spans = zip(places[::2], sizes, strict=True)
        sizes = tuple(max(size, _INT64(body, start + at)[0]) for at, size in spans if size)
    return sum(sizes), sum(_pairs(header, nodes)[::2])


def _slots(header: bytes, table: int) -> list[int]:
    """The place of each field of a FlatBuffers table, or 0 for one that is absent."""
    if not table:
        raise malformed("a message lacks its content")
    layout = table - _INT32(header, table)[0]
    count = min(max(_UINT16(header, layout)[0] - 3, 0) // 2, _MOST_SLOTS)
    offsets = struct.unpack_from(f"<{count}H", header, layout + 4)
    return [offset and table + offset for offset in offsets] + [0] * (_MOST_SLOTS - count)


def _target(header: bytes, place: int) -> int:
    return place and place + int(_UINT32(header, place)[0])


def _length(header: bytes, place: int) -> int:
    """The length of the string or vector that `place` refers to."""
    return place and int(_UINT32(header, _target(header, place))[0])


def _tables(header: bytes, place: int) -> list[int]:
    if not (count := _length(header, place)):
        return []
    first = _target(header, place) + 4
    offsets = struct.unpack_from(f"<{count}I", header, first)
    return [first + 4 * index + offset for index, offset in enumerate(offsets)]


def _pairs(header: bytes, place: int) -> tuple[int, ...]:
    """A vector of pairs of sizes. They are read unsigned, so a negative one is far too large."""
    count = 2 * _length(header, place)
    return struct.unpack_from(f"<{count}Q", header, _target(header, place) + 4)
