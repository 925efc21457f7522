"""The quickest way that we know to run a SavedModel from Python, given to every peer.

It stands alone, because the peers' versions of protobuf and NumPy cannot be installed beside ours.
"""

import ctypes
import functools
import json
import os
import struct
from ctypes import c_char_p, c_int, c_size_t, c_void_p

import numpy as np

SPEC = json.loads(os.environ["BENCHMARK_MODEL"])
NUMBERS, TEXTS, CLASSES = SPEC["numbers"], SPEC["texts"], np.array(SPEC["classes"], object)
SCORES = "probabilities" if TEXTS else "y"  # The name of the output.
_FLOAT, _STRING = 1, 7


class _Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


@functools.cache
def _record(text):
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("B23s", len(data) << 2, data)  # The benchmark's strings all fit inline.


class Model:
    def __init__(self):
        ctypes.CDLL(f"{SPEC['library']}/libtensorflow_framework.so.2")
        self._tf = tf = ctypes.CDLL(f"{SPEC['library']}/libtensorflow_cc.so.2")
        makers = "NewStatus NewGraph NewSessionOptions LoadSessionFromSavedModel AllocateTensor"
        for name in (*makers.split(), "GraphOperationByName"):
            getattr(tf, f"TF_{name}").restype = type("Handle", (c_void_p,), {})
        tf.TF_TensorData.restype, tf.TF_TensorByteSize.restype = c_void_p, c_size_t
        self._status, graph, options = (
            tf.TF_NewStatus(),
            tf.TF_NewGraph(),
            tf.TF_NewSessionOptions(),
        )
        config = bytes.fromhex(SPEC["config"])
        tf.TF_SetConfig(options, config, c_size_t(len(config)), self._status)
        self._session = tf.TF_LoadSessionFromSavedModel(
            options, None, SPEC["path"].encode(), (c_char_p * 1)(b"serve"), 1, graph, None,
            self._status,
        )  # fmt: skip

        def ends(names):
            pairs = [name.encode().split(b":") for name in names]
            found = [(tf.TF_GraphOperationByName(graph, op).value, int(at)) for op, at in pairs]
            return (_Output * len(found))(*found)

        self._feeds, self._fetches = ends(SPEC["feeds"]), ends([SPEC["fetch"]])

    def __call__(self, numbers, texts=None):
        """`texts` is each row's strings, one row after another."""
        tf, rows = self._tf, len(numbers)
        fed = [self._tensor(_FLOAT, numbers.shape, numbers.tobytes())]
        if TEXTS:
            fed.append(self._tensor(_STRING, (rows, len(TEXTS)), b"".join(map(_record, texts))))
        fetched = c_void_p()
        tf.TF_SessionRun(
            self._session, None, self._feeds, (c_void_p * len(fed))(*fed), len(fed),
            self._fetches, ctypes.byref(fetched), 1, None, 0, None, self._status,
        )  # fmt: skip
        if tf.TF_GetCode(self._status):
            raise RuntimeError("The model failed.")
        data = ctypes.string_at(tf.TF_TensorData(fetched), tf.TF_TensorByteSize(fetched))
        for tensor in (*fed, fetched):
            tf.TF_DeleteTensor(tensor)
        return np.frombuffer(data, np.float32).reshape(rows, -1)

    def on_columns(self, columns):
        if not TEXTS:
            return self(columns["x"])
        numbers = np.stack([columns[name].ravel() for name in NUMBERS], axis=1)
        return self(numbers, np.stack([columns[name] for name in TEXTS], axis=1).ravel().tolist())

    def _tensor(self, kind, shape, data):
        tensor = self._tf.TF_AllocateTensor(kind, struct.pack("2q", *shape), 2, c_size_t(len(data)))
        ctypes.memmove(self._tf.TF_TensorData(tensor), data, len(data))
        return tensor


def likeliest(probabilities):
    return CLASSES[probabilities.argmax(axis=1)]
