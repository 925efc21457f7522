"""Reads a PredictRequest quickly, and writes the responses to all three kinds of inference."""

import contextlib
import functools
import math
from typing import Any

import numpy as np
from google.protobuf.message import Message

from nightgate_core.data.tensors import MAX_RANK, Tensors, as_text, fill_proto, from_proto
from nightgate_core.errors import StatusError, invalid
from nightgate_core.runtime.feed import Feed
from nightgate_core.runtime.model import Signature
from nightgate_core.runtime.packing import Packing
from nightgate_proto import inference_pb2 as pb
from nightgate_proto.tensor_pb2 import DT_DOUBLE, DT_FLOAT, DT_STRING, TensorProto
from nightgate_serving.inference.call import Source
from nightgate_serving.inference.requests import Method
from nightgate_serving.protocols.tf_serving.messages import classifications, regressions

_LENGTH_DELIMITED, _MAP_VALUE = 2, 2  # A wire type and a field number, from protobuf's encoding.
_MAX_REMEMBERED = 4096


def packed_feed(request: pb.PredictRequest, packing: Packing, extras: int = 0) -> Feed | None:
    """For a table export. None unless every input is written out in full, with `extras` more."""
    given, numbers, texts, rows = request.inputs, [], [], 0
    if len(given) != len(packing.numbers) + len(packing.texts) + extras:
        return None
    for columns, dtype in ((packing.numbers, DT_FLOAT), (packing.texts, DT_STRING)):
        for column in columns:
            proto = given.get(column.name)
            if proto is None or proto.dtype != dtype or column.width:
                return None
            if not rows:
                shape = proto.tensor_shape
                sizes = [dim.size for dim in shape.dim]
                if sizes[1:] not in ([], [1]) or shape.unknown_rank or min(sizes, default=0) < 1:
                    return None
                rows = sizes[0]
            elif proto.tensor_shape != shape:
                return None
            content = proto.tensor_content
            if dtype == DT_FLOAT:
                numbers.append(content := content or np.asarray(proto.float_val).tobytes())
                if len(content) != 4 * rows:
                    return None
            elif content or len(values := proto.string_val[:]) != rows:
                return None
            else:
                texts += values
    return packing.pack_flat(rows, np.frombuffer(b"".join(numbers), np.float32), texts)


def row_ids(proto: TensorProto, rows: int | None) -> list[Any]:
    """Only ids that are written out in full count. Any others are no fault, and are passed over."""
    ids: list[Any] = proto.string_val[:] or proto.int64_val[:] or proto.int_val[:]
    if not ids and proto.tensor_content:
        with contextlib.suppress(StatusError):
            if math.prod(dim.size for dim in proto.tensor_shape.dim[:MAX_RANK]) == rows:
                ids = from_proto(proto).ravel().tolist()
    return ids if len(ids) == rows else []


def wanted_outputs(request: pb.PredictRequest, signature: Signature) -> tuple[str, ...]:
    wanted = tuple(sorted(request.output_filter))  # Each order would be prepared and kept apart.
    if wanted and (len(set(wanted)) < len(wanted) or not set(wanted) <= signature.outputs.keys()):
        raise invalid(f"output_filter may name each of these once: {', '.join(signature.outputs)}.")
    return wanted


def _name_answerer(spec: pb.ModelSpec, source: Source) -> None:
    spec.name, spec.signature_name = source.model, source.signature
    spec.version.value = source.version


def predict_response(source: Source, as_content: bool, outputs: Tensors) -> bytes:
    """Floats are packed on the wire just as they are in an array, so they are copied whole."""
    parts = [_answerer(source.model, source.version, source.signature)]
    for alias, array in outputs.items():
        if opening := _opening(alias, array.dtype, array.shape, as_content):
            parts += opening, array.tobytes()
        else:
            response = pb.PredictResponse()
            fill_proto(response.outputs[alias], array, as_content=as_content)
            parts.append(response.SerializeToString())
    return b"".join(parts)  # Messages that follow each other are read as one.


@functools.lru_cache(maxsize=_MAX_REMEMBERED)
def _answerer(model: str, version: int, signature: str) -> bytes:
    spec = pb.ModelSpec(name=model, version={"value": version}, signature_name=signature)
    return pb.PredictResponse(model_spec=spec).SerializeToString()


@functools.lru_cache(maxsize=_MAX_REMEMBERED)
def _opening(alias: str, dtype: np.dtype[Any], shape: tuple[int, ...], as_content: bool) -> bytes:
    """A response with this one output of floats, up to its values. Empty for any other output."""
    if dtype.char not in "fd" or not (size := math.prod(shape) * dtype.itemsize):
        return b""

    def field(number: int, start: bytes) -> bytes:
        """A field whose content is `start`, and then the values."""
        return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(start) + size) + start

    dimensions = {"dim": [{"size": length} for length in shape]}
    tensor = TensorProto(
        dtype=DT_FLOAT if dtype.char == "f" else DT_DOUBLE, tensor_shape=dimensions
    )
    values = "tensor_content" if as_content else "float_val" if dtype.char == "f" else "double_val"
    start = tensor.SerializeToString() + field(tensor.DESCRIPTOR.fields_by_name[values].number, b"")
    key = pb.PredictResponse.OutputsEntry(key=alias).SerializeToString()
    return field(pb.PredictResponse.OUTPUTS_FIELD_NUMBER, key + field(_MAP_VALUE, start))


def _varint(number: int) -> bytes:
    return (
        bytes([number & 0x7F | 0x80]) + _varint(number >> 7) if number > 0x7F else bytes([number])
    )


def _result(source: Source, method: Method, rows: int, outputs: Tensors) -> pb.InferenceResult:
    result = pb.InferenceResult()
    _name_answerer(result.model_spec, source)
    if method == "regress":
        for value in regressions(outputs, rows).tolist():
            result.regression_result.regressions.add(value=value)
        return result
    labels, scores = classifications(outputs, rows)
    for row_labels, row_scores in zip(labels.tolist(), scores.tolist(), strict=True):
        classes = result.classification_result.classifications.add().classes
        for label, score in zip(row_labels, row_scores, strict=True):
            classes.add(label=as_text(label), score=score)
    return result


def examples_response(source: Source, method: Method, rows: int, outputs: Tensors) -> bytes:
    result = _result(source, method, rows, outputs)
    response: Message = (
        pb.ClassificationResponse(result=result.classification_result, model_spec=result.model_spec)
        if method == "classify"
        else pb.RegressionResponse(result=result.regression_result, model_spec=result.model_spec)
    )
    return response.SerializeToString()


def multi_inference_part(source: Source, method: Method, rows: int, outputs: Tensors) -> bytes:
    """A response with one result. Several of these, joined, are a response with them all."""
    result = _result(source, method, rows, outputs)
    return pb.MultiInferenceResponse(results=[result]).SerializeToString()
