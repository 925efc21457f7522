"""TensorFlow's C API, from the library inside the `tensorflow` wheel.

Importing the Python package takes seconds and 150 MB, and its calls cost ten times as much.
The library starts threads, so never open it in a process that will fork.
"""

import ctypes
import functools
import importlib.util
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
    "DeleteTensor": (None, _P),
    "TensorType": (c_int, _P),
    "NumDims": (c_int, _P),
    "Dim": (c_int64, _P, c_int),
    "TensorByteSize": (c_size_t, _P),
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
# length times four; the two low bits of that byte are zero only for this inline kind.
_RECORD_BYTES = 24
_INLINE_BYTES = 22
_EMPTY_RECORD = bytes(_RECORD_BYTES)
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


class _InlineRecords(dict[str | bytes, bytes]):
    """Ready-made records for short strings. Long ones map to an empty record."""

    def __missing__(self, value: str | bytes) -> bytes:
        data = as_bytes(value)
        if len(data) > _INLINE_BYTES:
            return _EMPTY_RECORD
        if len(self) >= _MAX_CACHED_RECORDS:
            self.clear()
        record = self[value] = struct.pack("B23s", len(data) << 2, data)
        return record


_inline_record = _InlineRecords().__getitem__


@functools.lru_cache(maxsize=4096)
def _packed_shape(shape: tuple[int, ...]) -> bytes:
    return struct.pack(f"{len(shape)}q", *shape)


def to_tensor(array: Array, heap_strings: list[int]) -> int:
    """Copies `array` into a new tensor. The caller frees it, and whatever joins `heap_strings`."""
    tf = api()
    dtype = array.dtype
    if dtype.hasobject:
        values = array.ravel().tolist()
        records = list(map(_inline_record, values))
        data = b"".join(records)
    else:
        data = array.tobytes()
    tensor: int = tf.AllocateTensor(
        TYPE_CODES[dtype], _packed_shape(array.shape), array.ndim, len(data)
    )
    start = tf.TensorData(tensor)
    ctypes.memmove(start, data, len(data))
    if dtype.hasobject and _EMPTY_RECORD in records:
        for index, record in enumerate(records):
            if record is _EMPTY_RECORD:
                text, address = as_bytes(values[index]), start + index * _RECORD_BYTES
                tf.StringCopy(address, text, len(text))
                heap_strings.append(address)
    return tensor


def from_tensor(tensor: int) -> Array:
    tf = api()
    dtype = numpy_type(tf.TensorType(tensor))
    shape = [tf.Dim(tensor, axis) for axis in range(tf.NumDims(tensor))]
    if 0 in shape:
        return np.empty(shape, dtype)
    start = tf.TensorData(tensor)
    if not dtype.hasobject:
        return np.ndarray(shape, dtype, ctypes.string_at(start, tf.TensorByteSize(tensor)))
    data = ctypes.string_at(start, tf.TensorByteSize(tensor))
    values = [
        ctypes.string_at(tf.StringGetDataPointer(start + at), tf.StringGetSize(start + at))
        if data[at] & 3
        else data[at + 1 : at + 1 + (data[at] >> 2)]
        for at in range(0, len(data), _RECORD_BYTES)
    ]
    return strings(values).reshape(shape)
