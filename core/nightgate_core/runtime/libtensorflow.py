"""TensorFlow's C API, from the library inside the `tensorflow` wheel.

Importing the Python package takes seconds and 150 MB, and its calls cost ten times as much.
The library starts threads, so never open it in a process that will fork.
"""

import ctypes
import functools
import importlib.util
import math
import os
import struct
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from nightgate_core.data.tensors import TYPE_CODES, Array, as_bytes, strings
from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_core.runtime.string_records import (
    RECORD,
    RECORD_BYTES,
    are_inline,
    inline_record,
    plain_strings,
    record_value,
    records_of,
    view_record,
)
from nightgate_proto.tensor_pb2 import DT_STRING


class Output(ctypes.Structure):
    """`TF_Output`: one tensor of a graph."""

    _fields_ = (("operation", c_void_p), ("index", c_int))


class Buffer(ctypes.Structure):
    """`TF_Buffer`: bytes that TensorFlow owns."""

    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


_P = c_void_p
# Name -> result type and argument types, from tensorflow/c/c_api.h and the headers it includes.
_QUICK: dict[str, tuple[Any, ...]] = {
    "NewStatus": (_P,),
    "DeleteStatus": (None, _P),
    "GetCode": (c_int, _P),
    "Message": (c_char_p, _P),
    "NewBuffer": (ctypes.POINTER(Buffer),),
    "DeleteBuffer": (None, _P),
    "NewGraph": (_P,),
    "GraphOperationByName": (_P, _P, c_char_p),
    "NewSessionOptions": (_P,),
    "DeleteSessionOptions": (None, _P),
    "SetConfig": (None, _P, c_char_p, c_size_t, _P),
    "AllocateTensor": (_P, c_int, c_char_p, c_int, c_size_t),
    "NewTensor": (_P, c_int, c_char_p, c_int, _P, c_size_t, _P, _P),
    "DeleteTensor": (None, _P),
    "NumDims": (c_int, _P),
    "Dim": (c_int64, _P, c_int),
    "TensorData": (_P, _P),
    "OperationOutputType": (c_int, Output),
    "OperationNumOutputs": (c_int, _P),
    "StringInit": (None, _P),
    "StringAssignView": (None, _P, c_char_p, c_size_t),
    "StringCopy": (None, _P, c_char_p, c_size_t),
    "StringDealloc": (None, _P),
    "StringGetDataPointer": (_P, _P),
    "StringGetSize": (c_size_t, _P),
}
# Only these release the GIL: getting it back can take longer than a quick call does.
_SLOW: dict[str, tuple[Any, ...]] = {
    "LoadSessionFromSavedModel": (_P, _P, _P, c_char_p, _P, c_int, _P, _P, _P),
    # Converting its twelve arguments costs a microsecond, so its caller passes C values.
    "SessionRun": (None,),
    "LoadLibrary": (_P, c_char_p, _P),
    "CloseSession": (None, _P, _P),
    "DeleteSession": (None, _P, _P),
    "DeleteGraph": (None, _P),
}

_ALIGNMENT = 64
_FED_TYPES = TYPE_CODES | {RECORD: DT_STRING}


def _library_path(part: str) -> str:
    package = importlib.util.find_spec("tensorflow")
    if package is None or package.origin is None:
        raise NightgateError("TensorFlow is not installed. Reinstall nightgate.")
    suffix = "2.dylib" if sys.platform == "darwin" else "so.2"
    return str(Path(package.origin).parent / f"libtensorflow_{part}.{suffix}")


@functools.cache
def api() -> SimpleNamespace:
    """The C functions, without their `TF_` prefix. The first call opens the library."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # oneDNN doubles the time of small calls.
    for path in map(_library_path, ("framework", "cc")):
        # ctypes would bind every symbol at once, holding the GIL, which takes half as long again.
        ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_LAZY)
    functions = SimpleNamespace()
    for library, table in ((ctypes.PyDLL(path), _QUICK), (ctypes.CDLL(path), _SLOW)):
        for name, (result, *arguments) in table.items():
            function = getattr(library, f"TF_{name}")
            function.restype, function.argtypes = result, arguments
            setattr(functions, name, function)
    check_string_layout(functions)
    return functions


def check_string_layout(tf: SimpleNamespace) -> None:
    """Raises unless TensorFlow lays strings out as `string_records` does, byte for byte."""
    memory = ctypes.create_string_buffer(b"\xff" * 2 * RECORD_BYTES)
    tf.StringInit(memory)
    is_same = memory.raw[: RECORD_BYTES + 1] == bytes(RECORD_BYTES) + b"\xff"
    # The longest string that fits in a record, and the shortest that does not.
    short, long = b"i" * 22, b"v" * 23
    tf.StringCopy(memory, short, len(short))
    is_same = is_same and memory.raw[:RECORD_BYTES] == inline_record(short)
    tf.StringInit(memory)
    tf.StringAssignView(memory, long, len(long))
    is_same = is_same and memory.raw[:RECORD_BYTES] == view_record(long)
    if not is_same:
        raise NightgateError(
            "This TensorFlow stores strings in a way that nightgate does not know. "
            "Install the version that nightgate asks for."
        )


def share_symbols() -> None:
    """An op library finds TensorFlow's symbols only if they are global."""
    ctypes.CDLL(None).dlopen(os.fsencode(_library_path("framework")), os.RTLD_LAZY | os.RTLD_GLOBAL)


def raise_for(status: int) -> None:
    tf = api()
    if code := tf.GetCode(status):
        raise StatusError(Code(code), tf.Message(status).decode(errors="replace"))


@functools.lru_cache(maxsize=4096)
def _packed_shape(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"{len(shape)}q", *shape)


def to_tensor(array: Array) -> int:
    """Copies `array` into a new tensor, which the caller deletes."""
    tf, shape = api(), array.shape
    if array.dtype.hasobject:
        values = array.ravel().tolist()
        array, gaps = records_of(values)
        if gaps:
            return _with_own_strings(shape, array.tobytes(), {at: values[at] for at in gaps})
    data = array.tobytes()
    tensor: int = tf.AllocateTensor(
        _FED_TYPES[array.dtype], _packed_shape(shape), len(shape), len(data)
    )
    ctypes.memmove(tf.TensorData(tensor), data, len(data))
    return tensor


def _with_own_strings(shape: tuple[int, ...], data: bytes, missing: dict[int, Any]) -> int:
    """A model may keep the tensor, so its strings are freed only when TensorFlow lets go of it."""
    tf, memory = api(), np.empty(len(data) + _ALIGNMENT, np.uint8)
    start = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
    ctypes.memmove(start, data, len(data))
    owned = {start + at * RECORD_BYTES: value for at, value in missing.items()}
    for address, value in owned.items():
        tf.StringCopy(address, text := as_bytes(value), len(text))
    _lent[start] = memory, list(owned)
    tensor: int = tf.NewTensor(
        DT_STRING, _packed_shape(shape), len(shape), start, len(data), _take_back, None
    )
    return tensor


_lent: dict[int, tuple[Array, list[int]]] = {}


@ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)  # type: ignore[untyped-decorator]
def _take_back(start: int, *_: object) -> None:
    for address in _lent[start][1]:
        api().StringDealloc(address)
    del _lent[start]


def from_tensor(tensor: int, dtype: np.dtype[Any]) -> Array:
    tf = api()
    shape = [tf.Dim(tensor, axis) for axis in range(tf.NumDims(tensor))]
    if not (count := math.prod(shape)):
        return np.empty(shape, dtype)
    start = tf.TensorData(tensor)
    if not dtype.hasobject:
        return np.ndarray(shape, dtype, ctypes.string_at(start, count * dtype.itemsize))
    data = ctypes.string_at(start, count * RECORD_BYTES)
    if are_inline(data):
        return plain_strings(np.ndarray(shape, RECORD, data))
    values = [
        ctypes.string_at(tf.StringGetDataPointer(start + at), tf.StringGetSize(start + at))
        if data[at] & 3
        else record_value(data[at : at + RECORD_BYTES])
        for at in range(0, len(data), RECORD_BYTES)
    ]
    return strings(values).reshape(shape)
