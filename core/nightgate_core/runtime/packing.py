"""The layout of a table export's `packed` signature: one tensor of numbers and one of text.

Each tensor fed to TensorFlow has a fixed cost, which for a few rows exceeds the model's own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.errors import invalid
from nightgate_core.runtime.feed import Feed
from nightgate_core.runtime.string_records import plain_strings, ready_strings

PACKED_SIGNATURE = "packed"
NUMBERS, TEXTS = "numbers", "texts"


class Packing:
    """Where each column sits in the packed tensors. The export and every caller share this.

    Both tensors are [rows, cells], with the columns side by side in the schema's order.
    """

    def __init__(self, schema: Schema) -> None:
        self.numbers = [column for column in schema.columns if column.kind == "number"]
        self.texts = [column for column in schema.columns if column.kind != "number"]
        groups = {NUMBERS: self.numbers, TEXTS: self.texts}
        self.groups = {alias: columns for alias, columns in groups.items() if columns}

    def width(self, alias: str) -> int:
        return sum(column.width or 1 for column in self.groups[alias])

    def pack(self, inputs: Mapping[str, Array]) -> Feed:
        first = next(iter(self.groups.values()))[0].name
        rows = len(inputs[first]) if inputs[first].ndim else 1
        packed = {}
        for alias, columns in self.groups.items():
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
        return Feed(packed, self._unpack, rows)

    def pack_flat(self, rows: int, numbers: Array, texts: Sequence[Any]) -> Feed:
        """Packs values that are listed column after column. Raises TypeError for a non-string."""
        return self.pack_ready(rows, numbers, ready_strings(texts))

    def pack_ready(self, rows: int, numbers: Array, texts: Array) -> Feed:
        """Like `pack_flat`, for texts as `ready_strings` gives them."""
        packed = {}
        if self.numbers:
            packed[NUMBERS] = numbers.reshape(-1, rows).T
        if self.texts:
            packed[TEXTS] = texts.reshape(-1, rows).T
        return Feed(packed, self._unpack, rows)

    def _unpack(self, packed: Tensors) -> Tensors:
        inputs = {}
        for alias, columns in self.groups.items():
            table, start = plain_strings(packed[alias]), 0
            for column in columns:
                place = slice(start, start + column.width) if column.width else start
                inputs[column.name] = table[:, place]
                start += column.width or 1
        return inputs
