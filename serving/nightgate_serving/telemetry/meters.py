"""Counts and times requests under TensorFlow Serving's metric names, and logs failed ones."""

import time
import uuid

from nightgate_core.errors import Code, StatusError
from nightgate_serving.telemetry import logs
from nightgate_serving.telemetry.counters import Counters

UPSTREAM = ":tensorflow:serving:"
_MAX_LOGGED_FAILURES_A_SECOND = 20  # The counters have the rest.


def new_request_id() -> str:
    return uuid.uuid4().hex


class Meter:
    """For one model, one kind of call and one protocol."""

    def __init__(self, counters: Counters, model: str, api: str, entrypoint: str) -> None:
        self._counters, self._model, self._api, self._entrypoint = counters, model, api, entrypoint
        self.successes = self._count(Code.OK)
        self.latency = counters.histogram(
            f"{UPSTREAM}request_latency", model_name=model, API=api, entrypoint=entrypoint
        )
        self.runtime = counters.histogram(
            f"{UPSTREAM}runtime_latency", model_name=model, API=api.capitalize(), runtime="TF1"
        )
        self._second = self._logged = 0

    def failed(self, error: StatusError, request_id: str) -> None:
        self._count(error.code)[0] += 1
        if (second := int(time.monotonic())) != self._second:
            self._second, self._logged = second, 0
        self._logged += 1
        if self._logged <= _MAX_LOGGED_FAILURES_A_SECOND:
            # Without the error's text, which may quote what the client sent.
            logs.info(
                f"Request {request_id} failed with {error.code.name}.",
                event="request_failed",
                request_id=request_id,
                model=self._model,
                api=self._api,
                protocol=self._entrypoint,
                status=error.code.name,
            )

    def _count(self, code: Code) -> "memoryview[float]":
        name = f"{UPSTREAM}request_count"
        return self._counters.counter(name, model_name=self._model, status=code.name)
