"""Writes a model's outputs as an Arrow table, with a column for each and a row for each row."""

import contextlib
import math
from typing import Any

import numpy as np
import pyarrow as pa

from nightgate_core.data.rows import row_count
from nightgate_core.data.tensors import BFLOAT16, Array, Tensors
from nightgate_core.errors import invalid
from nightgate_serving.protocols.arrow.columns import Column, from_numbers, from_texts

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def table(outputs: Tensors) -> bytes:
    if row_count(outputs) is None:
        raise invalid('The outputs do not have one entry for each row. Send JSON, with "inputs".')
    columns = [_column(name, array) for name, array in outputs.items()]
    batch = pa.RecordBatch.from_arrays(columns, list(outputs))
    return b"".join((batch.schema.serialize(), batch.serialize(), _END_OF_STREAM))


def _column(name: str, array: Array) -> Column:
    """Each dimension after the first becomes a list of fixed size."""
    if array.dtype.kind == "c":
        raise invalid(f"Output {name!r} is complex, which Arrow cannot hold. Call over gRPC.")
    if array.dtype.hasobject:
        column = _texts(name, array.ravel().tolist())
    else:
        column = from_numbers(array.astype(np.float32) if array.dtype == BFLOAT16 else array)
    for axis in range(array.ndim - 1, 0, -1):
        kind, length = pa.list_(column.type, array.shape[axis]), math.prod(array.shape[:axis])
        column = pa.Array.from_buffers(kind, length, [None], children=[column])
    return column


def _texts(name: str, values: list[Any]) -> Column:
    """Strings, or binary where JSON would use base64."""
    if not name.endswith("_bytes"):
        with contextlib.suppress(pa.ArrowInvalid):  # Some are not UTF-8.
            (column := from_texts(values, pa.string())).validate(full=True)
            return column
    return from_texts(values, pa.binary())
