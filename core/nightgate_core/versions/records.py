"""What servers and the trainer leave in the store about themselves, for the commands to read.

Unlike decisions, these records are overwritten and expire. Losing one loses no verdict.
"""

import time
from typing import Literal

import msgspec
from msgspec import Struct

from nightgate_core.versions.limits import Mode
from nightgate_core.versions.policy import Selection

# A record is renewed every one to three minutes, so this allows for clocks that differ by two.
_RUNNING_SECONDS = 300
_KEPT_SECONDS = 7 * 24 * 3600  # A server that is down for a few days may well come back.


class ServerRecord(Struct, frozen=True, kw_only=True):
    """What one server serves, how it is configured, and what it could not load."""

    format: int = 1
    server: str  # Its host and port.
    time: float = 0.0
    has_stopped: bool = False
    sanity: Mode = "enforce"
    selection: Selection = Selection()
    live: int | None = None
    loaded: tuple[int, ...] = ()  # What it serves, and what it would roll back to.
    checking: tuple[int, ...] = ()
    held: dict[int, str] = {}  # With the reasons.
    failed: dict[int, str] = {}
    # The newest version when a server first met the directory. It was serving somewhere else.
    inherited: int | None = None

    def is_running(self, now: float) -> bool:
        return not self.has_stopped and now - self.time < _RUNNING_SECONDS

    def has_expired(self, now: float) -> bool:
        return now - self.time > _KEPT_SECONDS


class Verified(Struct, frozen=True, kw_only=True):
    """Says that a version in a bucket was read whole, and which objects it had then."""

    format: int = 1
    fingerprint: str  # Of the objects' names, sizes and ETags.
    digest: str


class LastRun(Struct, frozen=True, kw_only=True):
    """How the latest `nightgate train` ended. One that was killed stays at `started`."""

    format: int = 1
    result: Literal["started", "published", "refused", "skipped", "failed"]
    reason: str = ""
    time: float = msgspec.field(default_factory=time.time)

    @property
    def remark(self) -> str | None:
        """A sentence for a run that left no version to speak for it."""
        moment = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(self.time))
        return {
            "started": f"The training run that started at {moment} has not finished.",
            "skipped": f"The training run at {moment} was skipped, because nothing had changed.",
            "failed": f"The training run at {moment} failed. {self.reason}",
        }.get(self.result)
