"""Renders the dashboard from the sanity reports. It has no scripts and no outside assets."""

import json
import shlex
import time
from typing import TypeVar
from urllib.parse import quote

from flask import render_template

from nightgate_core.versions.history import headline
from nightgate_serving.ipc.report import LISTED_VERSIONS, Histogram, ModelReport, VersionReport

CONTENT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)

_MAX_CHARTS = 6
_FINE = ("passed", "promoted")
_UNSURE = ("unverified", "waiting")
_BROKEN_OUTPUTS = ("broken", "collapse", "non_finite", "bounds")
_TONES = {"bad": "Not fine", "unsure": "Take a look", "good": "Fine"}  # Most urgent first.

T = TypeVar("T")


def render_dashboard(reports: list[ModelReport], origin: str, *, has_token: bool) -> str:
    models = [
        {
            "report": report,
            "tone": _tone(report),
            "headline": _headline(report),
            "reasons": _reasons(report),
            "versions": _versions(report),
            "charts": _charts(report),
            "drift": sorted(
                [*report.drift.inputs.items(), *_without_mirror(report.drift.outputs)],
                key=lambda entry: -entry[1].value / (entry[1].limit or 1),
            ),
            "request": _request(report, origin, has_token=has_token),
        }
        for report in sorted(reports, key=lambda r: (list(_TONES).index(_tone(r)), r.model))
    ]
    return render_template(
        "dashboard.html",
        models=models,
        words=_TONES,
        now=time.time(),
        moment=_moment,
        span=_span,
        number=_number,
    )


def _tone(report: ModelReport) -> str:
    newest = report.versions[0].verdict if report.versions else "waiting"
    is_broken = any(alert.kind in _BROKEN_OUTPUTS for alert in report.alerts)
    if report.live_version is None or is_broken or newest not in (*_FINE, *_UNSURE):
        return "bad"
    return "good" if newest in _FINE and not report.alerts else "unsure"


def _headline(report: ModelReport) -> str:
    newest = (report.versions[0].version, report.versions[0].verdict) if report.versions else None
    return headline(report.live_version, report.pinned_version, newest)


def _reasons(report: ModelReport) -> list[tuple[str, str]]:
    """Why the model is not fine: each failed check of the newest version, then each alert."""
    reasons = []
    if report.versions and (newest := report.versions[0]).verdict not in _FINE:
        failed = [found for found in newest.findings if found.status == "refused"]
        # A person's decision, or a rollback, says more than its findings do.
        is_whole = " ".join(found.message for found in failed) == newest.reason
        reasons = [(f.check, f.message) for f in failed] if is_whole else [("", newest.reason)]
    if report.last_run and report.last_run.remark:
        reasons.append(("training", report.last_run.remark))
    return [*reasons, *((alert.kind, alert.message) for alert in report.alerts)]


def _versions(report: ModelReport) -> list[VersionReport]:
    """The latest, and the live one however old it is."""
    return [
        entry
        for place, entry in enumerate(report.versions)
        if place < LISTED_VERSIONS or entry.version == report.live_version
    ]


def _charts(report: ModelReport) -> list[tuple[str, Histogram, float]]:
    """Each with the height of its tallest bar. Outputs that moved most come first."""
    moved = {name: drift.value for name, drift in report.drift.outputs.items() if drift.drifted}
    charts = sorted(_without_mirror(report.histograms), key=lambda chart: -moved.get(chart[0], 0))
    return [(name, h, max([*h.live, *h.reference]) or 1) for name, h in charts[:_MAX_CHARTS]]


def _without_mirror(outputs: dict[str, T]) -> list[tuple[str, T]]:
    """The probability of one of two classes says all there is to say about the other."""
    is_pair = len(outputs) == 2 and all(name.startswith("probabilities[") for name in outputs)
    return [(name, outputs[name]) for name in sorted(outputs)[is_pair:]]


def _request(report: ModelReport, origin: str, *, has_token: bool) -> str:
    url = f"{origin}/v1/models/{quote(report.model, safe='')}"
    curl = 'curl -H "Authorization: Bearer $NIGHTGATE_TOKEN"' if has_token else "curl"
    if report.example_row is None:
        return f"{curl} {shlex.quote(f'{url}/metadata')}"
    row = {name: _short(cell) for name, cell in report.example_row.items()}
    body = json.dumps({"instances": [row]}, ensure_ascii=False)
    return f"{curl} {shlex.quote(f'{url}:predict')} -d {shlex.quote(body)}"


def _short(cell: object) -> object:
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() and abs(cell) < 1e15 else float(f"{cell:.6g}")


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
