"""The pages that belong to no protocol: the dashboard, the health probes and the metrics."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, TypeVar

import msgspec
from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException

from nightgate_core.errors import StatusError, invalid
from nightgate_serving.dashboard.page import add_dashboard
from nightgate_serving.protocols.openapi import describe_api
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.statuses import as_status, http_status, message_of
from nightgate_serving.telemetry.counters import read_totals
from nightgate_serving.worker import metrics_page

T = TypeVar("T")

# HAProxy's default health check is an OPTIONS request.
_PROBE: dict[str, Any] = {"methods": ["GET", "OPTIONS"], "provide_automatic_options": False}


def create_app(queries: Queries, loop: asyncio.AbstractEventLoop) -> Flask:
    app = Flask("nightgate_serving.dashboard", static_folder=None)
    app.url_map.merge_slashes = False
    settings = queries.catalog.shared.settings
    has_token = bool(settings.secrets.tokens)

    def on_loop(work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    @app.before_request
    def preflight() -> Response | None:
        if request.method != "OPTIONS" or request.endpoint in ("healthz", "readyz"):
            return None
        if not request.headers.get("Origin", "").startswith(("http://", "https://")):
            raise invalid("An OPTIONS request needs an http:// or https:// Origin.")
        return _json({})

    add_dashboard(app, lambda model: on_loop(queries.reports(model)), has_token=has_token)

    @app.get("/openapi.json")
    def openapi() -> Response:
        return _json(describe_api(has_token=has_token))

    @app.route("/healthz", **_PROBE)
    def healthz() -> Response:
        return _json({"status": "alive"})

    @app.route("/readyz", **_PROBE)
    def readyz() -> Response:
        queries.check_ready()
        unavailable = queries.catalog.unavailable()
        return _json({"status": "ready"} | ({"unavailable": unavailable} if unavailable else {}))

    @app.get("/metrics")
    def metrics() -> Response:
        reports = None
        with contextlib.suppress(StatusError):
            reports = on_loop(queries.reports(is_fresh=False))
        page = metrics_page.metrics_page(read_totals(queries.counter_files), reports)
        return Response(page, content_type=metrics_page.CONTENT_TYPE)

    if path := settings.metrics_path:
        app.add_url_rule(path, "metrics", metrics)

    @app.errorhandler(Exception)
    def failure(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            headers = [header for header in error.get_headers() if header[0] == "Allow"]
            return Response(f"{error.name}\n", error.code, headers, content_type="text/plain")
        status = as_status(error)
        return _json({"error": message_of(status)}, http_status(status))

    return app


def _json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, content_type="application/json")
