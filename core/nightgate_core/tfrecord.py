"""The TFRecord container: each record is its length, a checksum, its bytes and a checksum."""

import struct
from collections.abc import Iterator
from itertools import count
from typing import IO

import google_crc32c

from nightgate_core.errors import InputError

_HEADER = struct.Struct("<QI")


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def frame(record: bytes) -> bytes:
    header = _HEADER.pack(len(record), _masked_crc(struct.pack("<Q", len(record))))
    return header + record + struct.pack("<I", _masked_crc(record))


def read_records(stream: IO[bytes], name: str) -> Iterator[bytes]:
    for number in count(1):
        header = stream.read(_HEADER.size)
        if not header:
            return
        if len(header) < _HEADER.size:
            raise InputError(f"{name}: record {number} is cut short.")
        length, length_crc = _HEADER.unpack(header)
        if length_crc != _masked_crc(header[:8]):
            raise InputError(f"{name}: record {number} is corrupt, or this is no TFRecord file.")
        record, crc = stream.read(length), stream.read(4)
        if len(crc) < 4:
            raise InputError(f"{name}: record {number} is cut short.")
        if int.from_bytes(crc, "little") != _masked_crc(record):
            raise InputError(f"{name}: record {number} is corrupt.")
        yield record
