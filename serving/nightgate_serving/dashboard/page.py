"""Renders the dashboard from the sanity reports. It has no scripts and no outside assets."""

import json
import shlex
import time
from urllib.parse import quote

from flask import render_template

from nightgate_core.history import headline
from nightgate_serving.report import Histogram, ModelReport

CONTENT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)

_MAX_CHARTS = 6
_FINE = ("passed", "promoted")
_UNSURE = ("unverified", "waiting")


def render_dashboard(reports: list[ModelReport], origin: str, *, has_token: bool) -> str:
    models = [
        {
            "report": report,
            "tone": _tone(report),
            "headline": _headline(report),
            "charts": _charts(report),
            "drift": sorted(
                [*report.drift.inputs.items(), *report.drift.outputs.items()],
                key=lambda entry: -entry[1].value / (entry[1].limit or 1),
            ),
            "request": _request(report, origin, has_token=has_token),
        }
        for report in reports
    ]
    return render_template(
        "dashboard.html", models=models, moment=_moment, span=_span, number=_number
    )


def _tone(report: ModelReport) -> str:
    newest = report.versions[0].verdict if report.versions else "waiting"
    if report.live_version is None or newest not in (*_FINE, *_UNSURE):
        return "bad"
    return "good" if newest in _FINE and not report.alerts else "unsure"


def _headline(report: ModelReport) -> str:
    newest = (report.versions[0].version, report.versions[0].verdict) if report.versions else None
    return headline(report.live_version, report.pinned_version, newest)


def _charts(report: ModelReport) -> list[tuple[str, Histogram, float]]:
    """Each with the height of its tallest bar."""
    charts = list(report.histograms.items())
    if len(charts) == 2 and all(name.startswith("probabilities[") for name, _ in charts):
        charts = charts[1:]  # One of two classes is the other's mirror image.
    return [(name, h, max([*h.live, *h.reference]) or 1) for name, h in charts[:_MAX_CHARTS]]


def _request(report: ModelReport, origin: str, *, has_token: bool) -> str:
    url = f"{origin}/v1/models/{quote(report.model, safe='')}"
    curl = 'curl -H "Authorization: Bearer $NIGHTGATE_TOKEN"' if has_token else "curl"
    if report.example_row is None:
        return f"{curl} {shlex.quote(f'{url}/metadata')}"
    row = {
        k: float(f"{v:.6g}") if isinstance(v, float) else v for k, v in report.example_row.items()
    }
    body = json.dumps({"instances": [row]}, ensure_ascii=False)
    return f"{curl} {shlex.quote(f'{url}:predict')} -d {shlex.quote(body)}"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def _span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
