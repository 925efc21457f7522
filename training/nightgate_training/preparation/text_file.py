"""Keeps a table's free text in a temporary file, so that its records can have a fixed size."""

import os
from typing import IO

import numpy as np
import polars as pl

from nightgate_core.data.tensors import Array
from nightgate_core.data.text import MAX_CHARACTERS


class TextFile:
    """Texts, each known by its span: where its bytes start and end."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def append(self, cells: pl.Series) -> Array:
        """The spans, as [rows, 2]. Only as much of a text is kept as a model reads."""
        cells = cells.fill_null("").str.head(MAX_CHARACTERS)
        lengths = cells.str.len_bytes().to_numpy().astype(np.int64)
        ends = self._file.tell() + lengths.cumsum()
        self._file.write(cells.str.join("").item().encode())
        self._file.flush()
        return np.column_stack([ends - lengths, ends])

    def read(self, spans: Array) -> pl.Series:
        file = self._file.fileno()
        cells = [os.pread(file, end - start, start) for start, end in spans.tolist()]
        return pl.Series(cells, dtype=pl.Binary).cast(pl.String)
