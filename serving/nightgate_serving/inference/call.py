"""One request on its way through a lane."""

import itertools
from typing import Any

from nightgate_core.data.rows import take
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import Code, StatusError
from nightgate_core.runtime.feed import Feed
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.telemetry.meters import Meter


class Call:
    """Each protocol adds how it is answered."""

    __slots__ = (
        "bytes",
        "deadline",
        "form",
        "group",
        "meter",
        "payload",
        "request_id",
        "rows",
        "start_by",
        "started",
        "wanted",
    )
    form: "BatchCodec"
    payload: Any  # What its form's `gather` takes.
    rows: int | None
    bytes: int
    group: object  # Calls of one group can be merged. None runs alone.
    wanted: tuple[str, ...]
    started: float
    deadline: float  # Zero once nobody is waiting for the answer.
    start_by: float  # Sooner than the deadline if the caller seems to have gone.
    meter: Meter
    request_id: str

    def abandon(self) -> None:
        self.deadline = 0.0

    def is_late(self, now: float) -> bool:
        """Whether it should no longer be started."""
        return self.deadline < now or self.start_by < now

    def encode(self, outputs: Tensors) -> Any:
        raise NotImplementedError

    def succeed(self, answer: Any) -> None:
        raise NotImplementedError

    def fail(self, error: StatusError) -> None:
        raise NotImplementedError


class BatchCodec:
    """Of calls that carry tensors. A subclass may take other payloads, and answer in bulk."""

    request_shape: RequestShape | None = None  # Of all its calls, if they have one in common.

    def gather(self, calls: list[Call]) -> Feed:
        return Feed.join([call.payload for call in calls]) if len(calls) > 1 else calls[0].payload

    def answers(self, calls: list[Call], outputs: Tensors) -> list[Any]:
        if len(calls) == 1:
            return [calls[0].encode(outputs)]
        return [
            call.encode(take(outputs, rows)) for call, rows in zip(calls, spans(calls), strict=True)
        ]


def spans(calls: list[Call]) -> list[slice]:
    """Where each call's rows are in their batch."""
    ends = itertools.accumulate([call.rows or 0 for call in calls], initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def expired() -> StatusError:
    return StatusError(
        Code.DEADLINE_EXCEEDED,
        "The deadline passed before the model answered. For HTTP, see --rest_api_timeout_in_ms.",
    )
