"""The metrics page, in Prometheus's text format.

Its client library would rename TensorFlow Serving's counters, which do not end in `_total`.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from nightgate_core.data.tensors import Array
from nightgate_serving.ipc.report import ModelReport
from nightgate_serving.telemetry.counters import BUCKETS, Series

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Labels = Iterable[tuple[str, object]]
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_MAX_LISTED_VERSIONS = 10


def metrics_page(totals: Mapping[Series, Array], reports: list[ModelReport] | None) -> str:
    """`reports` is None while the manager is being replaced."""
    lines = []
    for name, family in groupby(totals.items(), key=lambda entry: entry[0][0]):
        members = [(labels, cells) for (_, labels), cells in family]
        is_counter = len(members[0][1]) == 1
        lines.append(f"# TYPE {name} {'counter' if is_counter else 'histogram'}")
        for labels, cells in members:
            lines += (
                [_line(name, labels, cells[0])] if is_counter else _histogram(name, labels, cells)
            )
    gauges = [gauge for report in reports or () for gauge in _gauges(report)]
    gauges.append(("nightgate_manager_up", [], reports is not None))
    for name, alike in groupby(sorted(gauges, key=lambda gauge: gauge[0]), lambda gauge: gauge[0]):
        lines += [f"# TYPE {name} gauge", *(_line(*gauge) for gauge in alike)]
    return "\n".join([*lines, ""])


def _line(name: str, labels: Labels, value: float) -> str:
    pairs = ",".join(f'{key}="{str(text).translate(_ESCAPES)}"' for key, text in labels)
    return f"{name}{{{pairs}}} {float(value)!r}".replace("{} ", " ", not pairs).removesuffix(".0")


def _histogram(name: str, labels: Labels, cells: Array) -> Iterator[str]:
    counts = cells[:-1].cumsum()
    for bound, count in zip([*(f"{b:g}" for b in BUCKETS), "+Inf"], counts, strict=True):
        yield _line(f"{name}_bucket", [*labels, ("le", bound)], count)
    yield _line(f"{name}_sum", labels, cells[-1])
    yield _line(f"{name}_count", labels, counts[-1])


def _gauges(report: ModelReport) -> Iterator[tuple[str, Labels, float]]:
    model = ("model", report.model)
    yield "nightgate_model_available", [model], report.live_version is not None
    yield "nightgate_storage_degraded", [model], report.storage == "degraded"
    if report.live_version is not None:
        yield "nightgate_live_version", [model], report.live_version
    if report.age_seconds is not None:
        yield "nightgate_model_age_seconds", [model], round(report.age_seconds)
    if report.versions:
        newest = report.versions[0]
        is_blocked = newest.verdict in ("held", "refused", "rolled_back", "failed")
        yield "nightgate_newest_version_blocked", [model], is_blocked
    for entry in report.versions[:_MAX_LISTED_VERSIONS]:
        yield (
            "nightgate_verdict",
            [model, ("version", entry.version), ("verdict", entry.verdict)],
            1,
        )
    for kind in sorted({alert.kind for alert in report.alerts}):
        yield "nightgate_alert", [model, ("kind", kind)], 1
    for name, output in report.outputs.items():
        yield "nightgate_output_non_finite", [model, ("output", name)], output.live.non_finite
        if output.live.mean is not None:
            yield "nightgate_output_mean", [model, ("output", name)], output.live.mean
    for side, columns in (("input", report.drift.inputs), ("output", report.drift.outputs)):
        for name, drift in columns.items():
            yield "nightgate_drift", [model, ("side", side), ("column", name)], drift.value
