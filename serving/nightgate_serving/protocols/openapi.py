"""The OpenAPI description of the HTTP port."""

from importlib.metadata import version
from typing import Any

import msgspec

from nightgate_serving.ipc.report import ModelReport
from nightgate_serving.protocols.arrow import MEDIA_TYPE
from nightgate_serving.protocols.open_inference.datatypes import DTYPES

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_ARROW: Schema = {MEDIA_TYPE.decode(): {"schema": _TEXT | {"format": "binary"}}}
_LENGTH_HEADER = "Inference-Header-Content-Length"
_CHOICES = {
    "": [],
    "/versions/{version}": [("version", {"type": "integer", "format": "int64", "minimum": 0})],
    "/labels/{label}": [("label", _TEXT)],
}


def _object(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _list(items: Schema, **rules: int) -> Schema:
    return {"type": "array", "items": items, **rules}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}


_EXAMPLES = _object(
    "examples", signature_name=_TEXT, context=_object(), examples=_list(_object(), minItems=1)
)
_ROWS = {"description": "One entry for each row: a value, or an object of named inputs."}
_COLUMNS = {"description": "One tensor, or an object of named tensors."}
_PREDICT = {
    "oneOf": [
        _object("instances", signature_name=_TEXT, instances=_list(_ROWS, minItems=1)),
        _object("inputs", signature_name=_TEXT, inputs=_COLUMNS),
    ]
}
_AMOUNT = {
    "description": "A list if the model has several labels. Null if it is not finite.",
    "type": ["number", "array", "null"],
}
_EXPLANATION = _object(
    "baseline",
    "contributions",
    baseline=_AMOUNT,
    contributions={"type": "object", "additionalProperties": _AMOUNT},
    **{"class": _TEXT | {"description": "The class whose probability is explained."}},
)
_STATUS = _object(
    "version",
    "state",
    "status",
    version=_TEXT,
    state={"enum": ["LOADING", "AVAILABLE", "END"]},
    status=_object(error_code=_TEXT, error_message=_TEXT),
)
# The end of each path, with its summary, its request and its answer.
_CALLS: dict[str, tuple[str, Schema | None, Schema]] = {
    ":predict": (
        "Predict, from rows or from columns",
        _PREDICT,
        {
            "oneOf": [
                _object("predictions", predictions=_list({})),
                _object("outputs", outputs=_COLUMNS),
            ]
        },
    ),
    ":explain": (
        "Predict, and give each column's contribution",
        _PREDICT,
        _object(
            "predictions", "explanations", predictions=_list({}), explanations=_list(_EXPLANATION)
        ),
    ),
    ":classify": (
        "Classify examples",
        _EXAMPLES,
        _object(
            "results",
            results=_list(_list({"type": "array", "prefixItems": [{}, {"type": "number"}]})),
        ),
    ),
    ":regress": (
        "Regress on examples",
        _EXAMPLES,
        _object("results", results=_list({"type": "number"})),
    ),
    "": (
        "The state of each version",
        None,
        _object("model_version_status", model_version_status=_list(_STATUS)),
    ),
    "/metadata": (
        "The signatures",
        None,
        _object("model_spec", "metadata", model_spec=_object(), metadata=_object()),
    ),
}

_SHAPE = _list({"type": "integer"})
_HEADING = {"name": _TEXT, "datatype": {"enum": list(DTYPES)}, "shape": _SHAPE}
_TENSOR = _object(
    *_HEADING,
    **_HEADING,
    parameters=_object(binary_data_size={"type": "integer"}, content_type=_TEXT),
    data=_list({}) | {"description": "In row-major order. It is absent if the data is binary."},
)
_FLAG: Schema = {"type": "boolean"}
_OPEN_INFERENCE_CALLS: dict[str, tuple[str, Schema | None, Schema]] = {
    "/infer": (
        "Predict, by the Open Inference Protocol",
        _object(
            "inputs",
            id=_TEXT,
            parameters=_object(signature_name=_TEXT, binary_data_output=_FLAG, content_type=_TEXT),
            inputs=_list(_TENSOR),
            outputs=_list(_object("name", name=_TEXT, parameters=_object(binary_data=_FLAG))),
        ),
        _object(
            *("model_name", "model_version", "outputs"),
            **dict.fromkeys(("id", "model_name", "model_version"), _TEXT),
            outputs=_list(_TENSOR),
        ),
    ),
    "": (
        "The default signature's inputs and outputs",
        None,
        _object(
            *("name", "versions", "platform", "inputs", "outputs"),
            name=_TEXT,
            versions=_list(_TEXT),
            platform=_TEXT,
            **dict.fromkeys(("inputs", "outputs"), _list(_object(*_HEADING, **_HEADING))),
            properties={"type": "object", "additionalProperties": _TEXT},
        ),
    ),
    "/config": ("The same, in Triton's form", None, _object("name", "input", "output")),
    "/ready": ("Can the model be called?", None, _object("name", "ready", name=_TEXT, ready=_FLAG)),
}
_INVOCATION = {
    "oneOf": [
        _object(
            "dataframe_split",
            dataframe_split=_object("data", columns=_list({}), data=_list(_list({}), minItems=1)),
        ),
        _object("dataframe_records", dataframe_records=_list(_object(), minItems=1)),
        *_PREDICT["oneOf"],
        _list(_ROWS, minItems=1),
    ]
}
_HEALTH = {
    "/healthz": ("Is it alive?", _object("status", status=_TEXT)),
    "/readyz": ("Is a checked version serving?", _object("status", status=_TEXT)),
    "/ping": ("The same, for SageMaker and MLflow", _object("status", status=_TEXT)),
    "/v2/health/live": ("Is it alive?", _object("live", live=_FLAG)),
    "/v2/health/ready": ("Is a checked version serving?", _object("ready", ready=_FLAG)),
}


def describe_api(*, has_token: bool) -> Schema:
    (report,), schemas = msgspec.json.schema_components(
        [ModelReport], ref_template="#/components/schemas/{name}"
    )
    paths = {
        f"/v1/models/{{name}}{choice}{ending}": _operation(*call, [("name", _TEXT), *parameters])
        for choice, parameters in _CHOICES.items()
        for ending, call in _CALLS.items()
    }
    paths["/v1/models"] = _operation(
        "The names of the models", None, _object("models", models=_list(_TEXT)), []
    )
    paths["/v1/models/{name}/sanity"] = _operation(
        "Live outputs, drift and verdicts", None, report, [("name", _TEXT)]
    )
    paths |= _open_inference_paths() | {"/invocations": _invocations()}
    for path, (summary, answer) in _HEALTH.items():
        paths[path] = _operation(summary, None, answer, [])
        paths[path]["get"]["security"] = []
    metrics = {"description": "Prometheus text", "content": {"text/plain": {"schema": _TEXT}}}
    paths["/metrics"] = {
        "get": {"summary": "Metrics, summed over workers", "responses": {"200": metrics}}
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "nightgate", "version": version("nightgate")},
        "paths": paths,
        "security": [{"token": []}] if has_token else [],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _open_inference_paths() -> Schema:
    about = _object("name", "version", name=_TEXT, version=_TEXT, extensions=_list(_TEXT))
    paths = {"/v2": _operation("The server's name and extensions", None, about, [])}
    binary = {"application/octet-stream": {"schema": _TEXT | {"format": "binary"}}}
    length = {
        "description": "With binary data: the length of the JSON object that comes before it",
        "schema": {"type": "integer"},
    }
    for choice, parameters in (("", []), ("/versions/{version}", [("version", _TEXT)])):
        model = f"/v2/models/{{name}}{choice}"
        for ending, call in _OPEN_INFERENCE_CALLS.items():
            paths[model + ending] = _operation(*call, [("name", _TEXT), *parameters])
        infer = paths[f"{model}/infer"]["post"]
        infer["parameters"].append({"name": _LENGTH_HEADER, "in": "header", **length})
        infer["responses"]["200"]["headers"][_LENGTH_HEADER] = length
        for message in (infer["requestBody"], infer["responses"]["200"]):
            message["content"] |= binary
    return paths


def _invocations() -> Schema:
    summary = "Predict with the server's one model, from SageMaker's or MLflow's bodies"
    path = _operation(summary, _INVOCATION, _object("predictions"), [])
    lines = {kind: {"schema": _TEXT} for kind in ("text/csv", "application/jsonlines")}
    for message in (path["post"]["requestBody"], path["post"]["responses"]["200"]):
        message["content"] |= lines | _ARROW
    return path


def _operation(
    summary: str, body: Schema | None, answer: Schema, parameters: list[tuple[str, Schema]]
) -> Schema:
    success: Schema = {"description": "Done", "content": _json(answer)}
    operation = {
        "summary": summary,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": schema}
            for name, schema in parameters
        ],
        "responses": {
            "200": success,
            "default": {"description": "Failed", "content": _json(_object("error", error=_TEXT))},
        },
    }
    if body is None:
        return {"get": operation}
    success["headers"] = {
        "X-Model-Version": {
            "description": "The version that answered",
            "schema": {"type": "integer"},
        }
    }
    bodies = _json(body) | (_ARROW if body is _PREDICT else {})
    if answer is _CALLS[":predict"][2]:
        success["content"] |= _ARROW
    return {"post": operation | {"requestBody": {"required": True, "content": bodies}}}
