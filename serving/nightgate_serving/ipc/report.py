"""The sanity report: what is live, how its outputs look, and the verdict on each version."""

from typing import Any, Literal

from msgspec import Struct

from nightgate_core.gate.drift import Drift
from nightgate_core.statistics.summaries import Summary
from nightgate_core.versions.decisions import Action
from nightgate_core.versions.history import VersionStatus
from nightgate_core.versions.limits import Role
from nightgate_core.versions.quality import Night, Outcomes
from nightgate_core.versions.records import LastRun
from nightgate_core.versions.verdict import Finding
from nightgate_serving.ipc.messages import State

LISTED_VERSIONS = 15  # The dashboard shows this many, so the report has at least these.


class Alert(Struct, frozen=True):
    """A problem that lasts, with the time at which it began."""

    kind: str
    message: str
    since: float


class VersionReport(Struct, frozen=True):
    """One version's state on this server, and the gate's verdict on it."""

    version: int
    state: State
    verdict: VersionStatus
    reason: str
    findings: tuple[Finding, ...]
    metrics: dict[str, float | None]  # On held-out rows, if the version has a manifest.
    since: float  # The time of the decision that stands, or else that of the version.


class DecisionReport(Struct, frozen=True):
    """Something that a person or a server decided about a version."""

    action: Action
    version: int
    person: str | None  # None if a server decided.
    reason: str
    time: float


class OutputReport(Struct, frozen=True):
    """One output on live rows, beside the same output on the held-out rows."""

    live: Summary
    reference: Summary | None


class Histogram(Struct, frozen=True):
    """The share of distinct rows between each edge and the next."""

    edges: list[float]
    live: list[float]
    reference: list[float]
    rows: int  # The recent distinct rows that `live` and `median` are of.
    median: float | None
    reference_median: float | None


class DriftReport(Struct, frozen=True):
    """`inputs` and `outputs` are empty while there are too few rows."""

    status: Literal["too_little_data", "steady", "drifted"]
    distinct_rows: int
    inputs: dict[str, Drift]
    outputs: dict[str, Drift]


class Load(Struct, frozen=True):
    """Calls for inference over the last minute. Latencies are rounded up to a histogram bucket."""

    requests_per_second: float = 0.0
    failures_per_second: float = 0.0
    p50_ms: float | None = None
    p99_ms: float | None = None


class ModelReport(Struct, frozen=True, kw_only=True):
    """The answer to `GET /v1/models/NAME/sanity`."""

    model: str
    base: str  # As the server sees it.
    sanity: str
    live_version: int | None
    live_since: float | None
    age_seconds: float | None
    pinned_version: int | None
    storage: Literal["ok", "degraded"]
    storage_fault: str | None  # Why no version can be read from `base`.
    alerts: list[Alert]
    load: Load
    last_failure: (
        str | None
    )  # The cause of the latest failed request, if it was in the last minute.
    outputs: dict[str, OutputReport]
    roles: dict[str, Role]  # By output, once there has been traffic.
    histograms: dict[str, Histogram]
    drift: DriftReport
    importance: dict[str, float]  # The live version's columns, with the most important first.
    versions: list[VersionReport]
    decisions: list[DecisionReport]  # The latest first, without the servers' routine acceptances.
    last_run: LastRun | None  # Of the trainer.
    nights: list[Night] = []  # The end of the track record, oldest first.
    outcomes: Outcomes | None = None  # How served answers did, once labels have been joined.
    example_row: dict[str, Any] | None  # Made up, column by column.
