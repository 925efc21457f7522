"""Fits the columns of a table to a signature, and finds the prediction among its outputs."""

import math
import re
from collections.abc import Callable, Mapping

import numpy as np

from nightgate_core.data.examples import encode_examples
from nightgate_core.data.rows import join, row_count, take
from nightgate_core.data.schema import PREDICTION_OUTPUT, PROBABILITIES_OUTPUT
from nightgate_core.data.tensors import Array, Tensors, is_float, numpy_type, strings
from nightgate_core.errors import Code, InputError, StatusError, invalid
from nightgate_core.runtime.failures import without_internals
from nightgate_core.runtime.model import Signature
from nightgate_proto import tensor_pb2 as pb

_BATCH_ROWS = 4096
_USUAL_OUTPUTS = (
    PROBABILITIES_OUTPUT,
    PREDICTION_OUTPUT,
    "scores",
    "predictions",
    "outputs",
    "logits",
)
_WANTS_INT64 = re.compile(r"Key: (.+?)(?:, Index: \d+)?\.\s+Data types.*xpected type: int64")


def in_batches(run: Callable[[Tensors], Tensors], columns: Mapping[str, Array]) -> Tensors:
    parts = []
    for start in range(0, row_count(columns) or 1, _BATCH_ROWS):
        batch = take(columns, slice(start, start + _BATCH_ROWS))
        try:
            parts.append(run(batch))
        except StatusError as error:
            if error.code != Code.INVALID_ARGUMENT:
                raise
            raise InputError(
                f"The rows do not fit the model. {without_internals(error.message)}"
            ) from error
        if row_count(parts[-1]) != row_count(batch):
            raise InputError("The model's outputs do not have one entry for each row.")
    return join(parts)


def main_output(outputs: Mapping[str, Array]) -> Array:
    array = outputs[main_output_name(outputs)]
    return array.reshape(len(array), -1).astype(np.float64)


def main_output_name(outputs: Mapping[str, Array]) -> str:
    floats = [name for name, array in outputs.items() if is_float(array.dtype)]
    chosen = floats if len(floats) == 1 else [name for name in _USUAL_OUTPUTS if name in floats]
    if not chosen:
        raise InputError(
            f"Cannot tell which output is the prediction among: {', '.join(outputs)}. "
            f"Export one float output, or name it one of: {', '.join(_USUAL_OUTPUTS)}."
        )
    return chosen[0]


def signature_inputs(signature: Signature, columns: Mapping[str, Array]) -> Tensors:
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
