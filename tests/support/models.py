"""Tiny real SavedModels, such as another team's trainer might export."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from nightgate_core.data import tfrecord
from nightgate_core.data.tensors import fill_proto
from nightgate_core.versions.manifest import WARMUP_FILE
from nightgate_proto import inference_pb2

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

WIDTH = 4
WEIGHTS = (1.0, -1.0, 0.5, 0.8)

_CACHE = Path(tempfile.mkdtemp(prefix="nightgate-test-models-"))
atexit.register(shutil.rmtree, _CACHE, ignore_errors=True)


def export(module=None, **signatures):
    """Each signature is a function and the specs of its keyword inputs."""
    path = Path(tempfile.mkdtemp(dir=_CACHE))
    traced = {
        name: tf.function(body, autograph=False).get_concrete_function(**specs)
        for name, (body, specs) in signatures.items()
    }
    tf.saved_model.save(module or tf.Module(), str(path), traced)
    return path


@functools.cache
def logistic(bias=0.0, scale=1.0, fault=None, name="x"):
    """Gives a probability for each row of four numbers. A fault shows only where x[0] > 5."""
    module = tf.Module()
    module.weights = tf.Variable(np.array(WEIGHTS, np.float32) * scale)
    module.bias = tf.Variable(bias)

    def serve(**inputs):
        x = inputs[name]
        is_unusual = x[:, 0] > 5
        usual = tf.concat([tf.where(is_unusual, x[:, 0] - 10, x[:, 0])[:, None], x[:, 1:]], axis=1)
        y = tf.sigmoid(tf.linalg.matvec(usual, module.weights) + module.bias)
        if fault == "error":
            return {"y": y * tf.gather([1.0], tf.cast(is_unusual, tf.int32))}
        return {"y": tf.where(is_unusual, {"nan": np.nan, "stuck": 3e-5}[fault], y) if fault else y}

    return export(module, serving_default=(serve, {name: tf.TensorSpec([None, WIDTH], tf.float32)}))


def collapsed():
    return logistic(bias=-10.4, scale=0.001)


def expected(rows, bias=0.0):
    return 1 / (1 + np.exp(-(np.array(rows) @ WEIGHTS + bias)))


def rows(count, seed=0, unusual=False):
    table = np.random.default_rng(seed).normal(size=(count, WIDTH)).clip(-4, 4)
    table[:, 0] += 10 * unusual
    return table.round(4).tolist()


@functools.cache
def echo():
    """Gives x back as y. Each signature is named after its type, and the default is float32."""
    types = ("bool", "int8", "uint8", "uint16", "int32", "int64", "uint64", "float16", "bfloat16")
    names = {name: name for name in (*types, "float64", "string", "complex64")}
    return export(
        **{
            name: (lambda x: {"y": x}, {"x": tf.TensorSpec(None, dtype)})
            for name, dtype in (names | {"serving_default": "float32"}).items()
        }
    )


@functools.cache
def slow():
    """Works for as many rounds as the largest input says. A million take about a second."""

    def serve(x):
        rounds = tf.cast(tf.reduce_max(x), tf.int32)
        done = tf.while_loop(lambda i: i < rounds, lambda i: (i + 1,), (0,))[0]
        return {"y": x + tf.cast(done - rounds, tf.float32)}

    return export(serving_default=(serve, {"x": tf.TensorSpec([None], tf.float32)}))


@functools.cache
def endless_warm_up():
    """Its warm-up request takes most of an hour."""
    path = shutil.copytree(slow(), _CACHE / "endless")
    log = inference_pb2.PredictionLog()
    fill_proto(log.predict_log.request.inputs["x"], np.array([2e9], np.float32))
    (path / WARMUP_FILE).parent.mkdir()
    (path / WARMUP_FILE).write_bytes(tfrecord.frame(log.SerializeToString()))
    return path


@functools.cache
def batch_size():
    """Tells each row how many rows it was run with. A negative row fails its batch."""

    def serve(x):
        one = tf.gather([1], tf.cast(x < 0, tf.int32))
        return {"size": one * tf.size(x), "x": x}

    return export(serving_default=(serve, {"x": tf.TensorSpec([None], tf.float32)}))


@functools.cache
def wide():
    """Gives a megabyte of numbers for each one that it is sent."""
    spec = {"x": tf.TensorSpec([None], tf.float32)}
    return export(serving_default=(lambda x: {"y": tf.tile(x[:, None], [1, 2**18])}, spec))


def place(source, base, version):
    """Makes a whole version appear in one step."""
    staged = shutil.copytree(source, base.parent / f".staged-{base.name}-{version}")
    base.mkdir(exist_ok=True)
    return staged.rename(base / str(version))
