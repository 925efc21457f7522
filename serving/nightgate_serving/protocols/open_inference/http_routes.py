"""The Open Inference Protocol's routes under /v2."""

import functools
from collections.abc import Callable

import msgspec

from nightgate_core.errors import Code, StatusError
from nightgate_serving.http.routes import (
    JSON,
    Handler,
    Parameters,
    Reply,
    Route,
    RouteTable,
    failing,
)
from nightgate_serving.inference.catalog import Catalog
from nightgate_serving.protocols.open_inference import metadata
from nightgate_serving.protocols.open_inference.http_inference import HttpInference
from nightgate_serving.protocols.queries import Queries

Answer = Callable[[Parameters], bytes | Reply]

_MODEL = rb"/v2/models/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?"
_GET = rb"(?:GET|HEAD) %b/?"
_NO_SUCH_ROUTE = StatusError(
    Code.NOT_FOUND,
    "The routes are POST /v2/models/NAME/infer, GET /v2/models/NAME (or NAME/ready, NAME/config), "
    "GET /v2/health/live, GET /v2/health/ready and GET /v2.",
)


def add_routes(routes: RouteTable, queries: Queries) -> None:
    catalog, encode = queries.catalog, msgspec.json.encode

    def add(path: bytes, api: str, answer: Answer, *, is_probe: bool = False) -> None:
        def bind(parameters: Parameters) -> Handler:
            return Handler(lambda call, *_: call.answer(answer(parameters)))

        routes.add(
            Route(_GET % path, api, bind, needs_token=not is_probe, needs_models=not is_probe)
        )

    def about_model(describe: Callable[[Catalog, str, str], object], path: Parameters) -> bytes:
        return encode(describe(catalog, path["model"], path.get("version", "")))

    def model_ready(path: Parameters) -> bytes | Reply:
        name = path["model"]
        if name not in catalog.names:
            catalog.find(name)  # Its error lists the models that there are.
        is_ready = metadata.is_model_ready(catalog, name, path.get("version", ""))
        return _readiness(is_ready, name=name)

    routes.add(Route(rb"POST %b/infer/?" % _MODEL, "infer", HttpInference(catalog).bind))
    add(rb"/v2/health/live", "other", lambda _: b'{"live":true}', is_probe=True)
    # The specification calls this field `live`, and KServe's client reads `ready`.
    add(rb"/v2/health/ready", "other", lambda _: _readiness(queries.is_ready), is_probe=True)
    add(rb"/v2", "other", lambda _: encode(metadata.server_metadata()))
    add(_MODEL, "metadata", functools.partial(about_model, metadata.model_metadata))
    add(_MODEL + rb"/config", "metadata", functools.partial(about_model, metadata.model_config))
    add(_MODEL + rb"/ready", "status", model_ready)
    routes.add(Route(rb"\S+ /v2(?:/.*)?", "other", lambda _: failing(_NO_SUCH_ROUTE)))


def _readiness(is_ready: bool, name: str | None = None) -> bytes | Reply:
    fields = {"live": is_ready} if name is None else {"name": name}
    body = msgspec.json.encode({**fields, "ready": is_ready})
    return body if is_ready else Reply(b"503 Service Unavailable", JSON, body)
