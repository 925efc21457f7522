"""Hashes of cells that are the same on every night and machine, unlike Python's or Polars's."""

import numpy as np
import polars as pl

from nightgate_core.data.tensors import Array

MISSING_TEXT = np.uint64(0)  # What `hash_texts` gives for a missing cell.


def mix(numbers: Array) -> Array:
    """SplitMix64: any change to a number changes about half of its bits."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        numbers ^= numbers >> np.uint64(shift)
        numbers *= np.uint64(factor)
    numbers ^= numbers >> np.uint64(31)
    return numbers


def number_bits(cells: Array) -> Array:
    """A whole number for each float32, the same for 0.0 and -0.0, and for every kind of NaN."""
    return np.where(np.isnan(cells), np.float32("inf"), cells + 0).view(np.uint32)


def hash_texts(cells: pl.Series) -> Array:
    """Works on all the bytes at once, since a column of ids may have millions of values."""
    cells = cells.fill_null("")
    lengths = cells.str.len_bytes().to_numpy().astype(np.int64)
    content = np.frombuffer(cells.str.join("").item().encode(), np.uint8)
    starts, present = lengths.cumsum() - lengths, lengths > 0
    weights = mix(np.arange(lengths.max(initial=0), dtype=np.uint64))
    terms = weights[np.arange(len(content)) - starts.repeat(lengths)] * content
    hashes = np.full(len(cells), MISSING_TEXT)
    hashes[present] = mix(np.add.reduceat(terms, starts[present]))
    return hashes
