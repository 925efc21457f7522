"""Encodes a prediction as an Arrow table, which is quicker than JSON for both sides."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from nightgate_client.errors import CallError
from nightgate_client.json_codec import JsonCodec, model_path
from nightgate_client.messages import Array, Prediction, Reply, Request, Signature, Target, Tensors

_MEDIA_TYPE = "application/vnd.apache.arrow.stream"


class ArrowCodec(JsonCodec):
    """The `Codec` for data frames over HTTP. Its inputs must all have the same number of rows."""

    def predict(self, target: Target, inputs: Tensors, method: str = "predict") -> Request:
        rows = max(map(len, inputs.values()))
        # A spare column is only a name, and a column of nulls takes no bytes.
        columns = [_column(array) if len(array) else pa.nulls(rows) for array in inputs.values()]
        metadata = {"signature_name": target.signature}
        batch = pa.RecordBatch.from_arrays(columns, list(inputs), metadata=metadata)
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write_batch(batch)
        return Request(f"{model_path(target)}:{method}", sink.getvalue().to_pybytes(), _MEDIA_TYPE)

    def prediction(self, reply: Reply, signature: Signature) -> Prediction:
        try:
            table = pa.ipc.open_stream(reply.body).read_all()
            table.validate(full=True)
            columns = zip(table.column_names, table.columns, strict=True)
            outputs = {name: _array(name, column.combine_chunks()) for name, column in columns}
            return Prediction(outputs, int(reply.version))
        except (pa.ArrowException, OSError, ValueError):
            message = f"The reply is not Arrow, or lacks X-Model-Version: {reply.body[:200]!r}"
            raise CallError("UNKNOWN", message) from None


def _column(array: Array) -> Any:
    column = pa.array(array.ravel())
    for axis in range(array.ndim - 1, 0, -1):
        kind, length = pa.list_(column.type, array.shape[axis]), math.prod(array.shape[:axis])
        column = pa.Array.from_buffers(kind, length, [None], children=[column])
    return column


def _array(name: str, column: Any) -> Array:
    shape = [len(column)]
    while pa.types.is_fixed_size_list(column.type):
        shape.append(column.type.list_size)
        column = column.flatten()
    array: Array = column.to_numpy(zero_copy_only=False, writable=True)
    if pa.types.is_binary(column.type) and not name.endswith("_bytes"):
        array = np.fromiter(map(_text_if_utf8, array), object, len(array))
    return array.reshape(shape)


def _text_if_utf8(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value
