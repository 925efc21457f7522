"""Reads and writes TFRecord files: each record is a length, its bytes, and a checksum of each."""

import functools
import struct
from collections.abc import Iterator
from itertools import count
from typing import IO, Any

import google_crc32c
import numpy as np

from nightgate_core.errors import InputError

_HEADER = struct.Struct("<QI")
_MAX_RECORD_BYTES = 2**31  # The limit of a protocol buffer.


def _masked(crc: Any) -> Any:
    """Of one checksum, or of an array of them."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _masked_crc(data: bytes) -> int:
    crc: int = _masked(google_crc32c.value(data))
    return crc


@functools.lru_cache(maxsize=4096)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, _masked_crc(struct.pack("<Q", length)))


def frame(*records: bytes) -> bytes:
    crcs = np.fromiter(map(google_crc32c.value, records), np.uint32, len(records))
    pieces = [b""] * (3 * len(records))
    pieces[0::3] = map(_header, map(len, records))
    pieces[1::3] = records
    pieces[2::3] = _masked(crcs).astype("<u4").view("V4").tolist()
    return b"".join(pieces)


def starts_with_record(content: bytes) -> bool:
    return content[: _HEADER.size] == _header(int.from_bytes(content[:8], "little"))


def read_records(stream: IO[bytes], name: str) -> Iterator[bytes]:
    for number in count(1):
        header = stream.read(_HEADER.size)
        if not header:
            return
        if len(header) < _HEADER.size:
            raise InputError(f"{name}: record {number} is cut short.")
        length, _ = _HEADER.unpack(header)
        if header != _header(length) or length > _MAX_RECORD_BYTES:
            raise InputError(f"{name}: record {number} is corrupt, or this is no TFRecord file.")
        record, crc = stream.read(length), stream.read(4)
        if len(crc) < 4:
            raise InputError(f"{name}: record {number} is cut short.")
        if int.from_bytes(crc, "little") != _masked_crc(record):
            raise InputError(f"{name}: record {number} is corrupt.")
        yield record
