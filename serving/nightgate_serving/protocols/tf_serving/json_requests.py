"""Reads any valid JSON request, and explains an invalid one."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from nightgate_core.data.tensors import Array, Tensors, numpy_type
from nightgate_core.errors import invalid
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_proto import inference_pb2, tensor_pb2
from nightgate_serving.config.settings import Settings
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.protocols.json_bodies import BYTES_A_PARSED_VALUE
from nightgate_serving.protocols.tf_serving.json_values import (
    flatten,
    is_base64,
    kind_of,
    to_array,
    to_bytes,
)
from nightgate_serving.statuses import too_large

_UNNAMED = RequestShape(uses_names=False)


def signature_name(request: dict[str, Any]) -> str:
    name = request.get("signature_name", "")
    if not isinstance(name, str):
        raise invalid(f"signature_name must be a string, and is {kind_of(name)}.")
    return name


def predict_inputs(
    request: dict[str, Any], endpoint: Endpoint, max_bytes: int = Settings.max_tensor_bytes
) -> tuple[Tensors, RequestShape]:
    if ("instances" in request) == ("inputs" in request):
        raise invalid('The body needs one of "instances" (rows) and "inputs" (columns).')
    if "instances" in request and endpoint.signature.has_parts:
        raise invalid('The model has a sparse or ragged tensor. Send "inputs", not "instances".')
    if "instances" in request:
        columns, request_shape = _columns_of_rows(request["instances"], endpoint)
    else:
        columns, request_shape = _columns(request["inputs"], endpoint)
    lengths = [len(value) for value in columns.values() if isinstance(value, list)]
    check_filled_size(max(lengths, default=0), endpoint, max_bytes)
    inputs = {alias: input_array(value, alias, endpoint) for alias, value in columns.items()}
    return inputs, request_shape


def check_filled_size(rows: int, endpoint: Endpoint, max_bytes: int) -> None:
    """To a table export, one null stands for a whole vector, so a small body can mean a lot."""
    if isinstance(endpoint, TableEndpoint):
        packing = endpoint.packing
        size = rows * sum(map(packing.width, packing.groups)) * BYTES_A_PARSED_VALUE
        if size > max_bytes:
            raise too_large("The parsed body", size, max_bytes, "--max-tensor-bytes")


def row_ids(request: dict[str, Any], column: str, rows: int | None) -> list[Any]:
    """Of a request that `predict_inputs` accepted. Ids that do not fit the rows are no fault."""
    if "instances" in request:
        return [row.get(column) if isinstance(row, dict) else None for row in request["instances"]]
    ids = request["inputs"].get(column) if isinstance(request["inputs"], dict) else None
    return ids if isinstance(ids, list) and len(ids) == rows else []


def _is_named(value: object) -> bool:
    return isinstance(value, dict) and not is_base64(value)


def _lone_input(endpoint: Endpoint, value: object, holder: str) -> str:
    inputs = endpoint.signature.inputs
    if len(inputs) != 1:
        names = ", ".join(inputs) or "none"
        raise invalid(
            f"{holder} must be an object, and is {kind_of(value)}. The inputs are: {names}."
        )
    return next(iter(inputs))


def _columns(value: Any, endpoint: Endpoint) -> tuple[dict[str, Any], RequestShape]:
    if not _is_named(value):
        return {_lone_input(endpoint, value, '"inputs"'): value}, _UNNAMED
    value = endpoint.read_fields(value)
    extras = endpoint.check_names(value, extras_allowed=True)
    return {a: value[a] for a in endpoint.signature.inputs if a in value}, RequestShape(
        True, extras
    )


def _columns_of_rows(rows: Any, endpoint: Endpoint) -> tuple[dict[str, Any], RequestShape]:
    if not isinstance(rows, list) or not rows:
        raise invalid('"instances" must be a list of at least one row.')
    if not _is_named(rows[0]):
        return {_lone_input(endpoint, rows[0], "Each instance"): rows}, _UNNAMED
    rows = [endpoint.read_fields(row) if isinstance(row, dict) else row for row in rows]
    extras = endpoint.check_names(rows[0], extras_allowed=False)
    names = rows[0].keys()
    aliases = [alias for alias in endpoint.signature.inputs if alias in names]
    for number, row in enumerate(rows):
        if not isinstance(row, dict):
            raise invalid(f"Instance {number} is {kind_of(row)}, and the first is an object.")
        if row.keys() != names:
            extras &= endpoint.check_names(row, extras_allowed=False)
            if any((alias in row) != (alias in names) for alias in endpoint.signature.defaults):
                raise invalid(f"Instance {number} has other inputs than the first.")
    return {alias: list(map(itemgetter(alias), rows)) for alias in aliases}, RequestShape(
        True, extras
    )


def input_array(value: object, alias: str, endpoint: Endpoint) -> Array:
    dtype = numpy_type(endpoint.signature.inputs[alias].dtype)
    leaves, types, shape = flatten(endpoint.read_rows(alias, value), alias)
    if (read := endpoint.read_values(alias, leaves)) is not leaves:
        leaves, types = list(read), set(map(type, read))
    return to_array(leaves, types, dtype, alias).reshape(shape)


def example_batch(request: dict[str, Any], adapter: ModelAdapter) -> inference_pb2.Input:
    examples = request.get("examples")
    if not isinstance(examples, list) or not examples:
        raise invalid('The body needs "examples": a list of at least one object.')
    batch = inference_pb2.Input()
    holder = batch.example_list_with_context
    messages = [holder.context, *(holder.examples.add() for _ in examples)]
    for message, features in zip(messages, [request.get("context", {}), *examples], strict=True):
        if not isinstance(features, dict):
            raise invalid(
                f"Each example, and the context, must be an object, not {kind_of(features)}."
            )
        for name, value in features.items():
            values = adapter.read_feature(name, value if isinstance(value, list) else [value])
            if values is not None:
                _fill_feature(message.features.feature[to_bytes(name, name).decode()], values, name)
    return batch


def _fill_feature(feature: tensor_pb2.Feature, values: Sequence[Any], name: str) -> None:
    types = set(map(type, values))
    if types == {float}:
        feature.float_list.value.extend(values)
    elif types and types <= {int, bool}:
        numbers = to_array(list(map(int, values)), {int}, numpy_type(tensor_pb2.DT_INT64), name)
        feature.int64_list.value.extend(numbers.tolist())
    elif types and types <= {str, dict}:
        feature.bytes_list.value.extend(to_bytes(value, name) for value in values)
    elif types:
        raise invalid(f"Feature {name!r} must be one value, or a flat list of values of one kind.")
