"""The request context: one call from its arrival to its end, whichever protocol brought it."""

import asyncio
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, Protocol

from nightgate_core.data.rows import take
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import Code, StatusError
from nightgate_core.runtime.feed import Feed
from nightgate_serving.inference.answer_log import VersionAnswers
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.monitoring.observer import Observer
from nightgate_serving.statuses import kept_status
from nightgate_serving.telemetry.meters import Meter, new_request_id

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
# A caller's clock starts before ours, so it cancels a little before the deadline that we hold.
_CLOCK_LEAD_SECONDS = 0.01

_awaited: set["asyncio.Future[Any]"] = set()  # The event loop does not keep a task alive.


class Caller(Protocol):
    """The other end of a call: an HTTP connection, a gRPC call or a gRPC stream."""

    @property
    def states_deadline(self) -> bool:
        """Whether the call's deadline is the caller's own, and not just the server's limit."""

    def header(self, name: str) -> str:
        """A request header by its lower-case name, or "" if there is none."""

    def respond(self, call: "Call") -> None:
        """Sends `call.outcome`, unless the caller has gone."""


class Waiting(Protocol):
    """The queue that holds a call."""

    def leave(self, call: "Call") -> None: ...

    def may_leave(self, call: "Call") -> None: ...


class Call:
    """One request. A transport makes it, a protocol decodes it, and a `BatchQueue` runs it.

    It ends exactly once, through the `CompletionHook`. Its outcome is then the encoded answer
    or a `StatusError`. Use it on the event loop only.
    """

    __slots__ = (
        "_hook",
        "batch_ids",
        "bytes",
        "caller",
        "codec",
        "deadline",
        "group",
        "meter",
        "outcome",
        "payload",
        "queue",
        "request_id",
        "rows",
        "started",
    )
    # The queue sets these when it takes the call.
    codec: "BatchCodec"
    payload: Any
    rows: int | None
    group: object  # Calls of one group can be merged. None runs alone.
    batch_ids: Sequence[Any]  # A codec may keep a batch's ids on its first call, for `row_ids`.

    def __init__(
        self,
        caller: Caller,
        hook: "CompletionHook",
        meter: Meter,
        request_id: str,
        size: int,
        started: float,
        deadline: float,
    ) -> None:
        self.caller = caller
        self._hook = hook
        self.meter = meter
        self.request_id = request_id  # "" until one is needed, unless the caller sent its own.
        self.bytes = size
        self.started = started
        self.deadline = deadline
        self.outcome: Any = None
        self.queue: Waiting | None = None

    @property
    def trace_id(self) -> str | None:
        """From the W3C `traceparent` header, which is read only if somebody asks."""
        found = _TRACEPARENT.match(self.caller.header("traceparent"))
        return found[1] if found else None

    def name_model(self, model: str) -> None:
        """For a protocol that finds the model's name in the message, and not in the route."""
        self.meter = self.meter.for_model(model)

    def part(self, caller: Caller) -> "Call":
        """A further call with this one's id and deadline, for a request that needs several."""
        meter = self.meter.of_parts
        return Call(
            caller, self._hook, meter, self.request_id, self.bytes, self.started, self.deadline
        )

    def answer(self, outcome: Any) -> None:
        self._hook.end([self], [outcome])

    def answer_later(self, outcome: "asyncio.Future[Any]") -> None:
        """Ends the call with the future's result or exception."""

        def end(_: object) -> None:
            _awaited.discard(outcome)
            try:
                self.answer(outcome.result())
            except (Exception, asyncio.CancelledError) as error:
                self.fail(error)

        _awaited.add(outcome)
        outcome.add_done_callback(end)

    def fail(self, error: BaseException) -> None:
        if self.outcome is None:
            self.request_id = self.request_id or new_request_id()
            self._hook.end([self], [kept_status(error)])

    def cancel(self) -> None:
        """Ends the call because its caller has gone, or its deadline has passed."""
        if self.outcome is None:
            is_expired = self.deadline < monotonic() + _CLOCK_LEAD_SECONDS
            if self.queue:
                self.queue.leave(self)
            self.fail(expired() if is_expired else StatusError(Code.CANCELLED, "The caller left."))


class BatchCodec:
    """Turns the payloads of merged calls into one feed, and the outputs into their answers.

    This one is for calls that were decoded each by itself. A protocol may subclass it to keep
    lighter payloads, and to convert a whole batch at once. It may be called on any thread.
    """

    holds_objects = False  # Whether a payload has a Python object for each value.

    def gather(self, calls: list[Call]) -> tuple[Feed, Sequence[str]]:
        """The feed, and the outputs that are wanted of it. None named means all."""
        first: Decoded = calls[0].payload
        if len(calls) == 1:
            return first.feed, first.wanted
        return Feed.join([call.payload.feed for call in calls]), first.wanted

    def answers(self, calls: list[Call], outputs: Tensors) -> Sequence[bytes]:
        if len(calls) == 1:
            return [calls[0].payload.encode(outputs)]
        pairs = zip(calls, spans(calls), strict=True)
        return [call.payload.encode(take(outputs, rows)) for call, rows in pairs]

    def request_shapes(self, calls: list[Call]) -> Iterable[tuple[RequestShape, int]]:
        """How the calls were spelled, each with a number of calls."""
        return [(call.payload.shape, 1) for call in calls]

    def row_ids(self, calls: list[Call]) -> Sequence[Any]:
        """One for each row of the batch, with None for a row that has none. Or none at all."""
        if len(calls) == 1:
            return calls[0].payload.ids  # type: ignore[no-any-return]
        ids: list[Any] = []
        for call in calls:
            ids += call.payload.ids or [None] * (call.rows or 0)
        return ids


@dataclass(slots=True)
class Decoded:
    """A request that a protocol has read, with the function that will write its answer."""

    feed: Feed
    encode: Callable[[Tensors], bytes]
    shape: RequestShape
    wanted: tuple[str, ...] = ()
    ids: Sequence[Any] = ()  # The cells of the model's id column: one for each row, or none.


@dataclass(frozen=True, slots=True)
class Source:
    """The signature that ran a batch, and where its traffic is recorded."""

    model: str
    version: int
    signature: str
    observer: Observer | None
    rows: "memoryview[float]"
    ignored_fields: "memoryview[float]"
    runs: "memoryview[float]"  # Those under way, which the manager reads after a crash.
    answers: VersionAnswers | None = None  # Only for a model with an id column.

    @property
    def id_column(self) -> str | None:
        return self.answers.id_column if self.answers else None


@dataclass(slots=True)
class Batch:
    """One run of a model, on the rows of one or more calls."""

    source: Source
    calls: list[Call]
    rows: int | None
    bytes: int
    started: float
    feed: Feed | None = None
    outputs: Tensors | None = None  # None if the model failed.
    answers: Sequence[Any] = ()
    error: StatusError | None = None
    model_seconds: float = 0
    seconds: float = 0  # With gathering and encoding.
    cpu_seconds: float = 0  # Known only if it ran on a thread.


Listener = Callable[[list[Call], Batch | None], None]


class CompletionHook:
    """The one place where calls end. Metrics, answers, sampling and logs all listen here.

    Each listener gets the calls that just ended, and their batch if they reached a model. Calls
    are passed a batch at a time, because a step for each call would cost more than the model.
    """

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners

    def end(self, calls: list[Call], outcomes: Sequence[Any], batch: Batch | None = None) -> None:
        ended = calls
        for call, outcome in zip(calls, outcomes, strict=True):
            if call.outcome is None:
                call.outcome = outcome
            else:  # It ended earlier, when its caller left.
                ended = [other for other in ended if other is not call]
        for listener in self._listeners:
            listener(ended, batch)


def spans(calls: list[Call]) -> list[slice]:
    """Where each call's rows are in their batch."""
    ends = itertools.accumulate([call.rows or 0 for call in calls], initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def expired() -> StatusError:
    return StatusError(
        Code.DEADLINE_EXCEEDED,
        "The deadline passed before the model answered. For HTTP, see --rest_api_timeout_in_ms.",
    )
