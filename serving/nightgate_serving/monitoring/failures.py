"""Raises the alert for a model most of whose requests fail, whoever is at fault."""

from collections.abc import Collection

from nightgate_core.errors import StatusError
from nightgate_serving.ipc.report import Load
from nightgate_serving.monitoring.alerts import Alerts

_MIN_FAILURES_A_SECOND = 10 / 60  # Ten in the last minute.
_FAILING_SHARE = 0.5
_MAX_NAMED_INPUTS = 10


class FailureWatch:
    """Needs reviewing only while `is_active`, so a server with no failures does no work."""

    def __init__(self) -> None:
        self.is_active = False
        self.cause, self._usual_share = "", 0.0

    def note(self, error: StatusError, inputs: Collection[str]) -> None:
        """The error's own text may quote a caller's value, so only the inputs it names are kept."""
        named = [repr(name) for name in inputs if repr(name) in error.message]
        self.cause = f"The latest failed with {error.code.name}"
        if named:
            self.cause += f", because of input {', '.join(named[:_MAX_NAMED_INPUTS])}"
        self.is_active = True

    def review(self, load: Load, alerts: Alerts) -> None:
        share = load.failures_per_second / (load.requests_per_second or 1)
        is_failing = share >= _FAILING_SHARE and load.failures_per_second >= _MIN_FAILURES_A_SECOND
        message = (
            f"{share:.0%} of the last minute's requests failed, where usually "
            f"{self._usual_share:.0%} do. {self.cause}. The answer to each says why."
        )
        alerts.update("requests", message if is_failing else None)
        if not is_failing and share < _FAILING_SHARE:
            self._usual_share += (share - self._usual_share) / 100
        self.is_active = load.failures_per_second > 0
