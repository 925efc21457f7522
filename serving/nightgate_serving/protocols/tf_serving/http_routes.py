"""TensorFlow Serving's routes under /v1/, and those that nightgate adds there."""

import functools
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message

from nightgate_core.errors import invalid
from nightgate_serving.http.routes import Parameters, Route, RouteTable, failing, query
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.protocols.tf_serving.http_inference import HttpInference, chosen_version
from nightgate_serving.protocols.tf_serving.messages import status_response

_MODEL = (
    rb"/v1/models/(?P<model>[^/:]+)"
    rb"(?:/versions/(?P<version>[0-9]{1,19})|/labels/(?P<label>[^/:]+))?"
)
_GET = rb"(?:GET|HEAD) "
_NO_SUCH_ROUTE = (
    "The routes are POST /v1/models/NAME:predict (or :explain, :classify, :regress), "
    "GET /v1/models/NAME (or NAME/metadata, NAME/sanity) and GET /v1/models."
)


def add_routes(routes: RouteTable, queries: Queries) -> None:
    inference = HttpInference(queries.catalog)
    routes.add(Route(rb"POST %b:predict/?" % _MODEL, "predict", inference.bind_predict))
    routes.add(Route(rb"POST %b:explain/?" % _MODEL, "explain", inference.bind_explain))
    for method in ("classify", "regress"):
        bind = functools.partial(inference.bind_examples, method)
        routes.add(Route(rb"POST %b:%b/?" % (_MODEL, method.encode()), method, bind))
    for path, api, answer in (
        (rb"/v1/models", "models", _models),
        (_MODEL, "status", _status),
        (_MODEL + rb"/metadata", "metadata", _metadata),
        (_MODEL + rb"/sanity", "sanity", _sanity),
    ):
        routes.add(Route(_GET + path + rb"/?", api, query(functools.partial(answer, queries))))
    routes.add(Route(rb"\S+ /v1/.*", "other", lambda _: failing(invalid(_NO_SUCH_ROUTE))))


async def _models(queries: Queries, _: Parameters) -> bytes:
    return msgspec.json.encode({"models": queries.catalog.names})


async def _status(queries: Queries, path: Parameters) -> bytes:
    response = status_response(queries.catalog, *chosen_version(path))
    return msgspec.json.encode(_fields(response))


async def _metadata(queries: Queries, path: Parameters) -> bytes:
    served = queries.catalog.find(*chosen_version(path))
    signatures = {name: _fields(s) for name, s in served.servable.model.signature_defs.items()}
    spec = {"name": served.name, "signature_name": "", "version": str(served.version)}
    metadata = {"signature_def": {"signature_def": signatures}, **served.servable.adapter.facts()}
    return msgspec.json.encode({"model_spec": spec, "metadata": metadata})


async def _sanity(queries: Queries, path: Parameters) -> bytes:
    return msgspec.json.encode((await queries.reports(path["model"]))[0])


def _fields(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
