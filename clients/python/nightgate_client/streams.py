"""One gRPC stream's bookkeeping, which keeps answers in the order of their inputs."""

import contextlib
from collections import deque
from collections.abc import Iterator

from nightgate_client.calls import Call, Calls
from nightgate_client.errors import CallError
from nightgate_client.inputs import to_tensors, with_ids
from nightgate_client.messages import Prediction, Signature, Target
from nightgate_client.proto_codec import streamed


class Stream:
    """Encodes each item with `message`, and decodes the replies, in order, with `outcome`."""

    def __init__(self, calls: Calls, target: Target, signature: Signature) -> None:
        self._signature = signature
        self._interruption: Exception | None = None
        self._calls, self._target = calls, target
        self._faults: deque[CallError | None] = deque()

    def message(self, data: object) -> bytes:
        """Data that does not fit is sent as an empty message, whose refusal holds its place."""
        try:
            inputs = with_ids(to_tensors(data, self._signature), data, self._signature)
            content = self._calls.request(self._target, inputs).body
        except CallError as error:
            self._faults.append(error)
            return b""
        self._faults.append(None)
        return content

    def outcome(self, content: bytes) -> Call[Prediction | CallError]:
        outcome = self._faults.popleft() or streamed(content)
        if isinstance(outcome, CallError) and outcome.code == "INVALID_ARGUMENT":
            # A newer version may take other inputs, and later items should fit it.
            self._signature = yield from self._calls.signature(self._target)
        if isinstance(outcome, Prediction):
            return (yield from self._calls.with_classes(outcome, self._target, self._signature))
        return outcome

    @contextlib.contextmanager
    def holding_interruption(self) -> Iterator[None]:
        """gRPC would swallow an exception from the caller's iterator, so it waits for `finish`."""
        try:
            yield
        except Exception as error:
            self._interruption = error

    def finish(self) -> None:
        if self._interruption:
            raise self._interruption
