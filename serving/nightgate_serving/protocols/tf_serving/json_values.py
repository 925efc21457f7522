"""JSON values to arrays. Nothing is coerced: the type comes from the signature."""

import binascii
import json
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from nightgate_core.data.tensors import MAX_RANK, Array, is_float, strings
from nightgate_core.errors import Code, StatusError, invalid

_KINDS = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number with a fraction or exponent",
    str: "a string",
    list: "a list",
    dict: "an object",
}
_TOO_DEEP = f"The JSON is nested too deeply. A tensor has at most {MAX_RANK} dimensions."


def parse_json(body: bytes) -> Any:
    body = body.removeprefix(b"\xef\xbb\xbf")  # Windows editors start a file with this mark.
    try:
        try:
            return msgspec.json.decode(body)
        except msgspec.DecodeError:  # Only the standard library reads NaN and Infinity.
            return json.loads(body.decode())
    except RecursionError as error:
        raise invalid(_TOO_DEEP) from error
    except ValueError as error:
        raise invalid(f"The body is not valid JSON: {error}.") from error


def parse_object(body: bytes) -> dict[str, Any]:
    if not isinstance(parsed := parse_json(body), dict):
        raise invalid(f"The body must be a JSON object, and is {kind_of(parsed)}.")
    return parsed


def kind_of(value: object) -> str:
    return _KINDS[type(value)]


def is_base64(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def flatten(value: object, name: str) -> tuple[list[Any], set[type], list[int]]:
    """The leaves of nested lists, their types, and the shape."""
    level: list[Any] = [value]
    shape: list[int] = []
    while list in (types := set(map(type, level))):
        if len(types) > 1 or len(sizes := set(map(len, level))) > 1:
            raise invalid(f"Input {name!r} is ragged: lists at one depth must be equally long.")
        if len(shape) == MAX_RANK:
            raise invalid(_TOO_DEEP)
        shape.append(sizes.pop())
        level = list(chain.from_iterable(level)) if len(level) > 1 else level[0]
    return level, types, shape


def to_array(leaves: list[Any], types: set[type], dtype: np.dtype[Any], name: str) -> Array:
    """A flat array of `leaves`, whose Python types are `types`."""
    if dtype.hasobject:
        return to_strings(leaves, types, name)
    if dtype.kind == "c":
        raise StatusError(Code.UNIMPLEMENTED, f"Input {name!r} is complex. Send it over gRPC.")
    allowed: set[type]
    wanted, allowed = "whole numbers", {int}
    if dtype.kind == "b":
        wanted, allowed = "true or false", {bool}
    elif is_float(dtype):
        wanted, allowed = "numbers", {int, float}
    if wrong := types - allowed:
        raise invalid(f"Input {name!r} takes {wanted}, and holds {min(_KINDS[t] for t in wrong)}.")
    try:
        array = np.fromiter(leaves, np.float64 if is_float(dtype) else dtype, len(leaves))
    except OverflowError as error:
        raise invalid(f"Input {name!r} holds a number out of the range of {dtype}.") from error
    return array.astype(dtype, copy=False)


def to_strings(leaves: list[Any], types: set[type], name: str) -> Array:
    if types <= {str} and all(map(str.isascii, leaves)):
        return strings(leaves)
    return strings([to_bytes(leaf, name) for leaf in leaves])


def to_bytes(value: Any, name: str) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        if is_base64(value):
            text = "".join(value["b64"].split()).rstrip("=")
            return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    except ValueError as error:
        kind = "Unicode" if isinstance(value, str) else "base64"
        raise invalid(f"Input {name!r} holds invalid {kind}.") from error
    raise invalid(f'Input {name!r} takes strings or {{"b64": ...}}, and holds {kind_of(value)}.')
