"""Decoders made for one signature, which parse and check ordinary rows in a single pass.

They accept only what the general reader accepts, and leave everything else, errors too, to it.
"""

import math
from collections.abc import Callable, Iterable
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from nightgate_core.packing import Packing
from nightgate_core.runtime import DEFAULT_SIGNATURE, TensorSpec
from nightgate_core.tensors import NUMPY_TYPES, Array, Tensors, strings
from nightgate_serving.inference.endpoint import Endpoint
from nightgate_serving.messages import Habit

Gather = Callable[[list[Any]], Tensors]


class Unsupported(Exception):
    """The rows of this signature have no fixed form."""


class RowFormat:
    """`decode(body).instances` is a list of rows, and `gather` makes a feed of any such rows."""

    def __init__(self, endpoint: Endpoint, habit: Habit, first_feed: Tensors) -> None:
        if endpoint.signature.defaults or not first_feed:
            raise Unsupported
        if not endpoint.packing:
            row, self.gather = _plain_format(endpoint, habit, first_feed)
        elif habit.uses_names:
            row, self.gather = _packed_format(endpoint, endpoint.packing, habit)
        else:
            raise Unsupported
        name = endpoint.signature.name
        naming: Any = ("signature_name", Literal[name])
        if name == DEFAULT_SIGNATURE:
            naming = ("signature_name", Literal["", "serving_default"], "")
        fields = [("instances", Annotated[list[row], msgspec.Meta(min_length=1)]), naming]  # type: ignore[valid-type]
        request = msgspec.defstruct("Request", fields, forbid_unknown_fields=True, gc=False)
        self.decode: Callable[[bytes], Any] = msgspec.json.Decoder(request).decode


def _struct(types: dict[str, Any]) -> tuple[Any, dict[str, str]]:
    """A struct with these fields, and the attribute that holds each."""
    attributes = {name: f"field{index}" for index, name in enumerate(types)}
    fields = [(attributes[name], kind) for name, kind in types.items()]
    names = {attribute: name for name, attribute in attributes.items()}
    try:
        row = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
    except ValueError as error:  # msgspec takes no name that JSON would have to escape.
        raise Unsupported from error
    return row, attributes


def _nested(leaf: Any, shape: tuple[int, ...]) -> Any:
    for size in reversed(shape):
        leaf = Annotated[list[leaf], msgspec.Meta(min_length=size, max_length=size)]
    return leaf


def _leaf(spec: TensorSpec) -> Any:
    dtype = NUMPY_TYPES[spec.dtype]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return Annotated[int, msgspec.Meta(ge=limits.min, le=min(limits.max, 2**63 - 1))]
    if dtype.kind not in "fbO" or dtype == np.float16:
        raise Unsupported
    return {"f": float, "b": bool, "O": str}[dtype.kind]


def _array(values: Iterable[Any], rows: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    for _ in shape:
        values = chain.from_iterable(values)
    return np.fromiter(values, dtype, rows * math.prod(shape)).reshape(rows, *shape)


def _plain_format(endpoint: Endpoint, habit: Habit, first_feed: Tensors) -> tuple[Any, Gather]:
    """Declared shapes are often vague or wrong, so the shapes are those of a real request."""
    specs = endpoint.signature.inputs
    forms = {alias: (array.dtype, array.shape[1:]) for alias, array in first_feed.items()}
    types = {alias: _nested(_leaf(specs[alias]), shape) for alias, (_, shape) in forms.items()}
    if not habit.uses_names:
        ((alias, form),) = forms.items()
        return types[alias], lambda rows: {alias: _array(rows, len(rows), *form)}
    if list(types) == ["b64"]:
        raise Unsupported
    row, attributes = _struct(types)
    getters = [(alias, attrgetter(attributes[alias]), form) for alias, form in forms.items()]
    return row, lambda rows: {
        alias: _array(map(get, rows), len(rows), *form) for alias, get, form in getters
    }


def _packed_format(endpoint: Endpoint, packing: Packing, habit: Habit) -> tuple[Any, Gather]:
    types: dict[str, Any] = dict.fromkeys(habit.extra_fields, Any)
    for column in packing.numbers:
        types[column.name] = _nested(float | bool | None, (column.width,) if column.width else ())
    for column in packing.texts:
        types[column.name] = _nested(
            str | int | float | bool | None, (column.width,) if column.width else ()
        )
    if any(column.width for column in packing.texts) or list(types) == ["b64"]:
        raise Unsupported
    row, attributes = _struct(types)
    text_names = [column.name for column in packing.texts]
    numbers_of = _cells_getter([attributes[column.name] for column in packing.numbers])
    texts_of = _cells_getter([attributes[name] for name in text_names])
    width = sum(column.width or 1 for column in packing.numbers)
    has_vectors = any(column.width for column in packing.numbers)

    def gather(rows: list[Any]) -> Tensors:
        feed = {}
        if width:
            cells = numbers_of(rows)
            if has_vectors:
                cells = chain.from_iterable(c if isinstance(c, list) else (c,) for c in cells)
            feed["numbers"] = np.fromiter(cells, np.float32, len(rows) * width).reshape(-1, width)
        if columns := len(text_names):
            texts = list(texts_of(rows))
            if set(map(type, texts)) != {str}:
                texts = [
                    cell if type(cell) is str else endpoint.spelled(text_names[at % columns], cell)
                    for at, cell in enumerate(texts)
                ]
            feed["texts"] = strings(texts).reshape(-1, columns)
        return feed

    return row, gather


def _cells_getter(attributes: list[str]) -> Callable[[list[Any]], Iterable[Any]]:
    if len(attributes) > 1:
        get = attrgetter(*attributes)
        return lambda rows: chain.from_iterable(map(get, rows))
    return lambda rows: map(attrgetter(*attributes), rows)
