"""Counts and times requests under TensorFlow Serving's metric names, and logs failed ones."""

import os
import time
from collections.abc import Container
from functools import cached_property

from nightgate_core.errors import Code, StatusError
from nightgate_serving.telemetry import logs
from nightgate_serving.telemetry.counters import BUCKETS, Counters, LatencyHistogram

UPSTREAM = ":tensorflow:serving:"
_MAX_LOGGED_FAILURES_A_SECOND = 20  # The counters have the rest.
_COUNTED_QUERIES = ("status", "metadata")  # The only ones that TensorFlow Serving counts.


def new_request_id() -> str:
    return os.urandom(16).hex()


class Meters:
    """Keeps a worker's meters. Unknown models share one, so that callers cannot add series."""

    def __init__(self, counters: Counters) -> None:
        self.counters = counters
        self.models: Container[str] = ()
        self.latest_errors: dict[
            str, StatusError
        ] = {}  # By model, until the manager collects them.
        self._meters: dict[tuple[str, str, str], Meter] = {}

    def get(self, model: str, api: str, entrypoint: str) -> "Meter":
        key = (model if model in self.models else "", api, entrypoint)
        if key not in self._meters:
            self._meters[key] = Meter(self, *key)
        return self._meters[key]


class Meter:
    """The metrics of one model, one kind of call and one port."""

    def __init__(self, meters: Meters, model: str, api: str, entrypoint: str) -> None:
        self._meters, self.model, self.api, self._entrypoint = meters, model, api, entrypoint
        self.counts_queries = api in _COUNTED_QUERIES
        self.successes = self._count(Code.OK)
        self._second = self._logged = 0

    @cached_property
    def latency(self) -> LatencyHistogram:
        labels = {"model_name": self.model, "API": self.api, "entrypoint": self._entrypoint}
        return self._meters.counters.histogram(f"{UPSTREAM}request_latency", **labels)

    @cached_property
    def runtime(self) -> LatencyHistogram:
        labels = {"model_name": self.model, "API": self.api.capitalize(), "runtime": "TF1"}
        return self._meters.counters.histogram(f"{UPSTREAM}runtime_latency", **labels)

    def for_model(self, model: str) -> "Meter":
        return self._meters.get(model, self.api, self._entrypoint)

    @cached_property
    def of_parts(self) -> "Meter":
        """For the parts of a call that runs several signatures. Only the whole call is counted."""
        return _PartMeter(self._meters, self.model, self.api, self._entrypoint)

    def failed(self, error: StatusError, request_id: str, trace_id: str | None) -> None:
        self._count(error.code)[0] += 1
        self._meters.latest_errors[self.model] = error
        if (second := int(time.monotonic())) != self._second:
            self._second, self._logged = second, 0
        self._logged += 1
        if self._logged <= _MAX_LOGGED_FAILURES_A_SECOND:
            # The error's text is left out, because it may quote what the client sent.
            logs.info(
                f"Request {request_id} failed with {error.code.name}.",
                event="request_failed",
                request_id=request_id,
                model=self.model,
                api=self.api,
                protocol=self._entrypoint,
                status=error.code.name,
                **({"trace_id": trace_id} if trace_id else {}),
            )

    def _count(self, code: Code) -> "memoryview[float]":
        name = f"{UPSTREAM}request_count"
        return self._meters.counters.counter(name, model_name=self.model, status=code.name)


class _PartMeter(Meter):
    """Times the model's runs, and counts everything else into cells that nobody reads."""

    @cached_property
    def latency(self) -> LatencyHistogram:
        return LatencyHistogram(_unread_cells(len(BUCKETS) + 2))

    def failed(self, error: StatusError, request_id: str, trace_id: str | None) -> None:
        pass

    def _count(self, code: Code) -> "memoryview[float]":
        return _unread_cells(1)


def _unread_cells(count: int) -> "memoryview[float]":
    return memoryview(bytearray(8 * count)).cast("d")
