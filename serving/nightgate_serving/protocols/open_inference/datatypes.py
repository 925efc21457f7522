"""The protocol's datatypes, and the raw form of BYTES: each string after its 4-byte length."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from nightgate_core.data.tensors import BFLOAT16, Array
from nightgate_core.errors import Code, StatusError

BYTES = "BYTES"

# Each datatype's NumPy type, and the field of `InferTensorContents` that holds it.
_DATATYPES: dict[str, tuple[Any, str]] = {
    "BOOL": (np.bool_, "bool_contents"),
    "UINT8": (np.uint8, "uint_contents"),
    "UINT16": (np.uint16, "uint_contents"),
    "UINT32": (np.uint32, "uint_contents"),
    "UINT64": (np.uint64, "uint64_contents"),
    "INT8": (np.int8, "int_contents"),
    "INT16": (np.int16, "int_contents"),
    "INT32": (np.int32, "int_contents"),
    "INT64": (np.int64, "int64_contents"),
    "FP16": (np.float16, ""),
    "BF16": (BFLOAT16, ""),
    "FP32": (np.float32, "fp32_contents"),
    "FP64": (np.float64, "fp64_contents"),
    BYTES: (object, "bytes_contents"),
}
DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(kind) for name, (kind, _) in _DATATYPES.items()}
FIELDS = {name: field for name, (_, field) in _DATATYPES.items()}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}

_LENGTH = struct.Struct("<I")
_EMPTY_STRING = bytes(_LENGTH.size)
_MANY_STRINGS = 100  # From here on, NumPy's fixed cost pays.


def datatype_of(name: str, dtype: np.dtype[Any]) -> str:
    """The datatype of the model's input or output `name`."""
    if dtype not in _NAMES:
        message = f"{name!r} is {dtype}, which the Open Inference Protocol has no datatype for."
        raise StatusError(Code.UNIMPLEMENTED, message)
    return _NAMES[dtype]


def raw_strings(values: Sequence[bytes]) -> list[bytes]:
    pack = _LENGTH.pack
    return [pack(len(value)) + value for value in values]


def split_strings(parts: Sequence[bytes], counts: Sequence[int]) -> list[bytes]:
    """The strings of several raw tensors. Raises ValueError unless each holds its count."""
    if spans := string_spans(parts, counts):
        cleared = np.frombuffer(spans[0], np.uint8).copy()
        cleared[spans[1] - 4] = 0  # Every length is now four zeros, and nothing else is.
        return cleared.tobytes().split(_EMPTY_STRING)[1:]
    found, length_at = [], _LENGTH.unpack_from
    try:
        for part, count in zip(parts, counts, strict=True):
            end = 0
            for _ in range(count):
                start = end + 4
                end = start + length_at(part, end)[0]
                found.append(part[start:end])
            if end != len(part):
                raise ValueError("The lengths do not add up to the size.")
    except struct.error as error:
        raise ValueError("There are too few strings.") from error
    return found


def string_spans(
    parts: Sequence[bytes], counts: Sequence[int]
) -> tuple[bytes, Array, Array] | None:
    """The parts joined, and each string's start and length there, found without a loop.

    It needs many strings, each under 256 bytes and with no zero byte, or else gives None. The only
    zeros are then those in the lengths, so they show where each string starts. That is a guess
    until the lengths that are found there lead from each start to the next.
    """
    if sum(counts) < _MANY_STRINGS:
        return None
    content = b"".join(parts)
    marked = np.frombuffer(content.replace(_EMPTY_STRING, b"\1\0\0\0"), np.uint8)
    if len(marked) - np.count_nonzero(marked) != 3 * sum(counts):
        return None
    places = np.flatnonzero(marked == 0)[::3] - 1
    bounds = np.append(places, len(content))
    firsts, offsets = (np.cumsum([0, *sizes]) for sizes in (counts, map(len, parts)))
    if (bounds[firsts] != offsets).any():
        return None
    lengths = np.ndarray(len(content) - 3, "<u4", content, strides=(1,))[places].astype(np.int64)
    if lengths.max() > 255 or (places + 4 + lengths != bounds[1:]).any():
        return None
    return content, places + 4, lengths
