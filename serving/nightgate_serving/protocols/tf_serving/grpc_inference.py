"""Inference as protocol buffers, from a request's bytes to the queue that will run it."""

import functools
import time
from typing import Any

from nightgate_core.errors import StatusError
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_core.runtime.feed import Feed
from nightgate_proto import inference_pb2 as pb
from nightgate_serving.grpc.routes import parse
from nightgate_serving.inference import requests
from nightgate_serving.inference.call import Call, Decoded
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.decoding import EXAMPLE_EFFORT, Run
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.protocols.tf_serving import grpc_messages
from nightgate_serving.protocols.tf_serving.messages import example_queue

_USUAL = RequestShape()
_MAX_EXPANSION = 12  # An empty string is 2 bytes on the wire, and 24 in a tensor.


def chosen_version(spec: pb.ModelSpec) -> tuple[str, int | None, str | None]:
    """The model, version and label that a request names."""
    return spec.name, spec.version.value if spec.HasField("version") else None, spec.version_label


@functools.cache
def _shape_with(id_column: str) -> RequestShape:
    return RequestShape(True, frozenset([id_column]))


class GrpcInference:
    """Each public method handles one gRPC method."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._settings = catalog, catalog.shared.settings
        self._decode = catalog.shared.decoders.start

    def predict(self, call: Call, content: bytes) -> None:
        self._decode(call, functools.partial(self._predict, call, content))

    def classify(self, call: Call, content: bytes) -> None:
        decode = functools.partial(self._examples, "classify", call, content)
        self._decode(call, decode, EXAMPLE_EFFORT)

    def regress(self, call: Call, content: bytes) -> None:
        decode = functools.partial(self._examples, "regress", call, content)
        self._decode(call, decode, EXAMPLE_EFFORT)

    def multi_inference(self, call: Call, content: bytes) -> None:
        self._decode(call, functools.partial(self._tasks, call, content), EXAMPLE_EFFORT)

    def _find(self, call: Call, spec: pb.ModelSpec) -> Served:
        name, version, label = chosen_version(spec)
        call.name_model(name)
        served = self._catalog.find(name, version, label)
        served.check_room(call)
        return served

    async def _predict(self, call: Call, content: bytes, run: Run) -> None:
        request = parse(pb.PredictRequest, content)
        spec = request.model_spec
        queue = self._find(call, spec).batch_queue(spec.signature_name)
        answers = queue.source.answers
        sent = request.inputs.get(answers.id_column) if answers else None
        known = _shape_with(answers.id_column) if answers and sent is not None else _USUAL
        feed, shape = await run(self._feed, request, len(content), queue.endpoint, known)
        ids = () if sent is None else grpc_messages.row_ids(sent, feed.rows)
        wanted = grpc_messages.wanted_outputs(request, queue.endpoint.signature)
        as_content = self._settings.outputs_as_content
        encode = functools.partial(grpc_messages.predict_response, queue.source, as_content)
        queue.submit(call, Decoded(feed, encode, shape, wanted, ids))

    def _feed(
        self, request: pb.PredictRequest, size: int, endpoint: Endpoint, shape: RequestShape
    ) -> tuple[Feed, RequestShape]:
        """`shape` has the extra field, if any, that the request is known to hold."""
        extras, limit = len(shape.extra_fields), self._settings.max_tensor_bytes
        if (
            isinstance(endpoint, TableEndpoint)
            and size * _MAX_EXPANSION <= limit
            and (feed := grpc_messages.packed_feed(request, endpoint.packing, extras)) is not None
        ):
            return feed, shape
        inputs = requests.predict_inputs(request, endpoint.signature, limit)
        if not len(inputs) == len(request.inputs) == len(endpoint.signature.inputs):
            shape = RequestShape(True, endpoint.check_names(request.inputs, extras_allowed=False))
        return endpoint.encode(inputs), shape

    async def _examples(
        self, method: requests.Method, call: Call, content: bytes, run: Run
    ) -> None:
        kind = pb.ClassificationRequest if method == "classify" else pb.RegressionRequest
        request: Any = parse(kind, content)
        spec = request.model_spec
        queue = example_queue(self._find(call, spec), spec.signature_name, method, self._settings)
        inputs = await run(requests.example_inputs, request.input, self._settings.max_tensor_bytes)
        rows = len(inputs["inputs"])
        encode = functools.partial(grpc_messages.examples_response, queue.source, method, rows)
        queue.submit(call, Decoded(queue.endpoint.encode(inputs), encode, _USUAL))

    async def _tasks(self, call: Call, content: bytes, run: Run) -> None:
        request = parse(pb.MultiInferenceRequest, content)
        methods = requests.task_methods(request.tasks)
        served = self._find(call, request.tasks[0].model_spec)
        queues = [
            example_queue(served, task.model_spec.signature_name, method, self._settings)
            for task, method in zip(request.tasks, methods, strict=True)
        ]
        inputs = await run(requests.example_inputs, request.input, self._settings.max_tensor_bytes)
        rows, tasks = len(inputs["inputs"]), _Tasks(call, len(queues))
        for part, queue, method in zip(tasks.parts, queues, methods, strict=True):
            write = grpc_messages.multi_inference_part
            encode = functools.partial(write, queue.source, method, rows)
            queue.submit(part, Decoded(queue.endpoint.encode(inputs), encode, _USUAL))


class _Tasks:
    """The caller of a MultiInference's tasks. It answers the whole call when all have ended."""

    def __init__(self, whole: Call, count: int) -> None:
        self.states_deadline, self.header = whole.caller.states_deadline, whole.caller.header
        self.parts = [whole.part(self) for _ in range(count)]
        self._whole = whole

    def respond(self, call: Call) -> None:
        whole = self._whole
        if isinstance(call.outcome, StatusError):
            whole.fail(call.outcome)
        elif whole.outcome is None and all(isinstance(part.outcome, bytes) for part in self.parts):
            whole.meter.successes[0] += 1  # The hook counts successes by batch, and this has none.
            whole.meter.latency.add((time.monotonic() - whole.started) * 1e6)
            whole.answer(b"".join(part.outcome for part in self.parts))
