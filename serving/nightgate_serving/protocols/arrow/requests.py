"""Reads an Arrow table as a model's inputs.

A column means what the same values would mean under "inputs" in JSON. Numbers, text and lists of
one length are converted whole. Anything else, and so every mistake, goes through the JSON reader.
"""

import contextlib
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from nightgate_core.data.tensors import MAX_RANK, Array, Tensors, is_float, numpy_type
from nightgate_core.errors import StatusError, invalid
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_core.runtime.feed import Feed
from nightgate_core.runtime.string_records import plain_strings, ready_spans
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.protocols.arrow import columns
from nightgate_serving.protocols.arrow.columns import LISTS, NUMBERS, TEXTS, Column, ColumnReader
from nightgate_serving.protocols.arrow.framing import malformed
from nightgate_serving.protocols.tf_serving.json_requests import check_filled_size, input_array

_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_TENSOR_TYPES = NUMBERS - {pa.bool_().id, pa.float16().id}  # What `to_tensor` can mix.


@contextlib.contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise malformed(str(error).partition("\n")[0]) from error


class _Layout:
    """Where a table export's inputs are in a schema. `shape` is None unless all are plain."""

    def __init__(self, schema: Any, endpoint: TableEndpoint) -> None:
        self.schema, packing = schema.remove_metadata(), endpoint.packing
        self.numbers, self.texts = (
            [-1 if column.width else schema.get_field_index(column.name) for column in group]
            for group in (packing.numbers, packing.texts)
        )
        self.shape: RequestShape | None = None
        if (
            -1 not in self.numbers + self.texts
            and all(schema.field(place).type.id in _TENSOR_TYPES for place in self.numbers)
            and all(schema.field(place).type.id in TEXTS for place in self.texts)
        ):
            extras = endpoint.check_names(schema.names, extras_allowed=True)
            self.shape = RequestShape(True, extras)


# The latest for each model.
_layouts: weakref.WeakKeyDictionary[Endpoint, _Layout] = weakref.WeakKeyDictionary()


class ArrowRequest:
    """One request's table. Give it only a body that `framing.measure` has found small enough."""

    def __init__(self, body: bytes, max_text_bytes: int, max_tensor_bytes: int) -> None:
        self._reader, self._max_tensor_bytes = ColumnReader(max_text_bytes), max_tensor_bytes
        with _as_bad_input():
            self._table = pa.ipc.RecordBatchStreamReader(body, options=_OPTIONS).read_all()
            self._table.validate()  # Only sizes. The columns that are used get a full check.
            schema = self._table.schema
            self._names: list[str] = schema.names
            self.signature_name: str = (schema.metadata or {}).get(b"signature_name", b"").decode()
        self._places = {name: place for place, name in enumerate(self._names)}

    @property
    def repeated_bytes(self) -> int:
        """The size of the text that dictionaries and views have stood for."""
        return self._reader.repeated_bytes

    def read(
        self, endpoint: Endpoint, id_column: str | None = None
    ) -> tuple[Feed, RequestShape, Sequence[Any]]:
        """The feed, how the request was spelled, and each row's id if it has the id column."""
        if endpoint.signature.has_parts:
            raise invalid('The model has a sparse or ragged tensor. Send JSON, with "inputs".')
        check_filled_size(self._table.num_rows, endpoint, self._max_tensor_bytes)
        with _as_bad_input():
            if isinstance(endpoint, TableEndpoint) and (packed := self._packed(endpoint)):
                return *packed, self._ids(id_column)
            found, shape = self._input_columns(endpoint)
            return endpoint.encode(self._arrays(found, endpoint)), shape, self._ids(id_column)

    def _packed(self, endpoint: TableEndpoint) -> tuple[Feed, RequestShape] | None:
        """Converts all the columns in a few calls, if they are plain numbers and text."""
        batches, layout = self._table.to_batches(), _layouts.get(endpoint)
        if not (layout and layout.schema.equals(self._table.schema)):
            layout = _layouts[endpoint] = _Layout(self._table.schema, endpoint)
        if not (layout.shape and len(batches) == 1 and (rows := len(batch := batches[0]))):
            return None
        numbers = np.empty(0)
        if layout.numbers:  # `validate` has checked all that there is to check in these.
            numbers = np.asarray(batch.select(layout.numbers).to_tensor(True, row_major=False)).T
        (texts := batch.select(layout.texts)).validate(full=True)
        feed = endpoint.packing.pack_ready(
            rows, numbers.astype(np.float32), _strings(texts.columns)
        )
        return feed, layout.shape

    def _input_columns(self, endpoint: Endpoint) -> tuple[dict[str, Column], RequestShape]:
        inputs, places = endpoint.signature.inputs, self._places
        if len(places) < len(self._names):
            for name, count in Counter(self._names).items():
                if count > 1 and name in inputs:
                    raise invalid(f"The table has several columns named {name!r}.")
        found = {name: self._column(name) for name in inputs if name in places}
        if len(found) == len(inputs) == len(places):
            return found, RequestShape()
        if isinstance(endpoint, TableEndpoint):
            structs: dict[str, Column] = {}
            for name in inputs:
                if name not in found and (field := self._field(name, structs)) is not None:
                    found[name] = field
        elif len(inputs) == len(self._names) == 1:  # A lone input needs no name.
            return dict.fromkeys(inputs, self._column(self._names[0])), RequestShape(False)
        return found, RequestShape(True, endpoint.check_names(places | found, extras_allowed=True))

    def _column(self, name: str) -> Column:
        return self._reader.checked(self._table.column(self._places[name]), name)

    def _field(self, name: str, structs: dict[str, Column]) -> Column | None:
        """An input such as `home.city`, if a struct has it. `structs` keeps those already read."""
        parent = name
        while parent := parent.rpartition(".")[0]:
            if parent not in structs:
                is_column = parent in self._places
                structs[parent] = (
                    self._column(parent) if is_column else self._field(parent, structs)
                )
            if (struct := structs[parent]) is None:
                continue
            if struct.null_count == len(struct):
                return pa.nulls(len(struct))
            rest = name[len(parent) + 1 :]
            if types.is_struct(struct.type) and (place := struct.type.get_field_index(rest)) >= 0:
                return self._reader.plain(struct.flatten()[place])
        return None

    def _arrays(self, found: dict[str, Column], endpoint: Endpoint) -> Tensors:
        is_table = isinstance(endpoint, TableEndpoint)
        arrays: Tensors = {}
        texts: dict[str, tuple[Column, list[int]]] = {}
        for name, column in found.items():
            spec = endpoint.signature.inputs[name]
            is_text = isinstance(endpoint, TableEndpoint) and endpoint.values.kinds[name] == "text"
            cells, shape = (column, [len(column)]) if is_text else self._flattened(column)
            dtype = numpy_type(spec.dtype)
            if len(shape) == 1 and spec.shape and spec.shape[1:] == (1,):
                shape.append(1)  # Keras declares a column as [rows, 1].
            kind, may_be_whole = cells.type.id, is_table or not cells.null_count
            if may_be_whole and dtype.hasobject and kind in TEXTS:
                texts[name] = cells, shape
            elif isinstance(endpoint, TableEndpoint) and dtype.hasobject and kind in NUMBERS:
                texts[name] = self._spelled(cells, name, endpoint), shape
            elif may_be_whole and kind in NUMBERS and _holds(dtype, cells, takes_flags=is_table):
                arrays[name] = columns.to_numbers(cells).astype(dtype, copy=False).reshape(shape)
            else:
                arrays[name] = input_array(self._reader.values(column), name, endpoint)
        if texts:
            # A table export packs its text, so that can stay in TensorFlow's own layout.
            is_all = is_table and not any(array.dtype.hasobject for array in arrays.values())
            joined, start = _strings([cells for cells, _ in texts.values()]), 0
            joined = joined if is_all else plain_strings(joined)
            for name, (cells, shape) in texts.items():
                arrays[name] = joined[start : (start := start + len(cells))].reshape(shape)
        return {name: arrays[name] for name in found}

    def _flattened(self, column: Column) -> tuple[Column, list[int]]:
        """The cells inside lists, and their shape. It stops at lists that are null or uneven."""
        shape = [len(column)]
        while column.type.id in LISTS and not column.null_count and len(shape) < MAX_RANK:
            if types.is_fixed_size_list(column.type):
                shape.append(column.type.list_size)
            elif len(sizes := np.unique(columns.to_numbers(column.value_lengths()))) == 1:
                shape.append(int(sizes[0]))
            else:
                break
            column = self._reader.plain(columns.cells(column))
        return column, shape

    def _spelled(self, column: Column, name: str, endpoint: TableEndpoint) -> Column:
        """Numbers or booleans as the text of a category. Each distinct one is spelled once."""
        if types.is_float16(column.type):
            column = column.cast(pa.float32())
        encoded = column.dictionary_encode()
        values = self._reader.values(encoded.dictionary)
        if types.is_float32(column.type):
            endpoint.values.check_float32(name, values)
        spellings = [text.encode() for text in endpoint.read_values(name, values)]
        return columns.from_texts(spellings, pa.string()).take(encoded.indices)

    def _ids(self, name: str | None) -> Sequence[Any]:
        """Ids that cannot be read are no fault, as in JSON."""
        with contextlib.suppress(StatusError):
            if name and name in self._places:
                column = self._column(name)
                return (
                    column.to_pylist() if column.type.id in TEXTS else self._reader.values(column)
                )
        return ()


def _holds(dtype: np.dtype[Any], column: Column, *, takes_flags: bool) -> bool:
    """Whether JSON would take these numbers or booleans for an input of this type."""
    if types.is_boolean(column.type):
        return dtype.kind == "b" or takes_flags
    if is_float(dtype):
        return True
    if dtype.kind not in "iu" or not types.is_integer(column.type):
        return False
    values, limits = columns.to_numbers(column), np.iinfo(dtype)
    return limits.min <= int(values.min(initial=0)) and int(values.max(initial=0)) <= limits.max


def _strings(parts: list[Column]) -> Array:
    """The texts of all `parts`, one after another, ready for TensorFlow. A null is empty."""
    try:
        joined = pa.concat_arrays(parts) if parts else ()
    except pa.ArrowInvalid:  # Their types differ.
        joined = pa.concat_arrays([part.cast(pa.large_binary()) for part in parts])
    return ready_spans(*columns.text_spans(joined)) if len(joined) else np.empty(0, object)
