"""Converts between NumPy arrays and `TensorProto` messages.

A string tensor is an object array. Going in it may hold `str` or `bytes`; coming out, `bytes`.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from nightgate_core.errors import Code, StatusError, invalid
from nightgate_proto import tensor_pb2 as pb

Array = NDArray[Any]
Tensors = dict[str, Array]

MAX_RANK = 32  # NumPy's limit for flat iteration; no real model comes near it.
_SLICE = 1 << 16

_TYPES: dict[int, tuple[Any, str]] = {
    pb.DT_FLOAT: (np.float32, "float_val"),
    pb.DT_DOUBLE: (np.float64, "double_val"),
    pb.DT_INT8: (np.int8, "int_val"),
    pb.DT_INT16: (np.int16, "int_val"),
    pb.DT_INT32: (np.int32, "int_val"),
    pb.DT_INT64: (np.int64, "int64_val"),
    pb.DT_UINT8: (np.uint8, "int_val"),
    pb.DT_UINT16: (np.uint16, "int_val"),
    pb.DT_UINT32: (np.uint32, "uint32_val"),
    pb.DT_UINT64: (np.uint64, "uint64_val"),
    pb.DT_BOOL: (np.bool_, "bool_val"),
    pb.DT_STRING: (object, "string_val"),
    pb.DT_HALF: (np.float16, "half_val"),
    pb.DT_BFLOAT16: (ml_dtypes.bfloat16, "half_val"),
    pb.DT_COMPLEX64: (np.complex64, "scomplex_val"),
    pb.DT_COMPLEX128: (np.complex128, "dcomplex_val"),
}
NUMPY_TYPES: dict[int, np.dtype[Any]] = {code: np.dtype(kind) for code, (kind, _) in _TYPES.items()}
TYPE_CODES = {dtype: code for code, dtype in NUMPY_TYPES.items()}
BFLOAT16 = NUMPY_TYPES[pb.DT_BFLOAT16]

# Types whose values travel as other numbers: bit patterns, or real and imaginary parts.
_CARRIERS = {"half_val": np.uint16, "scomplex_val": np.float32, "dcomplex_val": np.float64}


def numpy_type(code: int) -> np.dtype[Any]:
    if code not in NUMPY_TYPES:
        raise StatusError(Code.UNIMPLEMENTED, f"Tensors of {type_name(code)} are not supported.")
    return NUMPY_TYPES[code]


def type_name(code: int) -> str:
    return pb.DataType.Name(code) if code in pb.DataType.values() else f"type {code}"


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def strings(values: Sequence[str | bytes]) -> Array:
    return np.fromiter(values, object, len(values))


def as_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


def as_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def declared_bytes(proto: pb.TensorProto) -> int:
    """The memory that `proto` asks for, which can be far more than its size on the wire."""
    sizes = [max(dim.size, 1) for dim in proto.tensor_shape.dim[:MAX_RANK]]
    count = math.prod(sizes)
    if proto.dtype != pb.DT_STRING:
        return count * numpy_type(proto.dtype).itemsize
    values = proto.string_val
    repeated = max(count - len(values), 0) * len(values[-1]) if values else 0
    return count * 24 + repeated  # TensorFlow spends 24 bytes on each string.


def from_proto(proto: pb.TensorProto) -> Array:
    dtype = numpy_type(proto.dtype)
    shape = [dim.size for dim in proto.tensor_shape.dim]
    if proto.tensor_shape.unknown_rank or len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise invalid(f"the shape must have at most {MAX_RANK} dimensions, all of them known")
    count = math.prod(shape)
    if content := proto.tensor_content:
        if dtype.hasobject:
            return _unpacked_strings(content, count).reshape(shape)
        if len(content) != count * dtype.itemsize:
            raise invalid(
                f"tensor_content has {len(content)} bytes, "
                f"but shape {shape} needs {count * dtype.itemsize}"
            )
        if dtype.kind == "b":
            return np.frombuffer(content, np.uint8).reshape(shape).astype(dtype)
        return np.frombuffer(content, dtype).reshape(shape)
    values = _typed_values(proto, dtype)[:count]  # TensorFlow, too, ignores any more.
    if len(values) < count:
        last = values[-1:] if len(values) else np.array([b"" if dtype.hasobject else 0], dtype)
        values = np.concatenate([values, last.repeat(count - len(values))])
    return values.reshape(shape)


def _unpacked_strings(content: bytes, count: int) -> Array:
    """In `tensor_content`, every string's length comes first as a varint, and then their bytes."""
    lengths: list[int] = []
    length = shift = start = 0
    while len(lengths) < count and start < len(content) and shift < 32:
        length |= (content[start] & 0x7F) << shift
        shift += 7
        if content[start] < 0x80:
            lengths.append(length)
            length = shift = 0
        start += 1
    if len(lengths) < count or start + sum(lengths) != len(content):
        raise invalid(f"tensor_content does not hold {count} strings")
    ends = itertools.accumulate(lengths, initial=start)
    return strings([content[begin:end] for begin, end in itertools.pairwise(ends)])


def _typed_values(proto: pb.TensorProto, dtype: np.dtype[Any]) -> Array:
    field = _TYPES[proto.dtype][1]
    values = getattr(proto, field)
    if dtype.hasobject:
        return strings(values[:])
    if field in ("int_val", "half_val"):  # Narrow types wrap around, as in TensorFlow.
        return np.array(values, np.int32).astype(_CARRIERS.get(field, dtype)).view(dtype)
    if dtype.kind == "c" and len(values) % 2:
        raise invalid(f"{field} must hold pairs of numbers")
    return np.array(values, _CARRIERS.get(field, dtype)).view(dtype)


def fill_proto(proto: pb.TensorProto, array: Array, *, as_content: bool = False) -> None:
    code = TYPE_CODES[array.dtype]
    proto.dtype = code  # type: ignore[assignment]
    shape = proto.tensor_shape
    shape.SetInParent()
    for size in array.shape:
        shape.dim.add().size = size
    field = _TYPES[code][1]
    if code == pb.DT_STRING:
        values = array.ravel().tolist()
        proto.string_val.extend(
            values if set(map(type, values)) == {bytes} else map(as_bytes, values)
        )
    elif as_content:
        proto.tensor_content = array.tobytes()
    else:
        flat = array.ravel().view(_CARRIERS.get(field, array.dtype))
        for start in range(0, len(flat), _SLICE):  # A list takes eight times an array's memory.
            getattr(proto, field).extend(flat[start : start + _SLICE].tolist())
