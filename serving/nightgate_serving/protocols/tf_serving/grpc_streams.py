"""`PredictStream`: reads ahead so that messages can be merged, and answers them in order."""

import math
from collections import deque

from google.protobuf.wrappers_pb2 import BytesValue

from nightgate_core.errors import StatusError
from nightgate_proto import gate_pb2
from nightgate_serving.grpc.transport import Exchange
from nightgate_serving.protocols.tf_serving.grpc_calls import GrpcInference, RpcCall
from nightgate_serving.statuses import message_of

_MAX_AHEAD = 256


class PredictStream:
    def __init__(
        self, exchange: Exchange, request_id: str, inference: GrpcInference, max_held_bytes: int
    ) -> None:
        self._exchange, self._request_id, self._inference = exchange, request_id, inference
        self._calls: deque[tuple[RpcCall, int]] = deque()
        self._room = max_held_bytes
        self._is_reading = self._is_writing = self._has_ended = False

    def start(self) -> None:
        self._exchange.watch(self._abandon)
        self._read()

    def _read(self) -> None:
        has_room = self._room >= 0 and len(self._calls) < _MAX_AHEAD
        if has_room and not (self._is_reading or self._has_ended):
            self._is_reading = True
            self._exchange.receive(self._received)

    def _received(self, content: bytes | None) -> None:
        self._is_reading = False
        if content is None or self._has_ended:
            self._has_ended = True
            self._write()
            return
        call = RpcCall(math.inf, self._request_id, self._write)
        self._inference.predict(call, content)
        self._calls.append((call, call.bytes))
        self._room -= call.bytes
        self._write()
        self._read()

    def _write(self, _: object = None) -> None:
        calls = self._calls
        if self._is_writing:
            return
        if calls and (outcome := calls[0][0].outcome) is not None:
            self._is_writing = True
            self._room += calls.popleft()[1]
            more = bool(calls) and calls[0][0].outcome is not None
            self._exchange.send(_reply(outcome), self._written, more=more)
        elif self._has_ended and not calls:
            self._exchange.finish(None)

    def _written(self, _: object) -> None:
        self._is_writing = False
        self._write()
        self._read()

    def _abandon(self) -> None:
        self._has_ended = True
        while self._calls:
            self._calls.pop()[0].abandon()
        self._write()


def _reply(outcome: bytes | StatusError) -> bytes:
    if isinstance(outcome, StatusError):
        error = {"error_code": outcome.code.name, "error_message": message_of(outcome)}
        return gate_pb2.PredictReply(error=error).SerializeToString()
    # On the wire, bytes in field 1 are a message in field 1, so it need not be parsed again.
    return BytesValue(value=outcome).SerializeToString()
