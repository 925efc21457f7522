"""The steps of each call. They do no I/O, so the blocking and asyncio clients share them.

A call is a generator. It yields a `Step` to have a request sent, and gets the reply or the error.
"""

import contextlib
import functools
import itertools
import random
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nightgate_client.errors import CallError, invalid
from nightgate_client.inputs import column_names, spare_columns, to_tensors, with_ids
from nightgate_client.json_codec import JsonCodec
from nightgate_client.messages import (
    Codec,
    Explanation,
    Prediction,
    Reply,
    Request,
    Signature,
    Target,
    Tensors,
    TensorSpec,
    VersionStatus,
)
from nightgate_client.settings import Settings

T = TypeVar("T")

_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.1, 2.0
_MAX_SWITCHES = 3  # Of version, during one call.
# These failures say nothing about whether the server understood the body.
_NOT_ABOUT_THE_BODY = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "UNAUTHENTICATED")
# A server that takes no Arrow gives one of these. Any other failure may be a passing one.
_REFUSALS_OF_THE_BODY = ("INVALID_ARGUMENT", "UNIMPLEMENTED")


class Step(NamedTuple):
    """A request to send, after a pause."""

    pause_seconds: float
    request: Request
    timeout_seconds: float


Call = Generator[Step, Reply | CallError, T]


class Calls:
    """The logic of each call: signatures, splitting, retries and changes of version."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.codec: Codec = JsonCodec()
        if settings.is_grpc:
            from nightgate_client.proto_codec import ProtoCodec

            self.codec = ProtoCodec()
        self._signatures: dict[Target, Signature] = {}
        self._takes_arrow: dict[Target, bool] = {}  # Empty until an answer has shown it.

    def predict(self, target: Target, data: object, seconds: float | None) -> Call[Prediction]:
        deadline = self._deadline(seconds)
        if known := self._signatures.get(target):
            try:
                return (yield from self._predict(target, data, known, deadline))
            except CallError as error:
                if error.code != "INVALID_ARGUMENT":
                    raise
                # A newer version may take other inputs.
                if (signature := (yield from self.signature(target, deadline))) == known:
                    raise
        else:
            signature = yield from self.signature(target, deadline)
        return (yield from self._predict(target, data, signature, deadline))

    def explain(
        self, target: Target, data: object, seconds: float | None
    ) -> Call[list[Explanation]]:
        if not isinstance(codec := self.codec, JsonCodec):
            message = "Explanations are served over HTTP. Give the client the server's http:// URL."
            raise CallError("UNIMPLEMENTED", message)
        deadline = self._deadline(seconds)
        inputs = to_tensors(data, (yield from self.signature(target, deadline)))
        with _as_utf8():
            request = codec.predict(target, inputs, "explain")
        return codec.explanations((yield from self._send(request, deadline)))

    def one_by_one(
        self, target: Target, seconds: float | None
    ) -> Callable[[object], Call[Prediction | CallError]]:
        """A stream over HTTP, where each item is a call of its own."""
        end = None if seconds is None else self._deadline(seconds)

        def answer(data: object) -> Call[Prediction | CallError]:
            left = None if end is None else end - time.monotonic()
            try:
                return (yield from self.predict(target, data, left))
            except CallError as error:
                if error.code in _NOT_ABOUT_THE_BODY:
                    raise
                return error

        return answer

    def signature(self, target: Target, deadline: float | None = None) -> Call[Signature]:
        if target.version is not None and target.label:
            raise invalid("Give a version or a label, not both.")
        metadata = yield from self._ask("metadata", target, deadline)
        definitions = metadata["metadata"]["signature_def"]["signature_def"]
        if (definition := definitions.get(target.signature)) is None:
            names = ", ".join(sorted(name for name in definitions if not name.startswith("__")))
            raise invalid(f"The model has no signature {target.signature!r}. It has: {names}.")
        signature = self._signatures[target] = Signature(
            int(metadata["model_spec"]["version"]),
            _specs(definition.get("inputs", {})),
            _specs(definition.get("outputs", {})),
            frozenset(definition.get("defaults", ())),
            tuple(metadata["metadata"].get("classes", ())),
            target.signature in metadata["metadata"].get("ignores_extra_inputs", ()),
            metadata["metadata"].get("id_column"),
            frozenset(metadata["metadata"].get("text_inputs", ())),
        )
        return signature

    def with_classes(
        self,
        answer: Prediction,
        target: Target,
        signature: Signature,
        deadline: float | None = None,
    ) -> Call[Prediction]:
        """Adds the classes of the version that answered, which may differ from the signature's."""
        if not signature.classes:
            return answer
        if answer.version != signature.version:
            answered = target._replace(version=answer.version, label=None)
            try:
                known = self._signatures.get(answered)
                signature = known or (yield from self.signature(answered, deadline))
            except CallError as error:
                if error.code != "NOT_FOUND":
                    raise
                return answer  # That version has gone again, so its classes cannot be known.
        return Prediction(answer.outputs, answer.version, signature.classes)

    def status(self, model: str) -> Call[list[VersionStatus]]:
        status = yield from self._ask("status", Target(model))
        return [
            VersionStatus(
                int(entry.get("version", 0)),
                entry["state"],
                entry.get("status", {}).get("error_message", ""),
            )
            for entry in status.get("model_version_status", ())
        ]

    def sanity(self, model: str) -> Call[dict[str, Any]]:
        return self._ask("sanity", Target(model))

    def request(self, target: Target, inputs: Tensors) -> Request:
        with _as_utf8():
            return self.codec.predict(target, inputs)

    def _predict(
        self, target: Target, data: object, signature: Signature, deadline: float
    ) -> Call[Prediction]:
        inputs = with_ids(to_tensors(data, signature), data, signature)
        spare = spare_columns(data, signature)
        send = functools.partial(self._in_parts, target, inputs, spare, signature, deadline)
        may_be_arrow = not self.settings.is_grpc and self._takes_arrow.get(target, True)
        is_table = may_be_arrow and column_names(data) and _separable_rows(inputs, signature)
        if not (is_table and (arrow := _arrow_codec())):
            return (yield from send(self.codec))
        try:
            answer = yield from send(arrow)
            self._takes_arrow[target] = True
        except CallError as error:
            if error.code in _NOT_ABOUT_THE_BODY:
                raise
            # A refusal may be of the rows. It was of Arrow if the same version takes them as JSON.
            answer = yield from send(self.codec)
            if error.code in _REFUSALS_OF_THE_BODY and answer.version == signature.version:
                self._takes_arrow.setdefault(target, False)
        return answer

    def _in_parts(
        self,
        target: Target,
        inputs: Tensors,
        spare: Tensors,
        signature: Signature,
        deadline: float,
        codec: Codec,
    ) -> Call[Prediction]:
        for _ in range(_MAX_SWITCHES + 1):
            parts: list[Prediction] = []
            for request in self._requests(codec, target, inputs, spare, signature):
                reply = yield from self._send(request, deadline)
                parts.append(codec.prediction(reply, signature))
                if parts[-1].version != signature.version:
                    self._signatures.pop(target, None)
                if parts[-1].version != parts[0].version:
                    break
            else:
                whole = parts[0] if len(parts) == 1 else _joined(parts)
                return (yield from self.with_classes(whole, target, signature, deadline))
        raise CallError("ABORTED", "The version kept changing during the call. Name one.")

    def _requests(
        self, codec: Codec, target: Target, inputs: Tensors, spare: Tensors, signature: Signature
    ) -> Iterator[Request]:
        size = self.settings.max_rows
        rows = _separable_rows(inputs, signature) if size else 0
        if not size or rows <= size:
            with _as_utf8():
                request = codec.predict(target, spare | inputs)
            if rows < 2 or len(request.body) <= self.settings.max_request_bytes:
                yield request
                return
            size = (rows + 1) // 2
        for start in range(0, rows, size):
            part = {name: array[start : start + size] for name, array in inputs.items()}
            yield from self._requests(codec, target, part, spare, signature)

    def _ask(self, topic: str, target: Target, deadline: float | None = None) -> Call[Any]:
        request = self.codec.ask(topic, target)
        reply = yield from self._send(request, deadline or self._deadline(None))
        return self.codec.answer(topic, reply)

    def _send(self, request: Request, deadline: float) -> Call[Reply]:
        """Only UNAVAILABLE is retried: the server was out of reach, or turned the request away."""
        pause = 0.0
        for attempt in itertools.count():
            if (left := deadline - time.monotonic() - pause) <= 0:
                break
            outcome = yield Step(pause, request, left)
            if isinstance(outcome, Reply):
                return outcome
            pause = min(_FIRST_PAUSE_SECONDS * 2**attempt, _MAX_PAUSE_SECONDS)
            pause *= random.uniform(0.7, 1.3)  # Or every client would come back at once.
            is_last = attempt >= self.settings.retries or time.monotonic() + pause >= deadline
            if outcome.code != "UNAVAILABLE" or is_last:
                raise outcome
        raise CallError("DEADLINE_EXCEEDED", "The call ran out of time. See timeout_seconds.")

    def _deadline(self, seconds: float | None) -> float:
        return time.monotonic() + (self.settings.timeout_seconds if seconds is None else seconds)


@functools.cache
def _arrow_codec() -> Codec | None:
    """None if pyarrow is not installed."""
    try:
        from nightgate_client.arrow_codec import ArrowCodec
    except ImportError:
        return None
    return ArrowCodec()


@contextlib.contextmanager
def _as_utf8() -> Iterator[None]:
    try:
        yield
    except (UnicodeError, TypeError) as error:
        raise invalid(f"The text cannot be sent as UTF-8: {error}.") from None


def _specs(tensors: dict[str, Any]) -> dict[str, TensorSpec]:
    specs = {}
    for name, tensor in sorted(tensors.items()):
        shape = tensor.get("tensor_shape", {})
        sizes = tuple(int(dim.get("size", 0)) for dim in shape.get("dim", ()))
        specs[name] = TensorSpec(tensor["dtype"], None if shape.get("unknown_rank") else sizes)
    return specs


def _separable_rows(inputs: Tensors, signature: Signature) -> int:
    """Zero unless every input and output is declared to have one entry for each row."""
    specs = (
        *(signature.inputs[n] for n in inputs if n in signature.inputs),
        *signature.outputs.values(),
    )
    counts = {array.shape[:1] for array in inputs.values()}
    if len(counts) != 1 or not all(spec.shape and spec.shape[0] == -1 for spec in specs):
        return 0
    return int(max(counts.pop(), default=0))


def _joined(parts: list[Prediction]) -> Prediction:
    outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].outputs}
    return Prediction(outputs, parts[0].version)
