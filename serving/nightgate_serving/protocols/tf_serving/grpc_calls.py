"""Predict, classify and regress as protocol buffers, from request bytes to response bytes."""

import asyncio
import functools
from collections.abc import Callable
from time import monotonic
from typing import Any

from google.protobuf.message import Message

from nightgate_core.data.tensors import Tensors, as_text, fill_proto
from nightgate_core.errors import StatusError
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_core.runtime.feed import Feed
from nightgate_proto import inference_pb2 as pb
from nightgate_serving.inference import requests
from nightgate_serving.inference.batch_queue import BatchQueue
from nightgate_serving.inference.call import Call
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.decoding import EXAMPLE_EFFORT, Decode, Run
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.statuses import as_status, too_large
from nightgate_serving.telemetry.meters import new_request_id

_USUAL = RequestShape()
_MAX_EXPANSION = 12  # An empty string is 2 bytes on the wire, and 24 in a tensor.


class RpcCall(Call):
    """`outcome` becomes the response, or the `StatusError` itself. Then `on_outcome` is called."""

    __slots__ = ("_on_outcome", "outcome", "writer")
    writer: Callable[[Tensors], Any]

    def __init__(
        self, deadline: float, request_id: str, on_outcome: Callable[["RpcCall"], object]
    ) -> None:
        self.outcome: Any = None
        self.started, self.deadline, self.start_by = monotonic(), deadline, deadline
        self.request_id, self._on_outcome = request_id, on_outcome

    def encode(self, outputs: Tensors) -> Any:
        return self.writer(outputs)

    def succeed(self, answer: Any) -> None:
        if self.outcome is None:
            self.outcome = answer
            self._on_outcome(self)

    def fail(self, error: StatusError) -> None:
        self.request_id = self.request_id or new_request_id()
        self.meter.failed(error, self.request_id)
        self.succeed(error)


def version_of(spec: pb.ModelSpec) -> int | None:
    return spec.version.value if spec.HasField("version") else None


class GrpcInference:
    """Each method starts a call, and reports any failure through it."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._settings = catalog, catalog.shared.settings

    def parse(self, kind: type[requests.M], content: bytes) -> requests.M:
        if len(content) > (limit := self._settings.max_request_bytes):
            raise too_large("The message", len(content), limit, "--max-request-bytes")
        return requests.parse(kind, content)

    def find(self, spec: pb.ModelSpec) -> Served:
        return self._catalog.find(spec.name, version_of(spec), spec.version_label)

    def predict(self, call: RpcCall, content: bytes) -> None:
        self._start(call, "Predict", functools.partial(self._predict, call, content), content, 1)

    def examples(self, method: requests.Method, call: RpcCall, content: bytes) -> None:
        decode = functools.partial(self._examples, method, call, content)
        self._start(call, method.capitalize(), decode, content, EXAMPLE_EFFORT)

    def _start(self, call: RpcCall, api: str, decode: Decode, content: bytes, effort: int) -> None:
        call.bytes = len(content)
        try:
            self._catalog.decoders.start(decode, len(content), effort)
        except StatusError as error:
            self._fail(call, "", api, error)

    async def _predict(self, call: RpcCall, content: bytes, run: Run) -> None:
        name = ""
        try:
            request = self.parse(pb.PredictRequest, content)
            spec = request.model_spec
            name = spec.name
            batch_queue = self.find(spec).batch_queue(spec.signature_name)
            call.meter = self._catalog.meter(name, "Predict", "GRPC")
            feed, request_shape = await run(self._feed, request, len(content), batch_queue.endpoint)
            call.writer = functools.partial(
                _predicted, batch_queue, self._settings.outputs_as_content
            )
            wanted = requests.wanted_outputs(request, batch_queue.endpoint.signature)
            batch_queue.submit_feed(call, feed, request_shape, wanted)
        except Exception as error:
            self._fail(call, name, "Predict", error)

    def _feed(
        self, request: pb.PredictRequest, size: int, endpoint: Endpoint
    ) -> tuple[Feed, RequestShape]:
        request_shape, limit = _USUAL, self._settings.max_tensor_bytes
        if (
            isinstance(endpoint, TableEndpoint)
            and size * _MAX_EXPANSION <= limit
            and (feed := requests.packed_feed(request, endpoint.packing))
        ):
            return feed, request_shape
        inputs = requests.predict_inputs(request, endpoint.signature, limit)
        if not len(inputs) == len(request.inputs) == len(endpoint.signature.inputs):
            request_shape = RequestShape(
                True, endpoint.check_names(request.inputs, extras_allowed=False)
            )
        return endpoint.encode(inputs), request_shape

    async def _examples(
        self, method: requests.Method, call: RpcCall, content: bytes, run: Run
    ) -> None:
        name, limit = "", self._settings.max_tensor_bytes
        try:
            kind = pb.ClassificationRequest if method == "classify" else pb.RegressionRequest
            request: Any = self.parse(kind, content)
            spec = request.model_spec
            name = spec.name
            batch_queue = self.find(spec).example_queue(spec.signature_name, method)
            inputs = await run(requests.example_inputs, request.input, limit)
            call.meter = self._catalog.meter(name, method.capitalize(), "GRPC")
            call.writer = functools.partial(_responded, batch_queue, method, len(inputs["inputs"]))
            batch_queue.submit_tensors(call, inputs, _USUAL)
        except Exception as error:
            self._fail(call, name, method.capitalize(), error)

    async def multi_inference(
        self, content: bytes, deadline: float, request_id: str
    ) -> pb.MultiInferenceResponse:
        request = self.parse(pb.MultiInferenceRequest, content)
        methods = requests.task_methods(request.tasks)
        served = self.find(request.tasks[0].model_spec)
        batch_queues = [
            served.example_queue(task.model_spec.signature_name, method)
            for task, method in zip(request.tasks, methods, strict=True)
        ]
        limit = self._settings.max_tensor_bytes
        inputs = await asyncio.to_thread(requests.example_inputs, request.input, limit)
        answered: asyncio.Queue[RpcCall] = asyncio.Queue()
        calls = [RpcCall(deadline, request_id, answered.put_nowait) for _ in batch_queues]
        for call, batch_queue, method in zip(calls, batch_queues, methods, strict=True):
            call.meter = self._catalog.meter(served.name, "MultiInference", "GRPC")
            call.bytes = len(content)
            call.writer = functools.partial(_result, batch_queue, method, len(inputs["inputs"]))
            batch_queue.submit_tensors(call, inputs, _USUAL)
        for _ in calls:
            if isinstance(outcome := (await answered.get()).outcome, StatusError):
                raise outcome
        return pb.MultiInferenceResponse(results=[call.outcome for call in calls])

    def _fail(self, call: RpcCall, name: str, api: str, error: Exception) -> None:
        call.meter = self._catalog.meter(name, api, "GRPC")
        call.fail(as_status(error).with_traceback(None))


def _name_answerer(spec: pb.ModelSpec, batch_queue: BatchQueue) -> None:
    spec.name, spec.signature_name = batch_queue.model, batch_queue.endpoint.signature.name
    spec.version.value = batch_queue.version


def _predicted(batch_queue: BatchQueue, as_content: bool, outputs: Tensors) -> bytes:
    response = pb.PredictResponse()
    _name_answerer(response.model_spec, batch_queue)
    for alias, array in outputs.items():
        fill_proto(response.outputs[alias], array, as_content=as_content)
    return response.SerializeToString()


def _result(
    batch_queue: BatchQueue, method: requests.Method, rows: int, outputs: Tensors
) -> pb.InferenceResult:
    result = pb.InferenceResult()
    _name_answerer(result.model_spec, batch_queue)
    if method == "regress":
        for value in requests.regressions(outputs, rows).tolist():
            result.regression_result.regressions.add(value=value)
        return result
    labels, scores = requests.classifications(outputs, rows)
    for row_labels, row_scores in zip(labels.tolist(), scores.tolist(), strict=True):
        classes = result.classification_result.classifications.add().classes
        for label, score in zip(row_labels, row_scores, strict=True):
            classes.add(label=as_text(label), score=score)
    return result


def _responded(
    batch_queue: BatchQueue, method: requests.Method, rows: int, outputs: Tensors
) -> bytes:
    result = _result(batch_queue, method, rows, outputs)
    response: Message = (
        pb.ClassificationResponse(result=result.classification_result, model_spec=result.model_spec)
        if method == "classify"
        else pb.RegressionResponse(result=result.regression_result, model_spec=result.model_spec)
    )
    return response.SerializeToString()
