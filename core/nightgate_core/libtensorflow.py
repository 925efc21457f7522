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

from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_core.tensors import TYPE_CODES, Array, as_bytes, numpy_type, strings
from nightgate_proto.tensor_pb2 import DT_STRING


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class Buffer(ctypes.Structure):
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
    "TensorType": (c_int, _P),
    "NumDims": (c_int, _P),
    "Dim": (c_int64, _P, c_int),
    "TensorData": (_P, _P),
    "StringCopy": (None, _P, c_char_p, c_size_t),
    "StringDealloc": (None, _P),
    "StringGetDataPointer": (_P, _P),
    "StringGetSize": (c_size_t, _P),
}
# Only these release the GIL: getting it back can take longer than a quick call does.
_SLOW: dict[str, tuple[Any, ...]] = {
    "LoadSessionFromSavedModel": (_P, _P, _P, c_char_p, _P, c_int, _P, _P, _P),
    "SessionRun": (None, _P, _P, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P),
    "CloseSession": (None, _P, _P),
    "DeleteSession": (None, _P, _P),
    "DeleteGraph": (None, _P),
}

# A TF_TString is 24 bytes. Up to 22 bytes of text sit inside it, after a byte that holds the
# length times four; the two low bits of that byte are zero only for this inline kind. A view
# holds the length times four plus three, and then a pointer. See tsl/platform/ctstring_internal.h.
_RECORD_BYTES = 24
_INLINE_BYTES = 22
_INLINE_MARKS = bytes(range(0, 256, 4))
_VIEW = 3
_ALIGNMENT = 64
_RECORD = np.dtype(f"V{_RECORD_BYTES}")
_EMPTY_RECORD = bytes(_RECORD_BYTES)
_MAX_VIEWED_STRINGS, _MAX_VIEWED_BYTES = 20_000, 128
_MAX_CACHED_RECORDS = 50_000


@functools.cache
def api() -> SimpleNamespace:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # oneDNN doubles the time of small calls.
    package = importlib.util.find_spec("tensorflow")
    if package is None or package.origin is None:
        raise NightgateError("TensorFlow is not installed. Reinstall nightgate.")
    suffix = "2.dylib" if sys.platform == "darwin" else "so.2"
    folder = Path(package.origin).parent
    ctypes.CDLL(str(folder / f"libtensorflow_framework.{suffix}"))
    path = str(folder / f"libtensorflow_cc.{suffix}")
    functions = SimpleNamespace()
    for library, table in ((ctypes.PyDLL(path), _QUICK), (ctypes.CDLL(path), _SLOW)):
        for name, (result, *arguments) in table.items():
            function = getattr(library, f"TF_{name}")
            function.restype, function.argtypes = result, arguments
            setattr(functions, name, function)
    return functions


def raise_for(status: int) -> None:
    tf = api()
    if code := tf.GetCode(status):
        raise StatusError(Code(code), tf.Message(status).decode(errors="replace"))


class _Records(dict[str | bytes, bytes]):
    """Ready-made records. A string that needs memory of its own has none."""

    def __init__(self) -> None:
        # A model may keep a view for as long as it likes, so these are never dropped.
        self._viewed: dict[bytes, bytes] = {}

    def __missing__(self, value: str | bytes) -> bytes:
        data = as_bytes(value)
        if len(data) <= _INLINE_BYTES:
            record = struct.pack("B23s", len(data) << 2, data)
        elif data in self._viewed:
            record = self._viewed[data]
        elif len(data) <= _MAX_VIEWED_BYTES and len(self._viewed) < _MAX_VIEWED_STRINGS:
            address = ctypes.cast(c_char_p(data), c_void_p).value
            view = struct.pack("NP8x", len(data) << 2 | _VIEW, address)
            record = self._viewed.setdefault(data, view)
        else:
            return b""
        if len(self) >= _MAX_CACHED_RECORDS:
            self.clear()
        self[value] = record
        return record


class _Values(dict[bytes, bytes]):
    """By their inline records. Class names come back again and again."""

    def __missing__(self, record: bytes) -> bytes:
        if len(self) >= _MAX_CACHED_RECORDS:
            self.clear()
        value = self[record] = record[1 : 1 + (record[0] >> 2)]
        return value


_record_of, _value_of = _Records().__getitem__, _Values().__getitem__


@functools.lru_cache(maxsize=4096)
def _packed_shape(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"{len(shape)}q", *shape)


def to_tensor(array: Array) -> int:
    """Copies `array` into a new tensor, which the caller deletes."""
    tf, dtype = api(), array.dtype
    if dtype.hasobject:
        values = array.ravel().tolist()
        records = list(map(_record_of, values))
        if len(data := b"".join(records)) < len(records) * _RECORD_BYTES:
            return _with_own_strings(array.shape, values, records)
    else:
        data = array.tobytes()
    tensor: int = tf.AllocateTensor(
        TYPE_CODES[dtype], _packed_shape(array.shape), array.ndim, len(data)
    )
    ctypes.memmove(tf.TensorData(tensor), data, len(data))
    return tensor


def _with_own_strings(shape: tuple[int, ...], values: list[Any], records: list[bytes]) -> int:
    """A model may keep the tensor, so its strings are freed only when TensorFlow lets go of it."""
    tf, data = api(), b"".join([record or _EMPTY_RECORD for record in records])
    memory = np.empty(len(data) + _ALIGNMENT, np.uint8)
    start = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
    ctypes.memmove(start, data, len(data))
    owned = {start + at * _RECORD_BYTES: values[at] for at, made in enumerate(records) if not made}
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


def from_tensor(tensor: int) -> Array:
    tf = api()
    dtype = numpy_type(tf.TensorType(tensor))
    shape = [tf.Dim(tensor, axis) for axis in range(tf.NumDims(tensor))]
    if not (count := math.prod(shape)):
        return np.empty(shape, dtype)
    start = tf.TensorData(tensor)
    if not dtype.hasobject:
        return np.ndarray(shape, dtype, ctypes.string_at(start, count * dtype.itemsize))
    data = ctypes.string_at(start, count * _RECORD_BYTES)
    if not data[::_RECORD_BYTES].translate(None, _INLINE_MARKS):
        records = np.frombuffer(data, _RECORD).tolist()
        return np.fromiter(map(_value_of, records), object, count).reshape(shape)
    values = [
        ctypes.string_at(tf.StringGetDataPointer(start + at), tf.StringGetSize(start + at))
        if data[at] & 3
        else _value_of(data[at : at + _RECORD_BYTES])
        for at in range(0, len(data), _RECORD_BYTES)
    ]
    return strings(values).reshape(shape)
