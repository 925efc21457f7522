"""Reads a table export's sampled traffic as columns of its table, whichever route it came by."""

import math

import numpy as np

from nightgate_core.data.rows import take
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.schema import PREDICTION_OUTPUT, PROBABILITIES_OUTPUT, Column
from nightgate_core.data.tensors import Array, Tensors, strings
from nightgate_core.versions.manifest import Manifest
from nightgate_proto.tensor_pb2 import Example, Feature
from nightgate_serving.ipc.messages import SampledRows

_MAX_EXAMPLES = 200  # Of one sample. Parsing them in Python is slow.
# What the classify and regress signatures call the default signature's outputs.
_OUTPUT_NAMES = {"scores": PROBABILITIES_OUTPUT, "outputs": PREDICTION_OUTPUT}


class TableRows:
    """Gives the drift checks the same columns for predict, classify and regress calls."""

    def __init__(self, manifest: Manifest) -> None:
        # Dates always move on, so they are not watched.
        self._columns = [column for column in manifest.schema.columns if column.kind != "date"]

    def read(self, sampled: SampledRows, outputs: Tensors) -> tuple[SampledRows, Tensors, Tensors]:
        """The rows that could be read, their watched inputs, and their outputs."""
        if sampled.signature == DEFAULT_SIGNATURE:
            return sampled, {c.name: sampled.inputs[c.name] for c in self._columns}, outputs
        if sampled.whole or sampled.inputs.keys() != {"inputs"}:
            return sampled.only(slice(0)), {}, {}
        rows = slice(None, None, math.ceil(len(sampled) / _MAX_EXAMPLES))
        sampled, renamed = sampled.only(rows), {}
        for name, cells in take(outputs, rows).items():
            output, bracket, rest = name.partition("[")
            renamed[_OUTPUT_NAMES.get(output, output) + bracket + rest] = cells
        # The model has answered them, so they parse.
        examples = [Example.FromString(each).features.feature for each in sampled.inputs["inputs"]]
        inputs = {c.name: _cells(c, [each[c.name] for each in examples]) for c in self._columns}
        return sampled, inputs, renamed


def _cells(column: Column, features: list[Feature]) -> Array:
    values = [f.bytes_list.value or f.float_list.value or f.int64_list.value for f in features]
    if column.kind != "number":
        firsts = (each[0] if each else "" for each in values)
        return strings([v if isinstance(v, str | bytes) else f"{v:.17g}" for v in firsts])
    cells = column.missing(len(values))
    table = cells.reshape(len(values), -1)
    for row, (feature, each) in enumerate(zip(features, values, strict=True)):
        if len(each) == table.shape[1] and not feature.bytes_list.value:
            table[row] = np.asarray(each)
    return cells
