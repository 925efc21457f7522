"""The interface to wherever one model's versions are kept.

The trainer, the servers and the commands share nothing else. Every method either returns or raises
a `NightgateError` within the store's deadline, which counts the time without progress.
"""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from msgspec import Struct

from nightgate_core.buckets.paths import Location
from nightgate_core.data.schema import Schema
from nightgate_core.errors import Code, StatusError
from nightgate_core.versions.answers import AnswerBlock
from nightgate_core.versions.deadlines import Deadline
from nightgate_core.versions.decisions import Decision, Decisions
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.quality import Night, Outcomes
from nightgate_core.versions.records import LastRun, ServerRecord
from nightgate_core.versions.verdict import Verdict

P = ParamSpec("P")
S = TypeVar("S", bound="VersionStore")
T = TypeVar("T")

PRIVATE_FOLDER = ".nightgate"
_VERSION_NAME = re.compile(r"[0-9]{1,19}")
_MAX_VERSION = 2**63 - 1


def is_version_name(name: str) -> bool:
    """`00000123` is version 123, as it is to TensorFlow Serving."""
    return bool(_VERSION_NAME.fullmatch(name)) and int(name) <= _MAX_VERSION


class Pace(NamedTuple):
    """How often a server should call a store. The defaults suit one whose calls are free."""

    record_seconds: float = 60  # Between renewals of its record.
    answer_seconds: float = 0  # At least, between two writes of its answers.
    # Set if calls are paid for. Files are then read this seldom, unless a scan shows a change.
    closer_look_seconds: float | None = None


class FileStamp(NamedTuple):
    """What shows that a file has changed, without reading it."""

    size: int
    modified: float
    changed: float


Stamp = dict[str, FileStamp]  # Of each file in a version. It changes whenever they do.


class DirectoryScan(Struct, frozen=True):
    """One listing of the store."""

    versions: tuple[int, ...] = ()  # Highest first.
    decisions: Decisions = Decisions()
    skipped: frozenset[str] = frozenset()  # Names that are not those of versions.
    # In a store that paces closer looks, these change with its reports and with its limits.
    revision: str = ""
    limits_revision: str = ""


class StoredVersion(Struct, frozen=True, kw_only=True):
    """What a version's files say about it. The fields from `verdict` on come from its manifest."""

    number: int
    is_published: bool = True  # If not, it is an export that the trainer refused.
    stamp: Stamp = {}
    created: float = 0.0
    digest: str | None = None  # None if that would mean reading the weights, and nobody asked.
    fault: StatusError | None = None
    verdict: Verdict | None = None
    metrics: dict[str, float | None] = {}
    schema: Schema | None = None
    best: str | None = None


class Snapshot(Struct, frozen=True):
    """A whole, verified copy of a version in a local folder."""

    path: Path
    stored: StoredVersion
    manifest: Manifest | None


@dataclass
class Attempt:
    """A reserved number, and a local folder to write its export to, where no server looks."""

    store: "VersionStore"
    number: int
    export: Path


class VersionStore(ABC):
    """One model's versions, its decisions and its limits."""

    pace = Pace()

    def __init__(self, location: str, deadline_seconds: float) -> None:
        self.location = location
        self.deadline = Deadline(location, deadline_seconds)

    @abstractmethod
    def scan(self) -> DirectoryScan:
        """Lists versions and decisions cheaply. It gives the same object until they change."""

    @abstractmethod
    def refused_exports(self, latest_attempts: int | None = None) -> tuple[int, ...]:
        """The exports that the trainer set aside, highest first."""

    @abstractmethod
    def limits(self) -> Limits:
        """The model's `gate.toml`. A mistake in it raises `InputError`."""

    @abstractmethod
    def stamp(self, number: int) -> Stamp: ...

    @abstractmethod
    def describe(self, number: int, *, reads_weights: bool = False) -> StoredVersion:
        """Reads a version or a refused export. Anything wrong with it is given as its `fault`.

        Checksums are verified only with `reads_weights`.
        """

    @abstractmethod
    def fetch(self, number: int, destination: Path) -> Snapshot:
        """Copies a version to a new local folder. Raises `Incomplete` if it is still arriving."""

    @abstractmethod
    def place(self, number: int) -> Location:
        """Where a version or refused export is kept, for showing to people."""

    @abstractmethod
    def locate(self, number: int) -> Path:
        """A local folder to read a version or refused export from. It may be the original."""

    def remove_copies(self) -> None:  # noqa: B027
        """Frees whatever local space `fetch` and `locate` took, but for the snapshots."""

    @abstractmethod
    def record(self, decision: Decision) -> None:
        """A person's decision must reach every server. A server may keep its own to itself."""

    @abstractmethod
    def servers(self) -> list[ServerRecord]:
        """The records that have not expired."""

    @abstractmethod
    def record_server(self, record: ServerRecord) -> None: ...

    @abstractmethod
    def last_run(self) -> LastRun | None: ...

    @abstractmethod
    def record_run(self, run: LastRun) -> None:
        """Does nothing in a store that has no versions and no refused exports yet."""

    @abstractmethod
    def nights(self, latest: int) -> list[Night]:
        """The end of the track record, oldest first. It outlasts the versions that it is about."""

    @abstractmethod
    def record_night(self, night: Night) -> None: ...

    @abstractmethod
    def record_answers(self, blocks: Sequence[AnswerBlock]) -> None:
        """Makes them durable, and now and then removes old ones. Call it from one thread only."""

    @abstractmethod
    def answer_files(self) -> list[str]:
        """Names for `answers`, from every server. Each stands for an amount that fits in memory."""

    @abstractmethod
    def answers(self, name: str) -> list[AnswerBlock]: ...

    @abstractmethod
    def remove_old_answers(self) -> None:
        """Deletes those that are older than `keep_answers_days`."""

    @abstractmethod
    def outcomes(self) -> Outcomes | None: ...

    @abstractmethod
    def record_outcomes(self, outcomes: Outcomes) -> None: ...

    @abstractmethod
    def reserve(self) -> AbstractContextManager[Attempt]:
        """Takes the next number for good. What is still staged at the end is removed."""

    @abstractmethod
    def commit(self, attempt: Attempt) -> Location:
        """Publishes in one step. If a higher version came first, `attempt` gets a new number."""

    @abstractmethod
    def set_aside(self, attempt: Attempt) -> Location:
        """Keeps a refused export where no server looks."""

    @abstractmethod
    def remove(self, numbers: Collection[int]) -> None:
        """Deletes versions and refused exports. No server ever sees half of one."""

    @abstractmethod
    def lease(self) -> AbstractContextManager[Path]:
        """Makes this the only trainer, and gives it a local folder whose files outlast the run.

        It fails at once if publishing would, so that a night of training is not wasted.
        """


def with_deadline(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Runs a store's method under its deadline, and turns an `OSError` into a message."""

    @functools.wraps(method)
    def run(store: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        # One version that hangs must not keep the others from being read.
        subject = method, *(number for number in args if isinstance(number, int))
        try:
            return store.deadline.run(subject, lambda: method(store, *args, **kwargs))
        except OSError as error:
            raise storage_fault(error, store.location) from error

    return run


def storage_fault(error: OSError, location: str) -> StatusError:
    code = Code.PERMISSION_DENIED if isinstance(error, PermissionError) else Code.UNAVAILABLE
    return StatusError(code, f"Cannot use {error.filename or location}: {error.strerror or error}.")
