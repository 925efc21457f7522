"""Turns the data of requests whose inputs are laid out alike into one feed for the model.

Checking each input of each request would cost more than a small model does. So a reader checks the
names, datatypes and shapes once, and then converts the data of a whole batch at a time.
"""

import functools
import itertools
import math
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from operator import iconcat
from typing import Any

import numpy as np

from nightgate_core.data.tensors import MAX_RANK, Array, numpy_type
from nightgate_core.errors import StatusError, invalid
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_core.runtime.feed import Feed
from nightgate_core.runtime.string_records import ready_spans
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.protocols.open_inference.datatypes import (
    BYTES,
    DTYPES,
    split_strings,
    string_spans,
)
from nightgate_serving.protocols.open_inference.values import (
    WRAPPED,
    Heading,
    read_values,
    sent_values,
)
from nightgate_serving.statuses import too_large

Data = Sequence[Any]  # One request's data, with an entry for each of its headings.

# What a value takes as a Python object or as one of TensorFlow's strings.
BYTES_AN_OBJECT = 32
_UNFIT = (ValueError, TypeError, OverflowError, struct.error)


def check_headings(headings: Sequence[Heading], max_bytes: int) -> int:
    """Raises if they are malformed or ask for too much. Gives the memory that they will take."""
    size = 0
    for name, datatype, shape, _, encoding in headings:
        if datatype not in DTYPES:
            known = ", ".join(DTYPES)
            raise invalid(f"Input {name!r} has the datatype {datatype!r}. There are: {known}.")
        if len(shape) > MAX_RANK or not all(0 <= n <= 2**63 for n in shape):
            raise invalid(
                f"Input {name!r} needs a shape of at most {MAX_RANK} sizes, each from 0 to 2^63."
            )
        is_packed = encoding == "raw" and datatype != BYTES
        # Narrow numbers are often widened to float32.
        each = max(DTYPES[datatype].itemsize, 4) if is_packed else BYTES_AN_OBJECT
        size += each * math.prod(dimension or 1 for dimension in shape)
    if size > max_bytes:
        raise too_large("The size of the tensors", size, max_bytes, "--max-tensor-bytes")
    if repeated := [name for name, n in Counter(h.name for h in headings).items() if n > 1]:
        raise invalid(f"Input {repeated[0]!r} is given twice.")
    return size


class Layout:
    """Which of a request's headings feed each of the model's inputs, and in what shape.

    With `is_frame`, the names were chosen by one of MLServer's codecs. A model with one input then
    takes whatever was sent, and several columns are set side by side, as `nightgate predict` does.
    """

    def __init__(self, endpoint: Endpoint, headings: Sequence[Heading], *, is_frame: bool) -> None:
        inputs = endpoint.signature.inputs
        places = {heading.name: place for place, heading in enumerate(headings)}
        is_unnamed = is_frame and len(inputs) == 1 and not isinstance(endpoint, TableEndpoint)
        if is_unnamed and places and inputs.keys().isdisjoint(places):
            self.request_shape = RequestShape(uses_names=False)
            self.places = dict.fromkeys(inputs, tuple(places.values()))
        else:
            extras = endpoint.check_names(places, extras_allowed=False)
            self.request_shape = RequestShape(True, extras)
            self.places = {alias: (places[alias],) for alias in inputs if alias in places}
        shapes = {
            alias: _fitted([headings[place] for place in own], inputs[alias].shape)
            for alias, own in self.places.items()
        }
        if isinstance(endpoint, TableEndpoint):
            shapes = _table_shapes(endpoint, shapes)
        firsts = {shape[0] if shape else 0 for shape in shapes.values()}
        # None if the inputs have no first dimension in common, which one that is left to its
        # default has not. The request then runs alone.
        has_rows = len(firsts) == 1 and len(shapes) == len(inputs)
        self.rows = (firsts.pop() or None) if has_rows else None
        self.row_shapes = {a: shape[1:] if self.rows else shape for a, shape in shapes.items()}


def _fitted(headings: Sequence[Heading], declared: tuple[int, ...] | None) -> tuple[int, ...]:
    """Clients add and drop a last dimension of 1 freely, so [N, 1] and [N] stand for each other."""
    shape = headings[0].shape
    if len(headings) > 1:
        if not shape or any(h.shape not in (shape[:1], (shape[0], 1)) for h in headings):
            raise invalid("The model has one input, so the columns must all have shape [N, 1].")
        return shape[0], len(headings)
    if declared is not None and shape[len(declared) :] == (1,):
        return shape[:-1]
    return (*shape, 1) if declared is not None and declared[len(shape) :] == (1,) else shape


def _table_shapes(
    endpoint: TableEndpoint, shapes: dict[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    first = next(iter(shapes.values()))
    if not (rows := first[0] if first else 1):
        raise invalid("The request has no rows.")
    needed: dict[str, tuple[int, ...]] = {
        column.name: (rows, column.width) if column.width else (rows,)
        for column in (*endpoint.packing.numbers, *endpoint.packing.texts)
    }
    for name, wanted in needed.items():
        if (shape := shapes[name] or (1,))[0] != rows or math.prod(shape) != math.prod(wanted):
            raise invalid(f"Input {name!r} has shape {list(shape)}, and needs {list(wanted)}.")
    return needed


class _Run:
    """Adjacent columns that were sent in the same way, and so can be converted in one step."""

    def __init__(
        self, endpoint: Endpoint, aliases: list[str], places: list[int], headings: list[Heading]
    ) -> None:
        self._endpoint, self._aliases, self._places = endpoint, aliases, places
        self._headings = headings
        self._dtype = numpy_type(endpoint.signature.inputs[aliases[0]].dtype)
        self._sent = DTYPES[headings[0].datatype]
        self._read_plain = self._plain_reader(headings[0])

    def read(self, requests: Sequence[Data], counts: list[int]) -> Any:
        """The values, column after column. `counts` has each request's number for one column."""
        parts = [data[place] for place in self._places for data in requests]
        if self._read_plain:
            try:
                return self._read_plain(parts, counts * len(self._places))
            except _UNFIT:  # Something unusual is there. The general reader takes it, or names it.
                pass
        columns = itertools.product(zip(self._aliases, self._headings, strict=True), counts)
        return np.concatenate(
            [
                read_values(self._endpoint, alias, heading, part, count)
                for ((alias, heading), count), part in zip(columns, parts, strict=True)
            ]
        )

    def read_ready(self, requests: Sequence[Data], counts: list[int]) -> Array | None:
        """Many raw strings in TensorFlow's own layout, with no Python object for each."""
        if self._read_plain is not split_strings:
            return None
        parts = [data[place] for place in self._places for data in requests]
        spans = string_spans(parts, counts * len(self._places))
        return ready_spans(*spans) if spans else None

    def _plain_reader(self, heading: Heading) -> Callable[[list[Any], list[int]], Any] | None:
        is_text, is_raw = heading.datatype == BYTES, heading.encoding == "raw"
        if heading.content_type in WRAPPED or is_text != self._dtype.hasobject:
            return None
        if is_text:
            return split_strings if is_raw else self._listed_strings
        if self._dtype.char not in "fd" or self._sent.kind not in "fiu":
            return None
        return self._raw_floats if is_raw else self._listed_floats

    def _raw_floats(self, parts: list[bytes], counts: list[int]) -> Array:
        size = self._sent.itemsize
        if list(map(len, parts)) != [count * size for count in counts]:
            raise ValueError
        return np.frombuffer(b"".join(parts), self._sent).astype(self._dtype, copy=False)

    def _listed_floats(self, parts: list[list[Any]], counts: list[int]) -> Array:
        values = _joined(parts, counts)
        if not isinstance(self._endpoint, TableEndpoint) and bool in set(map(type, values)):
            raise TypeError  # Only a table export takes true and false in a tensor of numbers.
        form = f"{len(values)}{self._dtype.char}"
        try:
            content = struct.pack(form, *values)
        except struct.error:
            content = struct.pack(form, *[math.nan if v is None else v for v in values])
        return np.frombuffer(content, self._dtype)

    def _listed_strings(self, parts: list[list[Any]], counts: list[int]) -> list[Any]:
        values = _joined(parts, counts)
        if self._headings[0].encoding == "json":
            "".join(values).encode()  # This fails unless they are all valid text.
        return values


def _joined(parts: list[list[Any]], counts: list[int]) -> list[Any]:
    if list(map(len, parts)) != counts:
        raise ValueError
    return functools.reduce(iconcat, parts, []) if len(parts) > 1 else parts[0]


class Reader:
    """Makes the feed of a generic model, which has a tensor for each input."""

    def __init__(self, endpoint: Endpoint, headings: Sequence[Heading], layout: Layout) -> None:
        self._endpoint, self._headings, self._layout = endpoint, headings, layout
        self._inputs = [
            (
                alias,
                shape,
                math.prod(shape) // len(layout.places[alias]),
                [_Run(endpoint, [alias], [p], [headings[p]]) for p in layout.places[alias]],
            )
            for alias, shape in layout.row_shapes.items()
        ]

    def feed(self, requests: Sequence[Data], rows: list[int]) -> Feed:
        """`rows` has each request's number of rows, or is [1] for a request that has none."""
        inputs, first = {}, (sum(rows),) if self._layout.rows else ()
        for alias, shape, width, runs in self._inputs:
            counts = [count * width for count in rows]
            columns = [_as_array(run.read(requests, counts)) for run in runs]
            array = np.column_stack(columns) if len(columns) > 1 else columns[0]
            inputs[alias] = array.reshape(first + shape)
        return self._endpoint.encode(inputs)

    def ids(self, requests: Sequence[Data], rows: list[int], place: int) -> list[Any]:
        """Each row's cell in the heading at `place`. Ids that do not fit the rows are no fault."""
        ids: list[Any] = []
        for data, count in zip(requests, rows, strict=True):
            try:
                own = sent_values(self._headings[place], data[place], count)
            except StatusError:
                own = [None] * count
            ids += own.tolist() if isinstance(own, np.ndarray) else own
        return ids


class TableReader(Reader):
    """Makes the feed of a table export, which takes all numbers in one tensor and text in one."""

    def __init__(
        self, endpoint: TableEndpoint, headings: Sequence[Heading], layout: Layout
    ) -> None:
        self._endpoint, self._headings, self._layout = endpoint, headings, layout
        self._packing = endpoint.packing
        self._numbers = self._runs([column.name for column in self._packing.numbers])
        self._texts = self._runs([column.name for column in self._packing.texts])

    def _runs(self, names: list[str]) -> list[tuple[_Run, int]]:
        """Each with its width. A vector has a run to itself."""
        layout, runs = self._layout, []

        def manner(name: str) -> object:
            _, datatype, _, content_type, encoding = self._headings[layout.places[name][0]]
            is_number = encoding != "raw" and DTYPES[datatype].kind in "fiu"
            wrapping = content_type if content_type in WRAPPED else None
            return layout.row_shapes[name] and name, is_number or datatype, wrapping, encoding

        for _, group in itertools.groupby(names, manner):
            aliases = list(group)
            places = [layout.places[alias][0] for alias in aliases]
            run = _Run(self._endpoint, aliases, places, [self._headings[p] for p in places])
            runs.append((run, math.prod(layout.row_shapes[aliases[0]])))
        return runs

    def feed(self, requests: Sequence[Data], rows: list[int]) -> Feed:
        numbers = [_by_column(run, width, requests, rows) for run, width in self._numbers]
        flat = numbers[0] if len(numbers) == 1 else np.concatenate(numbers or [[]])
        if len(self._texts) == 1 and self._texts[0][1] == 1:
            ready = self._texts[0][0].read_ready(requests, rows)
            if ready is not None:
                return self._packing.pack_ready(sum(rows), flat, ready)
        texts: list[Any] = []
        for run, width in self._texts:
            texts.extend(_by_column(run, width, requests, rows))
        return self._packing.pack_flat(sum(rows), flat, texts)


def _by_column(run: _Run, width: int, requests: Sequence[Data], rows: list[int]) -> Any:
    if width == 1:
        return run.read(requests, rows)
    return _as_array(run.read(requests, [n * width for n in rows])).reshape(-1, width).T.ravel()


def _as_array(values: Array | list[Any]) -> Array:
    return np.fromiter(values, object, len(values)) if isinstance(values, list) else values


def reader_for(endpoint: Endpoint, headings: Sequence[Heading], layout: Layout) -> Reader:
    if isinstance(endpoint, TableEndpoint):
        return TableReader(endpoint, headings, layout)
    return Reader(endpoint, headings, layout)
