"""`ModelInfer`, from a request's bytes to the queue that will run it."""

import functools
import math
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

from nightgate_core.data.tensors import MAX_RANK
from nightgate_core.errors import invalid
from nightgate_proto import open_inference_pb2 as pb
from nightgate_serving.grpc.routes import parse
from nightgate_serving.inference.call import Call
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.decoding import Run
from nightgate_serving.protocols.open_inference.codecs import (
    UNSUPPORTED_PARAMETERS,
    Form,
    Plans,
    check_counts,
    chosen_version,
    unsupported,
)
from nightgate_serving.protocols.open_inference.datatypes import FIELDS
from nightgate_serving.protocols.open_inference.readers import Data
from nightgate_serving.protocols.open_inference.values import Encoding, Heading
from nightgate_serving.protocols.open_inference.writers import GrpcWriter

_Input = pb.ModelInferRequest.InferInputTensor
_Output = pb.ModelInferRequest.InferRequestedOutputTensor
# A usual heading or output takes a tenth of this. Longer ones are not worth remembering as bytes.
_MAX_KEY_BYTES_EACH = 500


class GrpcInference:
    """Handles `ModelInfer`. The answer has raw contents unless the request had typed ones."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._decoders = catalog, catalog.shared.decoders
        self._plans: weakref.WeakKeyDictionary[Served, Plans] = weakref.WeakKeyDictionary()

    def infer(self, call: Call, content: bytes) -> None:
        request = parse(pb.ModelInferEnvelope, content)
        call.name_model(name := request.model_name)
        version = request.model_version
        served = self._catalog.find(*chosen_version(name, version) if version else (name,))
        served.check_room(call)
        if (plans := self._plans.get(served)) is None:
            limit = self._catalog.shared.settings.max_tensor_bytes
            plans = self._plans[served] = Plans(GrpcWriter, limit)
        inputs, outputs, contents = request.inputs, request.outputs, request.raw_input_contents
        check_counts(len(inputs), len(outputs))
        options = _options(request.parameters)
        if not contents and inputs:
            decode = functools.partial(_submit_typed, call, served, plans, request, options)
            self._decoders.start(call, decode)
            return
        if len(contents) != len(inputs):
            counts = f"{len(inputs)} inputs and {len(contents)} raw_input_contents"
            raise invalid(f"The request has {counts}. Each input needs one.")
        key: Hashable = options, tuple(inputs[:]), tuple(outputs[:])
        if (plan := plans.get(key)) is None:
            tensors = [parse(_Input, tensor) for tensor in inputs]
            if both := [tensor.name for tensor in tensors if tensor.contents.ListFields()]:
                raise invalid(f"Input {both[0]!r} has contents, beside raw_input_contents.")
            form = _form(request, options, tensors, "raw")
            if any(len(part) > _MAX_KEY_BYTES_EACH for part in (*inputs, *outputs)):
                key = form
            plan = plans.add(key, served, form)
        plan.submit(call, contents[:], request.id)


async def _submit_typed(
    call: Call,
    served: Served,
    plans: Plans,
    request: pb.ModelInferEnvelope,
    options: tuple[str, bool],
    run: Run,
) -> None:
    tensors = await run(lambda: [parse(_Input, tensor) for tensor in request.inputs])
    form = _form(request, options, tensors, "typed")
    plan = plans.get(form) or plans.add(form, served, form)
    plan.submit(call, await run(_typed_data, form, tensors), request.id)


def _typed_data(form: Form, tensors: list[_Input]) -> Data:
    data = []
    for (name, datatype, shape, _, _), tensor in zip(form.headings, tensors, strict=True):
        if not (field := FIELDS[datatype]):
            raise invalid(f"Input {name!r} is {datatype}, which needs raw_input_contents.")
        # One value too many is enough to show the fault, and all of them might not fit in memory.
        data.append(getattr(tensor.contents, field)[: math.prod(shape) + 1])
    return data


def _options(parameters: Mapping[str, pb.InferParameter]) -> tuple[str, bool]:
    """The signature, and whether one of MLServer's codecs wrote the request."""
    if not parameters:
        return "", False
    return _text(parameters, "signature_name"), bool(_text(parameters, "content_type"))


def _form(
    request: pb.ModelInferEnvelope,
    options: tuple[str, bool],
    tensors: list[_Input],
    encoding: Encoding,
) -> Form:
    headings = [
        Heading(
            tensor.name,
            tensor.datatype,
            tuple(tensor.shape[: MAX_RANK + 1]),
            _content_type(own) if (own := tensor.parameters) else None,
            encoding,
        )
        for tensor in tensors
    ]
    outputs = [parse(_Output, output) for output in request.outputs]
    for output in outputs:
        _check_supported(output.parameters)
    is_raw = encoding == "raw"
    return Form(*options, tuple(headings), tuple([(o.name, is_raw) for o in outputs]), is_raw)


def _content_type(parameters: Mapping[str, pb.InferParameter]) -> str:
    _check_supported(parameters)
    return _text(parameters, "content_type")


def _check_supported(parameters: Mapping[str, Any]) -> None:
    for name in UNSUPPORTED_PARAMETERS:
        if name in parameters:
            raise unsupported(name)


def _text(parameters: Mapping[str, pb.InferParameter], name: str) -> str:
    return parameters[name].string_param if name in parameters else ""
