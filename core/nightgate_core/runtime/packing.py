"""Our exports' `packed` signature: all numbers in one tensor and all text in another.

Each tensor fed to TensorFlow has a fixed cost, which for a few rows exceeds the model's own.
"""

from collections.abc import Mapping

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.errors import invalid
from nightgate_core.runtime.string_records import plain_strings

PACKED_SIGNATURE = "packed"


class Packing:
    def __init__(self, schema: Schema) -> None:
        self.numbers = [column for column in schema.columns if column.kind == "number"]
        self.texts = [column for column in schema.columns if column.kind != "number"]
        groups = {"numbers": self.numbers, "texts": self.texts}
        self._groups = {alias: columns for alias, columns in groups.items() if columns}

    def pack(self, inputs: Mapping[str, Array]) -> Tensors:
        first = next(iter(self._groups.values()))[0].name
        rows = len(inputs[first]) if inputs[first].ndim else 1
        packed = {}
        for alias, columns in self._groups.items():
            parts = []
            for column in columns:
                array, width = inputs[column.name], column.width or 1
                if array.size != rows * width or (array.ndim and len(array) != rows):
                    wanted = [rows, width] if column.width else [rows]
                    raise invalid(
                        f"Input {column.name!r} has shape {list(array.shape)}, and needs {wanted}."
                    )
                parts.append(array.reshape(rows, width))
            packed[alias] = np.concatenate(parts, axis=1)
        return packed

    def unpack(self, packed: Mapping[str, Array]) -> Tensors:
        inputs = {}
        for alias, columns in self._groups.items():
            table, start = plain_strings(packed[alias]), 0
            for column in columns:
                place = slice(start, start + column.width) if column.width else start
                inputs[column.name] = table[:, place]
                start += column.width or 1
        return inputs
