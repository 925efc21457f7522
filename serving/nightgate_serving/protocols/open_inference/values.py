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
    name, dtype = heading.name, numpy_type(endpoint.signature.inputs[alias].dtype)
    values = sent_values(heading, data, count)
    if isinstance(values, np.ndarray):
        if not (isinstance(endpoint, TableEndpoint) and dtype.hasobject):
            return _cast(values, dtype, heading, takes_flags=isinstance(endpoint, TableEndpoint))
        # A category may be sent as a number. Going by its text keeps an FP32 0.1 at 0.1.
        values = (values.astype(str).astype(float) if values.dtype == "f4" else values).tolist()
    elif heading.content_type != "pd_json" and (heading.encoding != "json" or _is_base64(heading)):
        if not dtype.hasobject:
            raise _wrong_type(heading, dtype)
        return strings(values)
    types = set(map(type, values := list(endpoint.read_values(alias, values))))
    if type(None) in types and is_float(dtype):
        values = [math.nan if value is None else value for value in values]
        types.remove(type(None))
    return to_array(values, types, dtype, name)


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
        return list(map(json.loads, texts))
    except (ValueError, RecursionError) as error:
        kind = heading.content_type
        raise invalid(f"Input {heading.name!r} holds a value that is not {kind}.") from error


def _cast(array: Array, dtype: np.dtype[Any], heading: Heading, *, takes_flags: bool) -> Array:
    """Any number may become a float, and a whole number any integer type that it fits."""
    if array.dtype == dtype:
        return array
    if is_float(dtype) and (array.dtype.kind != "b" or takes_flags):
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(dtype)
    if not (array.dtype.kind in "iu" and dtype.kind in "iu"):
        raise _wrong_type(heading, dtype)
    limits = np.iinfo(dtype)
    if array.size and not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
        raise invalid(f"Input {heading.name!r} holds a number out of the range of {dtype}.")
    return array.astype(dtype)


def _wrong_type(heading: Heading, dtype: np.dtype[Any]) -> Exception:
    wanted = datatype_of(heading.name, dtype)
    return invalid(f"Input {heading.name!r} is {heading.datatype}, and the model takes {wanted}.")
