"""Reads a large body of plain numbers straight into arrays, with no Python object for each number.

It accepts only what the general reader accepts, and leaves everything else, errors too, to it.
"""

import sys
import threading
from itertools import chain
from typing import Any

import numpy as np

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.tensors import MAX_RANK, NUMPY_TYPES, Array, Tensors
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_core.runtime.model import Signature
from nightgate_serving.ipc.messages import RequestShape

IS_AVAILABLE = sys.version_info < (3, 14)  # pysimdjson has no wheels for later versions.
if IS_AVAILABLE:
    import simdjson

MIN_BYTES = 2048  # Below this, merged decoding is quicker.
_MAX_REUSED_BYTES = 4 << 20  # A parser keeps the memory that its largest body needed.
_SHAPES = {False: RequestShape(uses_names=False), True: RequestShape()}
_own = threading.local()


def suits(endpoint: Endpoint) -> bool:
    """Whether it takes only floats, and has no better reader."""
    specs = endpoint.signature.inputs.values()
    kinds = {NUMPY_TYPES.get(spec.dtype, np.dtype(object)).kind for spec in specs}
    is_special = isinstance(endpoint, TableEndpoint) or endpoint.signature.has_parts
    return IS_AVAILABLE and kinds == {"f"} and not is_special


def read(body: bytes, signature: Signature) -> tuple[Tensors, RequestShape, bool] | None:
    """The inputs, how they were spelled, and whether they came as rows."""
    try:
        request = _parse(body)
        keys = sorted(request.keys())
        name = request["signature_name"] if keys[1:] == ["signature_name"] else ""
        if len(keys) != 1 + ("signature_name" in keys[1:]) or keys[0] not in (
            "inputs",
            "instances",
        ):
            return None
        if name != signature.name and (name, signature.name) != ("", DEFAULT_SIGNATURE):
            return None
        content, by_row = request[keys[0]], keys[0] == "instances"
        is_named = isinstance(content, simdjson.Object) and not by_row
        if is_named and sorted(content.keys()) != list(signature.inputs):
            return None
        parts = [content[alias] for alias in signature.inputs] if is_named else [content]
        inputs, lists = {}, 0
        for (alias, spec), part in zip(signature.inputs.items(), parts, strict=True):
            array, count = _array(part)
            inputs[alias], lists = array.astype(NUMPY_TYPES[spec.dtype]), lists + count
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError):
        return None
    # `as_buffer` flattens any nesting, so a list in place of a number shows only in this count.
    if np.count_nonzero(np.frombuffer(body, np.uint8) == ord("[")) != lists:
        return None
    return inputs, _SHAPES[is_named], by_row


def read_flat(text: bytes) -> bytes | None:
    """The float64 bytes of a JSON list that holds only numbers."""
    if not IS_AVAILABLE or text.find(b"[", 1) >= 0:
        return None
    try:
        return bytes(_parse(text).as_buffer(of_type="d"))
    except (ValueError, TypeError, AttributeError, RuntimeError):
        return None


def _parse(text: bytes) -> Any:
    parser: Any = getattr(_own, "parser", None) or simdjson.Parser()
    _own.parser = parser if len(text) <= _MAX_REUSED_BYTES else None
    return parser.parse(text)


def _array(outermost: Any) -> tuple[Array, int]:
    """The numbers, and how many lists hold them. Raises unless those at one depth are alike."""
    numbers = np.frombuffer(outermost.as_buffer(of_type="d"))
    level, shape, lists = [outermost], [len(outermost)], 1
    while isinstance(level[0][0], simdjson.Array):
        level = list(chain.from_iterable(level))
        (size,) = set(map(len, level))
        shape.append(size)
        lists += len(level)
        if len(shape) > MAX_RANK:
            raise ValueError
    return numbers.reshape(shape), lists
