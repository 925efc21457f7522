"""Encodes calls as gRPC methods and protocol buffers, and decodes their answers.

The message classes live in a pool of their own. Generated stubs would clash with TensorFlow
Serving's, and would tie an application to one release of protobuf.
"""

import functools
from importlib import resources
from typing import Any

import numpy as np
import orjson
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from nightgate_client.errors import CallError
from nightgate_client.messages import (
    TYPES,
    Array,
    Prediction,
    Reply,
    Request,
    Signature,
    Target,
    Tensors,
    numpy_type,
)

STREAM_METHOD = "/nightgate.Gate/PredictStream"
_PREDICTION = "/tensorflow.serving.PredictionService"
_TYPE_NAMES = {np.dtype(kind): name for name, (kind, _) in TYPES.items()}

_pool = descriptor_pool.DescriptorPool()
_files = resources.files("nightgate_client").joinpath("protos.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_files).file:
    _pool.Add(_file)


@functools.cache
def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"nightgate.{name}"))


class ProtoCodec:
    """The `Codec` for gRPC."""

    def predict(self, target: Target, inputs: Tensors) -> Request:
        request = _message("PredictRequest")(model_spec=_spec(target))
        for name, array in inputs.items():
            _fill(request.inputs[name], array)
        return Request(f"{_PREDICTION}/Predict", request.SerializeToString())

    def prediction(self, reply: Reply, signature: Signature) -> Prediction:
        return _prediction(_message("PredictResponse").FromString(reply.body))

    def ask(self, topic: str, target: Target) -> Request:
        if topic == "sanity":
            method = "/nightgate.Gate/GetSanity"
            request = _message("SanityRequest")(model_name=target.model)
        elif topic == "status":
            method = "/tensorflow.serving.ModelService/GetModelStatus"
            request = _message("GetModelStatusRequest")(model_spec=_spec(target))
        else:
            method = f"{_PREDICTION}/GetModelMetadata"
            request = _message("GetModelMetadataRequest")(model_spec=_spec(target))
            request.metadata_field.append("signature_def")
        return Request(method, request.SerializeToString())

    def answer(self, topic: str, reply: Reply) -> dict[str, Any]:
        if topic == "sanity":
            return dict(orjson.loads(_message("SanityResponse").FromString(reply.body).report_json))
        name = "GetModelStatusResponse" if topic == "status" else "GetModelMetadataResponse"
        fields = json_format.MessageToDict(
            _message(name).FromString(reply.body),
            preserving_proto_field_name=True,
            descriptor_pool=_pool,
        )
        for key, entry in fields.get("metadata", {}).items():
            if "value" in entry:  # All but the signatures are JSON, in a `StringValue`.
                fields["metadata"][key] = orjson.loads(entry["value"])
        return fields


def streamed(content: bytes) -> Prediction | CallError:
    reply = _message("PredictReply").FromString(content)
    if reply.HasField("error"):
        codes = reply.error.DESCRIPTOR.enum_types_by_name["Code"].values_by_number
        return CallError(codes[reply.error.error_code].name, reply.error.error_message)
    return _prediction(reply.response)


def _spec(target: Target) -> dict[str, Any]:
    spec: dict[str, Any] = {"name": target.model, "signature_name": target.signature}
    if target.version is not None:
        spec["version"] = {"value": target.version}
    elif target.label:
        spec["version_label"] = target.label
    return spec


def _fill(proto: Any, array: Array) -> None:
    proto.dtype = _TYPE_NAMES[array.dtype]
    for size in array.shape:
        proto.tensor_shape.dim.add().size = size
    if array.dtype.hasobject:
        cells = array.ravel().tolist()
        proto.string_val.extend([c.encode() if isinstance(c, str) else c for c in cells])
    else:
        proto.tensor_content = array.tobytes()


def _prediction(response: Any) -> Prediction:
    outputs = {name: _array(name, response.outputs[name]) for name in sorted(response.outputs)}
    return Prediction(outputs, response.model_spec.version.value)


def _array(name: str, proto: Any) -> Array:
    kind = proto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number[proto.dtype].name
    dtype, shape = numpy_type(kind), [dim.size for dim in proto.tensor_shape.dim]
    if content := proto.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape).copy()
    cells = getattr(proto, TYPES[kind][1])[:]
    if dtype == np.float16:  # These travel as bit patterns.
        return np.array(cells, np.uint16).view(dtype).reshape(shape)
    if dtype.hasobject and not name.endswith("_bytes"):  # The same rule as over HTTP.
        cells = list(map(_decoded, cells))
    return np.array(cells, dtype).reshape(shape)


def _decoded(cell: bytes) -> str | bytes:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell
