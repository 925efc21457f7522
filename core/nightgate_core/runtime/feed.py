"""A request's inputs in the form that is handed to TensorFlow."""

from collections.abc import Callable, Sequence

import numpy as np

from nightgate_core.data import rows
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.runtime.model import Signature
from nightgate_core.runtime.string_records import plain_strings


class Feed:
    """Encoded inputs, which can be cut into rows, joined and run.

    The arrays inside may be packed, and may hold pointers that mean nothing in another process.
    So they stay private: whoever wants to read, log or send the values calls `inputs`.
    """

    __slots__ = ("_arrays", "_decode", "rows")

    def __init__(
        self, arrays: Tensors, decode: Callable[[Tensors], Tensors] | None = None, count: int = 0
    ) -> None:
        """`count` is the number of rows, if it is known already."""
        self._arrays, self._decode = arrays, decode
        # None if the inputs have no first dimension in common.
        self.rows = count or rows.row_count(arrays)

    def __bool__(self) -> bool:
        return bool(self._arrays)

    @property
    def nbytes(self) -> int:
        return sum([array.nbytes for array in self._arrays.values()])

    @property
    def row_form(self) -> object:
        """Equal for two feeds whose rows have the same types and shapes."""
        return rows.row_form(self._arrays)

    def inputs(self) -> Tensors:
        """Ordinary arrays, under the names that the caller used."""
        return self._decode(self._arrays) if self._decode else self._arrays

    def run(self, signature: Signature, wanted: Sequence[str]) -> Tensors:
        return signature.run(self._arrays, wanted)

    def take(self, chosen: Array | slice) -> "Feed":
        return Feed(rows.take(self._arrays, chosen), self._decode)

    def stacked(self) -> "Feed":
        """The whole of an unpacked feed as one row."""
        return Feed(rows.stacked(self._arrays))

    @staticmethod
    def join(feeds: Sequence["Feed"]) -> "Feed":
        arrays = {}
        for name in feeds[0]._arrays:
            parts = [feed._arrays[name] for feed in feeds]
            try:
                arrays[name] = np.concatenate(parts, casting="no")
            except TypeError:  # Some hold string records, and others hold text too long for one.
                arrays[name] = np.concatenate(list(map(plain_strings, parts)))
        return Feed(arrays, feeds[0]._decode)
