"""Writes the answer to `/invocations` as JSON, or with one line for each row for a batch job."""

import csv
import io

import numpy as np

from nightgate_core.data.rows import row_count
from nightgate_core.data.tensors import Array, Tensors, as_text, strings
from nightgate_core.errors import invalid
from nightgate_serving.protocols.tf_serving import json_answers


def as_json(outputs: Tensors) -> bytes:
    """Whatever the request's form, MLflow's clients look for `predictions`."""
    if row_count(outputs) is not None:
        return json_answers.by_row(outputs)
    return json_answers.columnar(outputs).replace(b'"outputs"', b'"predictions"', 1)


def as_json_lines(outputs: Tensors) -> bytes:
    _check_rows(outputs)
    start, end = len(b'{"predictions":['), -len(b"]}")
    return b"".join([row[start:end] + b"\n" for row in json_answers.each_by_row(outputs, None)])


def as_csv(outputs: Tensors) -> bytes:
    """It has no header line. The outputs are side by side, in the order of their names."""
    _check_rows(outputs)
    table = np.hstack([_cells(outputs[name]) for name in sorted(outputs)])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(table.tolist())
    return text.getvalue().encode()


def _check_rows(outputs: Tensors) -> None:
    if not row_count(outputs):
        raise invalid("The outputs do not have one entry for each row. Accept application/json.")


def _cells(array: Array) -> Array:
    table = array.reshape(len(array), -1)
    if array.dtype.hasobject:
        return strings(list(map(as_text, table.ravel().tolist()))).reshape(table.shape)
    return table.astype(str).astype(object)
