"""Runs a SavedModel, ours or anyone's, on the columns of a table."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nightgate_core.errors import InputError, invalid
from nightgate_core.manifest import read_manifest
from nightgate_core.rows import join, row_count, take
from nightgate_core.runtime import Model, Signature
from nightgate_core.schema import PREDICTION_OUTPUT, PROBABILITIES_OUTPUT, Schema
from nightgate_core.tensors import Array, Tensors, as_bytes, is_float, numpy_type, strings
from nightgate_proto import tensor_pb2 as pb

_BATCH_ROWS = 4096
_USUAL_OUTPUTS = (PROBABILITIES_OUTPUT, PREDICTION_OUTPUT, "scores", "predictions", "outputs")


class Scorer:
    def __init__(self, path: Path) -> None:
        self.manifest = read_manifest(path)
        self.model = Model(path)
        self.signature = self.model.signature()

    def outputs(self, columns: Mapping[str, Array]) -> Tensors:
        starts = range(0, row_count(columns) or 1, _BATCH_ROWS)
        batches = (take(columns, slice(start, start + _BATCH_ROWS)) for start in starts)
        parts = [self.signature.run(feed(self.signature, batch)) for batch in batches]
        if row_count(parts[0]) is None:
            raise InputError("The model's outputs do not have one entry for each row.")
        return join(parts)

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
            return {alias: _examples(columns)}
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
        if column.ndim == 1 and spec.shape and len(spec.shape) == 2:
            column = column[:, None]
        inputs[alias] = column.astype(dtype, copy=False)
    return inputs


def _examples(columns: Mapping[str, Array]) -> Array:
    examples = [pb.Example() for _ in range(row_count(columns) or 0)]
    for name, column in columns.items():
        for example, cell in zip(examples, column.reshape(len(column), -1).tolist(), strict=True):
            feature = example.features.feature[name]
            if column.dtype.hasobject:
                feature.bytes_list.value.extend(map(as_bytes, cell))
            elif column.dtype.kind == "f":
                feature.float_list.value.extend(cell)
            else:
                feature.int64_list.value.extend(cell)
    return strings([example.SerializeToString() for example in examples])
