"""Converts a batch of a table to the NumPy arrays that a model takes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import Array, Tensors


def to_tensors(frame: pl.DataFrame, columns: Sequence[Column]) -> Tensors:
    """What `serving_default` takes: float32 with NaN for missing, and text with ""."""
    return {column.name: to_array(frame[column.name]) for column in columns}


def to_array(values: pl.Series, precision: type[np.floating] = np.float32) -> Array:
    if values.dtype == pl.String:
        return _texts(values.fill_null(""))
    if isinstance(values.dtype, pl.Array):
        table = np.full((len(values), values.dtype.size), np.nan, precision)
        table[values.is_not_null().to_numpy()] = values.drop_nulls().to_numpy()
        return table
    return values.to_numpy().astype(precision)


def _texts(text: pl.Series) -> Array:
    """Equal cells share one object, which is made and hashed only once."""
    distinct = text.unique()
    if 2 * len(distinct) > len(text):
        return text.to_numpy()
    return distinct.to_numpy().take(text.cast(pl.Enum(distinct)).to_physical().to_numpy())
