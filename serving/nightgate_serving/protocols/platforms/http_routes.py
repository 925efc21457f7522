"""`/ping` and `/invocations`, which SageMaker and MLflow call, and the two that Vertex AI names."""

import os
import re

import orjson

from nightgate_core.errors import StatusError
from nightgate_serving.http.routes import JSON, Handler, Reply, Route, RouteTable
from nightgate_serving.inference.call import Call
from nightgate_serving.protocols.platforms.invocations import Invocations
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.statuses import message_of


def add_routes(routes: RouteTable, queries: Queries) -> None:
    """Add these before TensorFlow Serving's, because Vertex AI's routes also start with /v1/."""
    invocations = Invocations(queries.catalog)

    def ping(call: Call, *_: object) -> None:
        try:
            queries.check_ready()
        except StatusError as error:  # A probe during start-up is not a failed call to be logged.
            body = orjson.dumps({"error": message_of(error)})
            call.answer(Reply(b"503 Service Unavailable", JSON, body))
        else:
            call.answer(b'{"status":"ready"}')

    for path in _paths("/ping", "/health", os.environ.get("AIP_HEALTH_ROUTE")):
        pattern = rb"(?:GET|HEAD) " + path
        routes.add(
            Route(pattern, "other", lambda _: Handler(ping), needs_token=False, needs_models=False)
        )
    for path in _paths("/invocations", os.environ.get("AIP_PREDICT_ROUTE")):
        routes.add(Route(rb"POST " + path, "invocations", invocations.bind))


def _paths(*paths: str | None) -> list[bytes]:
    """A route under /v2/ is meant for the Open Inference Protocol, and is left to it."""
    return [re.escape(path.encode()) for path in paths if path and not path.startswith("/v2/")]
