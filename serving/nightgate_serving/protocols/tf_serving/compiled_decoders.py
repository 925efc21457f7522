"""Decoders made for one signature, which parse and check ordinary requests in a single pass.

They accept only what the general reader accepts, and leave everything else, errors too, to it.
"""

import functools
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import iconcat
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec.structs import astuple

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE, TensorSpec
from nightgate_core.data.tensors import NUMPY_TYPES, Array
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_core.runtime.feed import Feed
from nightgate_serving.ipc.messages import RequestShape

Columns = Sequence[Sequence[Any]]  # In the order of the fields.
Feeder = Callable[[Columns], Feed]

ROWS_IN_CACHE = 400  # Converting more at once is twice as slow a row.

UNFIT = (ValueError, RecursionError)  # What `decode` raises.


class Unsupported(Exception):
    """No decoder can be compiled for this signature, so the general reader must do."""


class CompiledDecoder:
    """Reads the requests to one signature that are spelled in one way.

    `decode` checks a body, and gives a payload of Python values with its number of rows. `gather`
    turns the payloads of a whole batch into a feed, which is quicker than converting each.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        request_shape: RequestShape,
        first_feed: Feed,
        *,
        by_row: bool,
        id_column: str | None = None,
    ) -> None:
        if endpoint.signature.defaults or not first_feed:
            raise Unsupported
        if isinstance(endpoint, TableEndpoint):
            cells, self._feed = _packed_cells(endpoint)
        else:
            cells, self._feed = _plain_cells(endpoint, first_feed)
        self._is_named = request_shape.uses_names
        if not request_shape.uses_names:
            (cell,) = cells.values()
            content = _list_of(cell)
        elif by_row:
            content = _list_of(_struct(cells, request_shape))
        else:
            content = _struct({name: _list_of(cell) for name, cell in cells.items()}, request_shape)
        self._width = len(cells)
        extras = list(request_shape.extra_fields)
        # The id's place among the fields. It follows the inputs, so zero can stand for none.
        self._id_place = self._width + extras.index(id_column) if id_column in extras else 0
        name = endpoint.signature.name
        naming: Any = ("signature_name", Literal[name])
        if name == DEFAULT_SIGNATURE:
            naming = ("signature_name", Literal["", "serving_default"], "")
        request = msgspec.defstruct(
            "Request",
            [("content", content), naming],
            rename={"content": "instances" if by_row else "inputs"},
            forbid_unknown_fields=True,
            gc=False,
        )
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(request).decode
        self._has_lists = request_shape.uses_names and not by_row

    def decode(self, body: bytes) -> tuple[Any, int]:
        content = self._decode(body).content
        if not self._has_lists:
            return content, len(content)
        columns = astuple(content)[: self._width]
        (rows,) = set(map(len, columns))
        if self._id_place:  # The ids follow the inputs. Ids that do not fit the rows are no fault.
            ids = astuple(content)[self._id_place]
            columns += (ids if type(ids) is list and len(ids) == rows else [None] * rows,)
        return columns, rows

    def gather(self, payloads: list[Any]) -> tuple[Feed, Sequence[Any]]:
        """Also gives each row's id, if these requests have the id column."""
        if self._has_lists:
            merged = map(_joined, zip(*payloads, strict=True))
            columns = list(merged) if len(payloads) > 1 else payloads[0]
            return self._feed(columns), columns[-1] if self._id_place else ()
        rows = _joined(payloads) if len(payloads) > 1 else payloads[0]
        if not self._is_named:
            return self._feed([rows]), ()
        cells = _joined(map(astuple, rows))
        step = len(cells) // len(rows)
        feed = self._feed([cells[place::step] for place in range(self._width)])
        return feed, cells[self._id_place :: step] if self._id_place else ()

    def consume(self, payload: Any) -> tuple[Feed, Sequence[Any]]:
        """Like `gather` for one long payload, which is freed part by part as it is converted."""
        lists, parts = payload if self._has_lists else [payload], []
        while lists[0]:
            ends = [values[-ROWS_IN_CACHE:] for values in lists]
            parts.append(self.gather([ends] if self._has_lists else ends))
            for values in lists:
                del values[-ROWS_IN_CACHE:]
        feeds, ids = zip(*parts[::-1], strict=True)
        return Feed.join(feeds), _joined(ids)


def _joined(parts: Iterable[Sequence[Any]]) -> list[Any]:
    return functools.reduce(iconcat, parts, [])


def _struct(types: dict[str, Any], request_shape: RequestShape) -> Any:
    """The extra fields come last."""
    types = types | dict.fromkeys(request_shape.extra_fields, Any)
    if list(types) == ["b64"]:
        raise Unsupported
    names = {f"field{index}": name for index, name in enumerate(types)}
    fields = [(attribute, types[name]) for attribute, name in names.items()]
    try:
        return msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
    except ValueError as error:  # msgspec takes no name that JSON would have to escape.
        raise Unsupported from error


def _list_of(item: Any, size: int | None = None) -> Any:
    limits = msgspec.Meta(min_length=1 if size is None else size, max_length=size)
    return Annotated[list[item], limits]


def _leaf(spec: TensorSpec) -> Any:
    dtype = NUMPY_TYPES[spec.dtype]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return Annotated[int, msgspec.Meta(ge=limits.min, le=min(limits.max, 2**63 - 1))]
    if dtype.kind not in "fbO" or dtype == np.float16:
        raise Unsupported
    return {"f": float, "b": bool, "O": str}[dtype.kind]


def _flat_array(values: Sequence[Any], dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":
        try:  # Twice as quick as NumPy, but it takes no None.
            return np.frombuffer(struct.pack(f"{len(values)}{dtype.char}", *values), dtype)
        except (struct.error, OverflowError):
            pass
    return np.fromiter(values, dtype, len(values))


def _plain_cells(endpoint: Endpoint, first_feed: Feed) -> tuple[dict[str, Any], Feeder]:
    """Declared shapes are often vague or wrong, so the shapes are those of a real request."""
    layouts = [
        (alias, array.dtype, array.shape[1:]) for alias, array in first_feed.inputs().items()
    ]
    if not all(math.prod(shape) for *_, shape in layouts):
        raise Unsupported
    cells = {
        alias: functools.reduce(_list_of, reversed(shape), _leaf(endpoint.signature.inputs[alias]))
        for alias, _, shape in layouts
    }

    def feed(columns: Columns) -> Feed:
        arrays = {}
        for (alias, dtype, shape), values in zip(layouts, columns, strict=False):
            for _ in shape:
                values = _joined(values)
            arrays[alias] = _flat_array(values, dtype).reshape(-1, *shape)
        return Feed(arrays, count=len(columns[0]))

    return cells, feed


def _packed_cells(endpoint: TableEndpoint) -> tuple[dict[str, Any], Feeder]:
    packing, read = endpoint.packing, endpoint.values.read
    number = float | bool | None
    cells = {c.name: _list_of(number, c.width) if c.width else number for c in packing.numbers}
    cells |= dict.fromkeys((c.name for c in packing.texts), str | int | float | bool | None)
    if any(column.width for column in packing.texts):
        raise Unsupported
    has_vectors = any(column.width for column in packing.numbers)
    split, end, float32 = len(packing.numbers), len(cells), np.dtype(np.float32)
    text_names = [column.name for column in packing.texts]

    def feed(columns: Columns) -> Feed:
        rows, numbers, texts = len(columns[0]), columns[:split], columns[split:end]
        if has_vectors:
            pairs = zip(packing.numbers, numbers, strict=True)
            parts = (zip(*values, strict=True) if c.width else [values] for c, values in pairs)
            numbers = list(chain.from_iterable(parts))
        flat = _flat_array(_joined(numbers), float32)
        try:
            return packing.pack_flat(rows, flat, _joined(texts))
        except TypeError:  # Some category came as a number, a boolean or null.
            return packing.pack_flat(rows, flat, _joined(map(read, text_names, texts)))

    return cells, feed
