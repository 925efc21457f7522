"""Runs a SavedModel, ours or anyone's, on the columns of a table."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from nightgate_core.data.examples import encode_examples
from nightgate_core.data.rows import join, row_count, take
from nightgate_core.data.schema import PREDICTION_OUTPUT, PROBABILITIES_OUTPUT, Schema
from nightgate_core.data.tensors import Array, Tensors, is_float, numpy_type, strings
from nightgate_core.errors import Code, InputError, StatusError, invalid
from nightgate_core.runtime.model import Model, Signature
from nightgate_core.runtime.packing import PACKED_SIGNATURE, Packing
from nightgate_core.versions.manifest import read_manifest
from nightgate_proto import tensor_pb2 as pb

_BATCH_ROWS = 4096
_USUAL_OUTPUTS = (PROBABILITIES_OUTPUT, PREDICTION_OUTPUT, "scores", "predictions", "outputs")
_WANTS_INT64 = re.compile(r"Key: (.+?)(?:, Index: \d+)?\.\s+Data types.*xpected type: int64")


class Scorer:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = read_manifest(path)
        self.model = Model(path)
        self.signature = self.model.signature()

    def outputs(self, columns: Mapping[str, Array]) -> Tensors:
        return _in_batches(lambda rows: self.signature.run(feed(self.signature, rows)), columns)

    def quick_outputs(self, columns: Mapping[str, Array]) -> Tensors:
        """Enough for `predictions`, by the fastest way that the model offers."""
        packed = self.model.signatures.get(PACKED_SIGNATURE)
        if not (packed and self.manifest and self.manifest.native):
            return self.outputs(columns)
        packing = Packing(self.manifest.schema)
        wanted = [name for name in _USUAL_OUTPUTS if name in packed.outputs]
        return _in_batches(lambda rows: packed.run(packing.pack(rows), wanted), columns)

    def predictions(self, outputs: Mapping[str, Array], schema: Schema) -> Array:
        """The output that answers the label, as [rows, classes] or [rows, labels]."""
        table = main_output(outputs)
        if len(schema.classes) == 2 and table.shape[1] == 1:
            table = np.hstack([1 - table, table])
        own_classes = self.manifest.schema.classes if self.manifest else ()
        if schema.classes and len(own_classes) == table.shape[1]:
            known, never = dict(zip(own_classes, table.T, strict=True)), np.zeros(len(table))
            table = np.column_stack([known.get(name, never) for name in schema.classes])
        if table.shape[1] != (wanted := len(schema.classes or schema.labels)):
            raise InputError(
                f"The model gives {table.shape[1]} numbers a row, and the label needs {wanted}."
            )
        return table


def _in_batches(run: Callable[[Tensors], Tensors], columns: Mapping[str, Array]) -> Tensors:
    parts = []
    for start in range(0, row_count(columns) or 1, _BATCH_ROWS):
        batch = take(columns, slice(start, start + _BATCH_ROWS))
        try:
            parts.append(run(batch))
        except StatusError as error:
            if error.code != Code.INVALID_ARGUMENT:
                raise
            raise InputError(f"The rows do not fit the model. {error}") from error
        if row_count(parts[-1]) != row_count(batch):
            raise InputError("The model's outputs do not have one entry for each row.")
    return join(parts)


def main_output(outputs: Mapping[str, Array]) -> Array:
    floats = [name for name, array in outputs.items() if is_float(array.dtype)]
    chosen = floats if len(floats) == 1 else [name for name in _USUAL_OUTPUTS if name in floats]
    if not chosen:
        raise InputError(
            f"Cannot tell which output is the prediction among: {', '.join(outputs)}. "
            f"Export one float output, or name it one of: {', '.join(_USUAL_OUTPUTS)}."
        )
    array = outputs[chosen[0]]
    return array.reshape(len(array), -1).astype(np.float64)


def feed(signature: Signature, columns: Mapping[str, Array]) -> Tensors:
    """Inputs by column name. A lone input may also take all columns: a matrix, or `tf.Example`s."""
    if len(signature.inputs) == 1 and not signature.inputs.keys() <= columns.keys():
        ((alias, spec),) = signature.inputs.items()
        if spec.dtype == pb.DT_STRING:
            return {alias: _examples(signature, alias, columns)}
        if not any(column.dtype.hasobject for column in columns.values()):
            columns = {alias: np.column_stack(list(columns.values()))}
    inputs = {}
    for alias, spec in signature.inputs.items():
        if alias not in columns:
            raise invalid(f"The model needs {alias!r}. The columns are: {', '.join(columns)}.")
        column, dtype = columns[alias], numpy_type(spec.dtype)
        if column.dtype.hasobject != dtype.hasobject:
            raise invalid(
                f"The model takes {alias!r} as {'text' if dtype.hasobject else 'numbers'}."
            )
        if dtype.kind in "iub" and (column != np.rint(column)).any():
            raise invalid(f"The model takes {alias!r} as whole numbers, with none missing.")
        if dtype.kind in "iu" and (column.astype(dtype) != column).any():
            raise invalid(f"The model takes {alias!r} as {dtype}, which cannot hold some values.")
        if spec.shape and math.prod(spec.shape[1:]) == math.prod(column.shape[1:]):
            column = column.reshape(len(column), *map(abs, spec.shape[1:]))
        elif column.ndim == 1 and spec.shape and len(spec.shape) == 2:
            column = column[:, None]
        inputs[alias] = column.astype(dtype, copy=False)
    return inputs


def _examples(signature: Signature, alias: str, columns: Mapping[str, Array]) -> Array:
    """A signature does not say which features are int64, but the parser's complaints do."""
    first = {
        name: cells[:1] if cells.dtype.hasobject else np.nan_to_num(cells[:1])
        for name, cells in columns.items()
    }
    integers: set[str] = set()
    while True:
        try:
            signature.run({alias: strings(encode_examples(first, integers))})
            break
        except StatusError as error:
            wanted = _WANTS_INT64.search(error.message)
            if not wanted or wanted[1] in integers:
                break
            integers.add(wanted[1])
    return strings(encode_examples(columns, integers))
