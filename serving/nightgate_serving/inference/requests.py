"""Turns TensorFlow Serving's request messages into named arrays, checking them on the way.

They are here, and not with the protocol, because a version's warm-up file holds them too.
"""

from collections.abc import Sequence
from typing import Literal

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.tensors import (
    Tensors,
    declared_bytes,
    from_proto,
    strings,
    type_name,
)
from nightgate_core.errors import Code, StatusError, invalid
from nightgate_core.runtime.model import Model, Signature
from nightgate_proto import inference_pb2 as pb
from nightgate_proto.tensor_pb2 import DT_FLOAT, DT_STRING
from nightgate_serving.statuses import too_large

Method = Literal["classify", "regress"]
METHOD_PREFIX = "tensorflow/serving/"
_BYTES_AN_EXAMPLE = 256  # What even an empty one takes, with its answer.
_OUTPUTS = {
    "classify": {"classes": DT_STRING, "scores": DT_FLOAT},
    "regress": {"outputs": DT_FLOAT},
}


def predict_inputs(request: pb.PredictRequest, signature: Signature, max_bytes: int) -> Tensors:
    inputs, size, given = {}, 0, request.inputs
    for alias, spec in signature.inputs.items():
        if alias not in given:
            continue
        proto = given[alias]
        if proto.dtype != spec.dtype:
            raise invalid(
                f"Input {alias!r} is {type_name(proto.dtype)}, and must be {type_name(spec.dtype)}."
            )
        if (size := size + declared_bytes(proto)) > max_bytes:
            raise too_large("The size of the tensors", size, max_bytes, "--max-tensor-bytes")
        try:
            inputs[alias] = from_proto(proto)
        except StatusError as error:
            raise StatusError(error.code, f"Input {alias!r}: {error}.") from error
    return inputs


def example_inputs(batch: pb.Input, max_bytes: int) -> Tensors:
    with_context = batch.example_list_with_context
    examples = batch.example_list.examples or with_context.examples
    if not examples:
        raise invalid("The request has no examples.")
    # Joining two messages merges them, and the later one's features win.
    context = with_context.context.SerializeToString()
    if (size := (len(context) + _BYTES_AN_EXAMPLE) * len(examples)) > max_bytes:
        raise too_large("The cost of the examples", size, max_bytes, "--max-tensor-bytes")
    return {"inputs": strings([context + example.SerializeToString() for example in examples])}


def example_signature(
    model: Model, name: str, method: Method, *, check_method_name: bool = False
) -> Signature:
    signature = model.signatures.get(name)
    if signature is None or not _fits(signature, method):
        fitting = [other.name for other in model.signatures.values() if _fits(other, method)]
        raise invalid(
            f"The model has no signature {name!r} that can {method}. "
            + (f"These can: {', '.join(fitting)}." if fitting else "None of its signatures can.")
        )
    if check_method_name and signature.definition.method_name != METHOD_PREFIX + method:
        raise invalid(f"Signature {name!r} is marked as {signature.definition.method_name!r}.")
    return signature


def _fits(signature: Signature, method: Method) -> bool:
    inputs = {alias: spec.dtype for alias, spec in signature.inputs.items()}
    usual = [alias for alias in signature.outputs if alias in _OUTPUTS[method]]
    return (
        inputs == {"inputs": DT_STRING}
        and 0 < len(signature.outputs) <= len(_OUTPUTS[method])
        and len(usual) > 0
        and all(signature.outputs[alias].dtype == _OUTPUTS[method][alias] for alias in usual)
    )


def task_methods(tasks: Sequence[pb.InferenceTask]) -> list[Method]:
    if not tasks:
        raise invalid("The request has no tasks.")
    if len({task.model_spec.name for task in tasks}) > 1:
        raise invalid("All tasks must name the same model.")
    if len({task.model_spec.signature_name or DEFAULT_SIGNATURE for task in tasks}) < len(tasks):
        raise invalid("Each task must name a different signature.")
    methods: dict[str, Method] = {
        f"{METHOD_PREFIX}classify": "classify",
        f"{METHOD_PREFIX}regress": "regress",
    }
    if any(task.method_name not in methods for task in tasks):
        raise StatusError(Code.UNIMPLEMENTED, f"method_name must be {' or '.join(methods)}.")
    return [methods[task.method_name] for task in tasks]
