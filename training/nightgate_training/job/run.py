"""One run of `nightgate train`: finds its place in the cluster, and reports how the job ended."""

import contextlib
import errno
import os
import tempfile
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from nightgate_core import webhook
from nightgate_core.buckets.mirror import with_urls
from nightgate_core.buckets.paths import parse_location
from nightgate_core.errors import NightgateError
from nightgate_core.personal import without_quoted_values
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.records import LastRun
from nightgate_core.versions.store import VersionStore
from nightgate_training.cluster.member import follow_chief
from nightgate_training.cluster.preflight import meet_peers
from nightgate_training.cluster.supervisor import TaskSupervisor
from nightgate_training.config.settings import Running, Settings
from nightgate_training.planning.cluster_layout import ClusterLayout, local_layout, placement
from nightgate_training.progress import say

if TYPE_CHECKING:
    from nightgate_training.job.chief import Result


def run_job(settings: Settings) -> "Result | None":
    """None for every task of a cluster but the chief."""
    running = settings.running
    if running.webhook:
        webhook.check_url(running.webhook)
    layout, task = placement(running, os.environ.get("TF_CONFIG")) or (local_layout(running), None)
    facts = {}
    if task:
        from nightgate_training.job.input_files import job_facts, named_files

        cluster = {"the cluster": msgspec.json.encode(layout.addresses()).decode()}
        facts = cluster | job_facts(settings) | named_files(settings)
        if task != layout.chief:
            follow_chief(layout, task, facts, running)
            return None
    store = open_store(running.export)
    try:
        result = _lead(settings, layout, facts)
    except (NightgateError, OSError) as error:
        failure = _explained(error, running)
        # The error may quote a cell. Only the job's own log shows that.
        _report_failure(
            store, running, without_quoted_values(with_urls(str(failure)), settings.learning.label)
        )
        raise failure from None
    except SystemExit:  # From SIGTERM, as when a scheduler's time limit is reached.
        _report_failure(store, running, "It was told to stop. The same command resumes the job.")
        raise
    event: Literal["published", "refused"] = "published" if result.published else "refused"
    _record_run(store, LastRun(result="skipped" if result.skipped else event))
    if not result.skipped:
        text = f"version {result.version} was {event}. {result.verdict.reason}"
        _notify(running, event, text, msgspec.to_builtins(result))
    for kind, message in result.outcomes.alerts.items() if result.outcomes else ():
        say(f"Alert: {message}")
        _notify(running, "alert", message, {"kind": kind})
    return result


def _lead(settings: Settings, layout: ClusterLayout, facts: dict[str, str]) -> "Result":
    remote = {} if layout.is_local else meet_peers(layout, facts, settings.running.startup_timeout)
    with tempfile.TemporaryFile() as spool:
        supervisor = TaskSupervisor(layout, remote, settings.running, spool.fileno())
        chief = None
        try:
            # The tasks are loading TensorFlow by now, so these imports cost no time.
            from nightgate_training.job.chief import Chief

            result = (chief := Chief(settings, supervisor, spool.fileno())).result()
        except BaseException as error:
            (chief.supervisor if chief else supervisor).close(error)
            raise
        chief.supervisor.close()  # A restart replaces the supervisor.
    return result


def _explained(error: NightgateError | OSError, running: Running) -> Exception:
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return NightgateError(
            f"The disk is full, and nothing was published. Free some space under {running.export} "
            f"or {tempfile.gettempdir()} (TMPDIR moves that). The error was: {error}"
        )
    return error


def _report_failure(store: VersionStore, running: Running, reason: str) -> None:
    _record_run(store, LastRun(result="failed", reason=reason))
    _notify(running, "failed", f"training failed. {reason}", {})


def _record_run(store: VersionStore, run: LastRun) -> None:
    with contextlib.suppress(NightgateError):  # The night's outcome does not depend on it.
        store.record_run(run)


def _notify(running: Running, event: str, text: str, details: dict[str, Any]) -> None:
    if running.webhook and event in running.notify:
        model = parse_location(running.export).resolve().name
        try:
            webhook.post(
                running.webhook, f"{model}: {text}", {"event": event, "model": model, **details}
            )
        except NightgateError as error:
            say(str(error))
