"""The dashboard's route: a list of the models, and a page for each. It has no outside assets."""

import base64
import hashlib
import json
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from flask import Flask, Response, render_template, request

from nightgate_core.errors import StatusError
from nightgate_serving.dashboard import charts, trends, wording
from nightgate_serving.dashboard.health import health_of
from nightgate_serving.ipc.report import LISTED_VERSIONS, ModelReport, VersionReport
from nightgate_serving.statuses import http_status, message_of

REFRESH_SECONDS = 15

_SCRIPT = Path(__file__).with_name("templates").joinpath("address.js").read_text()
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    f"script-src 'sha256-{_SCRIPT_HASH}'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


def add_dashboard(
    app: Flask, read_reports: Callable[[str | None], list[ModelReport]], *, has_token: bool
) -> None:
    """`read_reports` takes a model's name, or None for all of them."""
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(wording.FILTERS)

    # A model's link is a query. A browser would not reload a link with a fragment, and a longer
    # path would break the relative links that make the page work behind any proxy.
    @app.get("/")
    def dashboard() -> Response:
        try:
            reports = read_reports(request.args.get("model"))
        except StatusError as error:  # As a page, it goes on reloading until the fault is over.
            return _page("error.html", http_status(error), message=message_of(error))
        if len(reports) == 1:
            return _model_page(reports[0], has_token=has_token)
        models = [(health_of(report), report) for report in reports]
        models.sort(key=lambda model: (model[0].urgency, model[1].model))
        return _page("models.html", models=models)


def _page(template: str, status: int = 200, **values: object) -> Response:
    page = render_template(template, now=time.time(), refresh_seconds=REFRESH_SECONDS, **values)
    return Response(page, status, _HEADERS)


def _model_page(report: ModelReport, *, has_token: bool) -> Response:
    nights = trends.trusted(report.nights)
    return _page(
        "model.html",
        report=report,
        health=health_of(report),
        versions=_listed_versions(report),
        nights=nights,
        differences={night.version: night.difference for night in nights if night.difference},
        charts=charts,
        trends=trends,
        wording=wording,
        has_token=has_token,
        address=_address(),
        route=f"/v1/models/{quote(report.model, safe='')}",
        body=_example_body(report),
        script=_SCRIPT,
    )


def _listed_versions(report: ModelReport) -> list[VersionReport]:
    """The latest, and the live one however old it is."""
    return [
        entry
        for place, entry in enumerate(report.versions)
        if place < LISTED_VERSIONS or entry.version == report.live_version
    ]


def _address() -> str:
    """Where the reader reached the server, as far as the headers say. `address.js` knows better."""

    def forwarded(part: str, otherwise: str) -> str:
        return request.headers.get(f"X-Forwarded-{part}", otherwise).split(",")[0].strip()

    origin = f"{forwarded('Proto', request.scheme)}://{forwarded('Host', request.host)}"
    return quote(origin + forwarded("Prefix", "").rstrip("/"), safe=":/[]%")


def _example_body(report: ModelReport) -> str | None:
    """Quoted for a shell."""
    if report.example_row is None:
        return None
    row = {name: _short(cell) for name, cell in report.example_row.items()}
    return shlex.quote(json.dumps({"instances": [row]}, ensure_ascii=False))


def _short(cell: object) -> object:
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() and abs(cell) < 1e15 else float(f"{cell:.6g}")
