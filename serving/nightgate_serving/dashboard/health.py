"""Says whether a model is fine and, if it is not, why and what to do next."""

import shlex
from dataclasses import dataclass
from typing import Literal

from nightgate_core.versions.history import BLOCKED, headline
from nightgate_serving.dashboard.charts import drifts
from nightgate_serving.ipc.report import Alert, ModelReport

Tone = Literal["bad", "unsure", "good"]
WORDS: dict[Tone, str] = {"bad": "Not fine", "unsure": "Take a look", "good": "Fine"}

_MAX_NAMED_COLUMNS = 5
_FINE = ("passed", "promoted")
_UNSURE = ("unverified", "waiting")
# With one of these alerts, callers are getting wrong answers or none.
_GRAVE_ALERTS = ("broken", "collapse", "non_finite", "bounds", "requests", "crashes")


@dataclass(frozen=True)
class Step:
    """Something that a person can do, with the command for it if there is one."""

    advice: str
    command: str | None = None


@dataclass(frozen=True)
class Health:
    """The top of a model's page, and its line in the list of models."""

    tone: Tone
    headline: str
    reasons: list[tuple[str, str]]  # Each is a topic, which may be empty, and a sentence.
    steps: list[Step]

    @property
    def word(self) -> str:
        return WORDS[self.tone]

    @property
    def urgency(self) -> int:
        """The most urgent is lowest."""
        return list(WORDS).index(self.tone)


def health_of(report: ModelReport) -> Health:
    newest = (report.versions[0].version, report.versions[0].verdict) if report.versions else None
    summary = headline(report.live_version, report.pinned_version, newest)
    return Health(_tone(report), summary, _reasons(report), _steps(report))


def _tone(report: ModelReport) -> Tone:
    newest = report.versions[0].verdict if report.versions else "waiting"
    is_grave = any(alert.kind in _GRAVE_ALERTS for alert in report.alerts)
    if report.live_version is None or is_grave or newest not in (*_FINE, *_UNSURE):
        return "bad"
    has_run_failed = report.last_run is not None and report.last_run.result == "failed"
    has_doubts = report.alerts or has_run_failed or _are_calls_failing(report)
    return "good" if newest in _FINE and not has_doubts else "unsure"


def _are_calls_failing(report: ModelReport) -> bool:
    """Unlike the `requests` alert, this holds however few the calls are."""
    return 2 * report.load.failures_per_second >= report.load.requests_per_second > 0


def _reasons(report: ModelReport) -> list[tuple[str, str]]:
    """Each failed check of the newest version, and then each alert."""
    reasons, kinds = [], {alert.kind for alert in report.alerts}
    if report.versions and (newest := report.versions[0]).verdict not in _FINE:
        failed = [found for found in newest.findings if found.status == "refused"]
        # A person's decision, or a rollback, says more than its findings do.
        is_whole = " ".join(found.message for found in failed) == newest.reason
        reasons = [(f.check, f.message) for f in failed] if is_whole else [("", newest.reason)]
    if report.storage_fault and "storage" not in kinds:
        reasons.append(("storage", report.storage_fault))
    if report.last_run and report.last_run.remark:
        reasons.append(("training", report.last_run.remark))
    if _are_calls_failing(report) and "requests" not in kinds:
        share = report.load.failures_per_second / report.load.requests_per_second
        cause = f" {report.last_failure}." if report.last_failure else ""
        reasons.append(("requests", f"{share:.0%} of the last minute's requests failed.{cause}"))
    return [*reasons, *((alert.kind, _message(alert, report)) for alert in report.alerts)]


def _message(alert: Alert, report: ModelReport) -> str:
    """The drift alert is long with figures, which the page sets out more clearly further down."""
    moved = [repr(name) for name, drift in drifts(report) if drift.drifted]
    if alert.kind != "drift" or not moved:
        return alert.message
    names = ", ".join(moved[:_MAX_NAMED_COLUMNS]) + (
        " and more" if moved[_MAX_NAMED_COLUMNS:] else ""
    )
    return (
        f"Live values have moved in {names}. Check what callers send, and retrain if the change "
        "is real."
    )


def _steps(report: ModelReport) -> list[Step]:
    base, steps = shlex.quote(report.base), []
    if report.storage_fault and report.live_version is not None:
        return [
            Step(
                "Restore the directory or its mount. Do not restart the server before that, "
                "because it is serving from its own copy."
            )
        ]
    if report.versions and (newest := report.versions[0]).verdict in BLOCKED:
        advice = f"Fix what stopped version {newest.version} and train again, or serve it as it is:"
        steps.append(Step(advice, f"nightgate promote {base} {newest.version}"))
    elif report.storage_fault:
        advice = "Check the path, its mount and its permissions. If the model is new, train it:"
        steps.append(Step(advice, f"nightgate train DATA --label COLUMN --export {base}"))
    if report.pinned_version is not None:
        steps.append(Step("To let newer versions go live again:", f"nightgate unpin {base}"))
    return steps
