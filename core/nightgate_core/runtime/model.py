"""Loads a SavedModel and runs its signatures. The server and the gate share this one runtime."""

import contextlib
import ctypes
import os
import re
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE, TensorSpec, read_graph
from nightgate_core.data.schema import GRAPH_FILE
from nightgate_core.data.tensors import Array, Tensors, from_proto, numpy_type
from nightgate_core.errors import Code, StatusError, invalid
from nightgate_core.runtime import custom_ops
from nightgate_core.runtime.graph_cost import has_steady_cost
from nightgate_core.runtime.libtensorflow import Output, api, from_tensor, raise_for, to_tensor
from nightgate_proto import saved_model_pb2 as pb
from nightgate_proto.tensor_pb2 import DT_BOOL

_CLUSTER_PLACEMENT = re.compile(r"/(job|replica|task):[^/]*")
_SPARSE_PARTS = ("indices", "values", "dense_shape")
_RAGGED = 3  # In TensorFlow's TypeSpecProto.

_spare_statuses: list[Any] = []  # A run sets its status afresh, so reusing one saves two calls.


@dataclass(frozen=True)
class RuntimeOptions:
    """Which graph of a SavedModel to load, and what TensorFlow may use to run it."""

    tags: tuple[str, ...] = ("serve",)
    intra_op_threads: int = 1
    inter_op_threads: int = -1  # Ops run on the calling thread, which saves a hand-off each.
    gpu_memory_fraction: float = 0.0
    op_libraries: tuple[Path, ...] = ()

    def session_config(self) -> bytes:
        return pb.SessionConfig(
            intra_op_parallelism_threads=self.intra_op_threads,
            inter_op_parallelism_threads=self.inter_op_threads,
            allow_soft_placement=True,
            gpu_options={
                "allow_growth": True,  # Several processes share the device.
                "per_process_gpu_memory_fraction": self.gpu_memory_fraction,
            },
        ).SerializeToString()


class _Session:
    """Closes itself once nothing refers to it, so a running call can never lose its model."""

    def __init__(self, path: Path, options: RuntimeOptions) -> None:
        tf, config = api(), options.session_config()
        tags = (ctypes.c_char_p * len(options.tags))(*(tag.encode() for tag in options.tags))
        status, settings, buffer = tf.NewStatus(), tf.NewSessionOptions(), tf.NewBuffer()
        self.graph: int = tf.NewGraph()
        try:
            tf.SetConfig(settings, config, len(config), status)
            self.handle: int = tf.LoadSessionFromSavedModel(
                settings, None, os.fsencode(path), tags, len(tags), self.graph, buffer, status
            )
            weakref.finalize(self, _close, self.handle, self.graph).atexit = False
            raise_for(status)
            content = ctypes.string_at(buffer.contents.data, buffer.contents.length)
        finally:
            tf.DeleteBuffer(buffer)
            tf.DeleteSessionOptions(settings)
            tf.DeleteStatus(status)
        meta_graph = pb.MetaGraphDef.FromString(content)
        self.has_steady_cost = has_steady_cost(meta_graph.graph_def)
        # Copied, because a view would keep the whole parsed graph in memory.
        self.signature_defs = {
            name: pb.SignatureDef.FromString(definition.SerializeToString())
            for name, definition in meta_graph.signature_def.items()
        }

    def find(self, info: pb.TensorInfo) -> Output | None:
        tf, (name, _, index) = api(), info.name.partition(":")
        operation = tf.GraphOperationByName(self.graph, name.encode())
        number = int(index) if index.isdecimal() else 0
        is_there = operation and number < tf.OperationNumOutputs(operation)
        return Output(operation, number) if is_there else None

    def specs(self, infos: Mapping[str, pb.TensorInfo]) -> dict[str, TensorSpec]:
        """Some exporters declare the wrong type, so it is taken from the graph itself."""
        specs = {}
        for alias, info in sorted(infos.items()):
            found = self.find(info)
            dtype = api().OperationOutputType(found) if found else info.dtype
            specs[alias] = TensorSpec.of(pb.TensorInfo(dtype=dtype, tensor_shape=info.tensor_shape))
        return specs

    def tensors(self, infos: Mapping[str, pb.TensorInfo], aliases: Sequence[str]) -> object:
        found = {alias: self.find(infos[alias]) for alias in aliases}
        if absent := [alias for alias, output in found.items() if output is None]:
            raise invalid(f"{absent[0]!r} is not a tensor of this model's graph.")
        return (Output * len(found))(*filter(None, found.values()))


def _dense_parts(infos: Mapping[str, pb.TensorInfo]) -> dict[str, pb.TensorInfo]:
    """A sparse or ragged tensor becomes the dense ones that it is made of, such as `y.values`."""
    dense = {}
    for alias, info in infos.items():
        if info.HasField("coo_sparse"):
            for part in _SPARSE_PARTS:
                name = getattr(info.coo_sparse, f"{part}_tensor_name")
                unknown = {"unknown_rank": True}
                dense[f"{alias}.{part}"] = pb.TensorInfo(name=name, tensor_shape=unknown)
        elif info.HasField("composite_tensor"):
            parts = info.composite_tensor.components
            names = list(map(str, range(len(parts))))
            if info.composite_tensor.type_spec.type_spec_class == _RAGGED:
                names = ["values", "row_splits", *(f"row_splits_{n}" for n in names[1:])]
            dense |= {f"{alias}.{name}": part for name, part in zip(names, parts, strict=False)}
        else:
            dense[alias] = info
    return dense


def _close(session: int | None, graph: int) -> None:
    tf = api()
    if session:
        status = tf.NewStatus()
        tf.CloseSession(session, status)
        tf.DeleteSession(session, status)
        tf.DeleteStatus(status)
    tf.DeleteGraph(graph)


class Signature:
    """One entry point of a model. `run` is safe to call from several threads."""

    def __init__(self, session: _Session, name: str) -> None:
        self.name = name
        self.definition = definition = session.signature_defs[name]
        self._inputs, self._outputs = map(_dense_parts, (definition.inputs, definition.outputs))
        self.inputs, self.outputs = session.specs(self._inputs), session.specs(self._outputs)
        # Whether some tensor is a part of a sparse or ragged one, and so is not made of rows.
        self.has_parts = any(
            not info.name for info in (*definition.inputs.values(), *definition.outputs.values())
        )
        self.has_steady_cost = session.has_steady_cost
        self.defaults = {k: from_proto(v) for k, v in definition.defaults.items()}
        self._session = session
        self._feeds: object = None
        self._fetches: dict[tuple[str, ...], tuple[object, Any, list[np.dtype[Any]]]] = {}
        self._handle, self._input_array = c_void_p(session.handle), c_void_p * len(self.inputs)

    def prepare(self, wanted: Sequence[str] = ()) -> None:
        """Has TensorFlow optimise the graph, as it would on the first call, without running it.

        It checks the types of the feeds only after that work, so a wrong type stops it just in
        time. No input is invented, and a stateful model is not touched.
        """
        wrong: Tensors = {
            alias: np.zeros(0, np.int8 if spec.dtype == DT_BOOL else np.bool_)
            for alias, spec in self.inputs.items()
        }
        if wrong:
            with contextlib.suppress(StatusError):
                self.run(wrong, wanted)

    def run(self, inputs: Mapping[str, Array], wanted: Sequence[str] = ()) -> Tensors:
        """Computes the `wanted` outputs, or all. Declared shapes are not enforced."""
        tf, session = api(), self._session
        names = tuple(wanted or self.outputs)
        if names not in self._fetches:
            self._feeds = session.tensors(self._inputs, list(self.inputs))
            dtypes = [numpy_type(self.outputs[name].dtype) for name in names]
            found = session.tensors(self._outputs, names)
            self._fetches[names] = found, c_void_p * len(names), dtypes
        fetches, output_array, dtypes = self._fetches[names]
        fed, fetched = self._input_array(), output_array()
        try:
            status = _spare_statuses.pop()
        except IndexError:
            status = c_void_p(tf.NewStatus())
        try:
            for index, alias in enumerate(self.inputs):
                fed[index] = to_tensor(inputs[alias])
            tf.SessionRun(
                self._handle, None, self._feeds, fed, len(fed), fetches, fetched, len(fetched),
                None, 0, None, status,
            )  # fmt: skip
            if tf.GetCode(status):
                raise_for(status)
            return dict(zip(names, map(from_tensor, fetched[:], dtypes), strict=True))
        finally:
            for tensor in fed[:] + fetched[:]:
                tf.DeleteTensor(tensor)
            _spare_statuses.append(status)


class Model:
    """A loaded SavedModel. Most code wants `open_adapter`, which also knows what it means."""

    def __init__(self, path: Path, options: RuntimeOptions | None = None) -> None:
        session = _open_with_ops(path, options or RuntimeOptions())
        self.signature_defs = session.signature_defs
        self.signatures = {
            name: Signature(session, name)
            for name in session.signature_defs
            if not name.startswith("__saved_model_")  # Initialisers, not entry points.
        }

    def signature(self, name: str = DEFAULT_SIGNATURE) -> Signature:
        if name not in self.signatures:
            raise StatusError(
                Code.FAILED_PRECONDITION,
                f"The model has no signature {name!r}. It has: {', '.join(self.signatures)}.",
            )
        return self.signatures[name]


def _open_with_ops(path: Path, options: RuntimeOptions) -> _Session:
    """TF Text's libraries take time and memory, so they are loaded only once an op is missed."""
    for library in options.op_libraries:
        custom_ops.load_library(library)
    try:
        try:
            return _open(path, options)
        except StatusError as error:
            if not (custom_ops.missing_op(error) and custom_ops.load_text_ops()):
                raise
        return _open(path, options)
    except StatusError as error:
        if op := custom_ops.missing_op(error):
            raise custom_ops.explain_missing(error, op) from error
        raise


def _open(path: Path, options: RuntimeOptions) -> _Session:
    unpinned = _without_cluster_pins(path / GRAPH_FILE)
    if unpinned is None:
        return _Session(path, options)
    with tempfile.TemporaryDirectory(prefix="nightgate-") as scratch:
        for entry in path.resolve().iterdir():
            if entry.name != GRAPH_FILE:
                Path(scratch, entry.name).symlink_to(entry)
        Path(scratch, GRAPH_FILE).write_bytes(unpinned)
        return _Session(Path(scratch), options)


def _without_cluster_pins(graph_file: Path) -> bytes | None:
    """A graph placed on `/job:ps` loads nowhere else, even with soft placement."""
    content = graph_file.read_bytes() if graph_file.exists() else b""
    if b"/job:" not in content and b"/task:" not in content:
        return None
    saved_model = read_graph(content)
    for meta_graph in saved_model.meta_graphs:
        graph = meta_graph.graph_def
        for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
            for node in nodes:
                node.device = _CLUSTER_PLACEMENT.sub("", node.device)
    return saved_model.SerializeToString()
