"""Converts the data of one input to the type that the model takes, or says why it cannot."""

import binascii
import json
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from nightgate_core.data.tensors import Array, is_float, numpy_type, strings
from nightgate_core.errors import invalid
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_serving.protocols.open_inference.datatypes import (
    BYTES,
    DTYPES,
    datatype_of,
    split_strings,
)
from nightgate_serving.protocols.tf_serving.json_values import flatten, to_array, to_bytes

# How an input's data is held: a list from JSON, a list from gRPC's typed contents, or raw bytes.
Encoding = Literal["json", "typed", "raw"]
# MLServer's content types that wrap each value: as JSON text, and in base64.
WRAPPED = ("pd_json", "base64")


class Heading(NamedTuple):
    """Everything that a request says about one input, except for its data."""

    name: str
    datatype: str
    shape: tuple[int, ...]
    content_type: str | None
    encoding: Encoding


def read_values(endpoint: Endpoint, alias: str, heading: Heading, data: Any, count: int) -> Array:
    """A flat array of `count` values for the model's input `alias`."""
    dtype = numpy_type(endpoint.signature.inputs[alias].dtype)
    values, is_table = sent_values(heading, data, count), isinstance(endpoint, TableEndpoint)
    if isinstance(values, np.ndarray):
        if not (isinstance(endpoint, TableEndpoint) and dtype.hasobject):
            return _cast(values, dtype, heading)
        # A category may be sent as a number. Going by its text keeps an FP32 0.1 at 0.1.
        is_float32 = values.dtype == "f4"
        values = (values.astype(str).astype(float) if is_float32 else values).tolist()
        if is_float32:
            endpoint.values.check_float32(alias, values)
    elif _holds_bytes(heading):
        if not dtype.hasobject:
            raise _wrong_type(heading, dtype)
        return strings(values)
    elif not (is_table or dtype.hasobject or heading.datatype == BYTES):
        sent = DTYPES[heading.datatype]
        if sent.kind == "b" or (is_float(sent) and not is_float(dtype)):
            exact = np.dtype(np.float64) if is_float(sent) else sent
            return _cast(_from_json(values, exact, heading.name), dtype, heading)
    return _from_json(list(endpoint.read_values(alias, values)), dtype, heading.name)


def _from_json(values: list[Any], dtype: np.dtype[Any], name: str) -> Array:
    if type(None) in (types := set(map(type, values))) and is_float(dtype):
        values = [math.nan if value is None else value for value in values]
        types.remove(type(None))
    return to_array(values, types, dtype, name)


def _holds_bytes(heading: Heading) -> bool:
    """Whether a list from `sent_values` has bytes, and not the values of JSON."""
    return _is_base64(heading) or (heading.encoding != "json" and heading.content_type != "pd_json")


def sent_values(heading: Heading, data: Any, count: int) -> Array | list[Any]:
    """The values in the caller's own type: an array of numbers, or else a list."""
    name, dtype = heading.name, DTYPES[heading.datatype]
    if heading.encoding == "raw" and heading.datatype != BYTES:
        if len(data) != count * dtype.itemsize:
            size = count * dtype.itemsize
            raise invalid(f"Input {name!r} has {len(data)} bytes, and its shape needs {size}.")
        return (
            np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
        )
    if heading.encoding == "raw":
        try:
            data = split_strings([data], [count])
        except ValueError as error:
            raise invalid(
                f"Input {name!r} does not hold the {count} strings that its shape needs. "
                "Each is a 4-byte length, and then that many bytes."
            ) from error
    elif heading.encoding == "json":
        data = flatten(data, name)[0]
    if len(data) != count:
        how_many = f"{len(data)} values" if len(data) < count else "too many values"
        raise invalid(f"Input {name!r} has {how_many}, and its shape needs {count}.")
    if heading.content_type in WRAPPED and heading.datatype == BYTES:
        return _unwrapped(heading, data)
    if heading.encoding == "typed" and heading.datatype != BYTES:
        return to_array(data, set(), dtype, name)
    return data  # type: ignore[no-any-return]


def _is_base64(heading: Heading) -> bool:
    return heading.content_type == "base64" and heading.datatype == BYTES


def _unwrapped(heading: Heading, cells: Sequence[Any]) -> list[Any]:
    texts = [cell if type(cell) is bytes else to_bytes(cell, heading.name) for cell in cells]
    try:
        if _is_base64(heading):
            return [binascii.a2b_base64(text, strict_mode=True) for text in texts]
        return [_one_json_value(text.decode(), heading.name) for text in texts]
    except ValueError as error:
        kind = heading.content_type
        raise invalid(f"Input {heading.name!r} holds a value that is not {kind}.") from error


def _one_json_value(text: str, name: str) -> Any:
    """The limits count a cell as one value, so a cell that holds many is never parsed."""
    if text.lstrip().startswith(("[", "{")):
        raise invalid(f"Input {name!r} holds a list or an object in place of one value.")
    return json.loads(text)


def _cast(array: Array, dtype: np.dtype[Any], heading: Heading) -> Array:
    """Any number or flag may become a float, and a whole one any integer type that it fits."""
    if array.dtype == dtype or is_float(dtype):
        return array.astype(dtype, copy=False)
    if dtype.kind not in "iu":
        raise _wrong_type(heading, dtype)
    if is_float(array.dtype) and not (np.isfinite(array) & (array == np.rint(array))).all():
        raise invalid(f"Input {heading.name!r} takes whole numbers, with none missing.")
    limits = np.iinfo(dtype)
    if array.size and not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
        raise invalid(f"Input {heading.name!r} holds a number out of the range of {dtype}.")
    return array.astype(dtype)


def _wrong_type(heading: Heading, dtype: np.dtype[Any]) -> Exception:
    wanted = datatype_of(heading.name, dtype)
    return invalid(f"Input {heading.name!r} is {heading.datatype}, and the model takes {wanted}.")
