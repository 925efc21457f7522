"""Encodes calls as URLs and JSON, and decodes their answers."""

import base64
import json
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson

from nightgate_client.errors import CallError
from nightgate_client.messages import (
    Array,
    Explanation,
    Prediction,
    Reply,
    Request,
    Signature,
    Target,
    Tensors,
    TensorSpec,
    numpy_type,
)


class JsonCodec:
    """The `Codec` for HTTP."""

    def predict(self, target: Target, inputs: Tensors, method: str = "predict") -> Request:
        columns = {name: _column(array) for name, array in inputs.items()}
        body = {"signature_name": target.signature, "inputs": columns}
        content = orjson.dumps(body, _base64, orjson.OPT_SERIALIZE_NUMPY)
        return Request(f"{model_path(target)}:{method}", content)

    def prediction(self, reply: Reply, signature: Signature) -> Prediction:
        found = _parsed(reply).get("outputs")
        if found is None or not reply.version.isdecimal():
            raise CallError("UNKNOWN", "The reply lacks outputs or X-Model-Version.")
        if not isinstance(found, dict) or "b64" in found:  # A lone output has no name.
            found = {next(iter(signature.outputs)): found}
        outputs = {
            name: _array(cells, signature.outputs.get(name)) for name, cells in found.items()
        }
        return Prediction(outputs, int(reply.version))

    def explanations(self, reply: Reply) -> list[Explanation]:
        found = _parsed(reply)
        if "explanations" not in found or not reply.version.isdecimal():
            raise CallError("UNKNOWN", "The reply lacks explanations or X-Model-Version.")
        return [
            Explanation(
                answer, why["baseline"], why["contributions"], why.get("class"), int(reply.version)
            )
            for answer, why in zip(found["predictions"], found["explanations"], strict=True)
        ]

    def ask(self, topic: str, target: Target) -> Request:
        return Request(model_path(target) + ("" if topic == "status" else f"/{topic}"))

    def answer(self, topic: str, reply: Reply) -> dict[str, Any]:
        return _parsed(reply)


def model_path(target: Target) -> str:
    path = f"/v1/models/{quote(target.model, safe='')}"
    if target.version is not None:
        return f"{path}/versions/{target.version}"
    return f"{path}/labels/{quote(target.label, safe='')}" if target.label else path


def _column(array: Array) -> object:
    if array.dtype.hasobject or not array.ndim:
        return array.tolist()
    if not np.isfinite(array).all():  # orjson would write null, which only our own exports take.
        return orjson.Fragment(json.dumps(array.tolist()))
    return np.ascontiguousarray(array, np.float32 if array.dtype == np.float16 else None)


def _base64(value: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(value).decode()}


def _parsed(reply: Reply) -> dict[str, Any]:
    try:
        try:
            return dict(orjson.loads(reply.body))
        except orjson.JSONDecodeError:  # It does not read NaN or Infinity.
            return dict(json.loads(reply.body))
    except (ValueError, TypeError):
        raise CallError("UNKNOWN", f"The reply is not JSON: {reply.body[:200]!r}") from None


def _array(cells: object, spec: TensorSpec | None) -> Array:
    array = np.array(cells, numpy_type(spec.dtype) if spec else None)
    if array.dtype.hasobject and dict in set(map(type, array.flat)):
        for index, cell in enumerate(array.flat):
            if isinstance(cell, dict):
                array.flat[index] = base64.b64decode(cell["b64"])
    return array
