"""Flask serves every route that is not inference."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar

import msgspec
from flask import Flask, Response, g, request
from google.protobuf import json_format
from google.protobuf.message import Message
from werkzeug.exceptions import HTTPException

from nightgate_core.errors import Code, StatusError, invalid
from nightgate_serving.dashboard.page import CONTENT_POLICY, render_dashboard
from nightgate_serving.http.heads import Target, target_of
from nightgate_serving.http.wsgi import RAW_PATH
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.protocols.tf_serving.openapi import describe_api
from nightgate_serving.statuses import as_status, http_status, message_of
from nightgate_serving.telemetry.counters import read_totals
from nightgate_serving.telemetry.meters import new_request_id
from nightgate_serving.worker import metrics_page

T = TypeVar("T")

_ROUTES = (
    "The routes are POST /v1/models/NAME:predict (or :classify, :regress) and "
    "GET /v1/models/NAME (or NAME/metadata, NAME/sanity)."
)


def create_app(queries: Queries, loop: asyncio.AbstractEventLoop) -> Flask:
    app = Flask("nightgate_serving.dashboard", static_folder=None)
    app.url_map.merge_slashes = False
    settings = queries.catalog.shared.settings

    def on_loop(work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    @app.before_request
    def preflight() -> Response | None:
        if request.method != "OPTIONS":
            return None
        if not request.headers.get("Origin", "").startswith(("http://", "https://")):
            raise invalid("An OPTIONS request needs an http:// or https:// Origin.")
        return _json({})

    @app.get("/")
    def dashboard() -> Response:
        scheme = "https" if settings.http_tls_files else "http"
        page = render_dashboard(
            on_loop(queries.reports()), f"{scheme}://{request.host}", has_token=bool(settings.token)
        )
        return Response(page, headers={"Content-Security-Policy": CONTENT_POLICY})

    @app.get("/openapi.json")
    def openapi() -> Response:
        return _json(describe_api(has_token=bool(settings.token)))

    @app.get("/healthz")
    def healthz() -> Response:
        return _json({"status": "alive"})

    @app.get("/readyz")
    def readyz() -> Response:
        if not queries.is_ready:
            message = "A model has no checked version serving, or the server is stopping."
            raise StatusError(Code.UNAVAILABLE, f"{message} The log says which.")
        return _json({"status": "ready"})

    @app.get("/metrics")
    def metrics() -> Response:
        reports = None
        with contextlib.suppress(StatusError):
            reports = on_loop(queries.reports())
        page = metrics_page.metrics_page(read_totals(queries.counters_folder), reports)
        return Response(page, content_type=metrics_page.CONTENT_TYPE)

    if path := settings.metrics_path:
        app.add_url_rule(path, "metrics", metrics)

    @app.get("/v1/models/<path:_>")
    def model(_: str) -> Response:
        target = target_of(request.environ[RAW_PATH])
        if target is None or target.action not in ("status", "metadata", "sanity"):
            raise invalid(_ROUTES)
        if not (request_id := request.headers.get("X-Request-Id", "")[:200]):
            request_id = g.new_request_id = new_request_id()
        return _json(on_loop(_describe_and_count(queries, target, request_id)))

    @app.errorhandler(Exception)
    def failure(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            if not request.path.startswith("/v1/"):
                return Response(f"{error.name}\n", error.code, content_type="text/plain")
            error = invalid(_ROUTES)
        status = as_status(error)
        response = _json({"error": message_of(status)}, http_status(status))
        if "new_request_id" in g:
            response.headers["X-Request-Id"] = g.new_request_id
        return response

    return app


def _json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, content_type="application/json")


async def _describe_and_count(queries: Queries, target: Target, request_id: str) -> object:
    meter = queries.catalog.meter(target.model, target.action, "REST")
    try:
        description = await _describe(queries, target)
    except StatusError as error:
        meter.failed(error, request_id)
        raise
    if target.action != "sanity":  # Upstream has no such call to count.
        meter.successes[0] += 1
    return description


async def _describe(queries: Queries, target: Target) -> object:
    if target.action == "sanity":
        return (await queries.reports(target.model))[0]
    if target.action == "status":
        version = target.version
        if target.label:
            version = queries.catalog.find(target.model, label=target.label).version
        return _fields(await queries.status(target.model, version))
    version, signatures = await queries.signatures(target.model, target.version, target.label)
    described = {name: _fields(signature) for name, signature in signatures.items()}
    return {
        "model_spec": {"name": target.model, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": described}},
    }


def _fields(message: Message) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
