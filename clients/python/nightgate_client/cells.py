"""Converts one input's values to the array that its tensor needs, without changing any of them.

Typed values become plain text here. What that text means is left to the model.
"""

import datetime
import math
from typing import Any

import numpy as np

from nightgate_client.messages import Array

# A float tells whole numbers apart up to two to this power.
_FLOAT_BITS: dict[type, int] = {np.float16: 11, np.float32: 24}


def is_cell(value: object) -> bool:
    """Whether it is one value, and not a column or a vector."""
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def exact_array(cells: Any) -> Array:
    """NumPy's own conversion would drop time zones, and make floats of ids that have a gap."""
    if isinstance(cells, np.ndarray | np.generic):
        return np.asarray(cells)
    if not hasattr(cells, "__array__"):
        return np.array(cells, object)  # Or the 7 and the None in ["a", 7, None] would become text.
    array = np.asarray(cells)
    declared = str(getattr(cells, "dtype", None) or getattr(cells, "type", "")).lower()
    is_widened = array.dtype.kind == "f" and not ("float" in declared or "double" in declared)
    # Arrow has the first of these methods, and pandas and Polars have the second.
    as_list = getattr(cells, "to_pylist", None) or getattr(cells, "to_list", None)
    if as_list and array.ndim == 1 and (is_widened or array.dtype.kind == "M"):
        return np.fromiter(as_list(), object, len(array))
    return array


def as_numbers(cells: Any, dtype: np.dtype[Any]) -> Array:
    array = _plain_numbers(cells, np.float64 if dtype.kind == "f" else object)
    if dtype.kind == "f":
        return array.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        whole = array.astype(dtype, copy=False)
    if (changed := whole != array).any():
        raise ValueError(f"it cannot hold {array[changed].tolist()[0]!r}")
    return whole


def as_texts(cells: Any) -> Array:
    array = exact_array(cells)
    if array.dtype.kind == "M":
        array = array.astype("datetime64[s]")
    # A float32 has its own shortest spelling, which a Python float would lose.
    values = array.ravel().tolist() if array.dtype.kind not in "fm" else list(array.ravel())
    if not set(map(type, values)) <= {str, bytes}:
        values = list(map(_text, values))
    return np.fromiter(values, object, len(values)).reshape(array.shape)


def _plain_numbers(cells: Any, dtype: type) -> Array:
    try:
        array = np.asarray(cells)
    except ValueError:  # Some vectors are missing, or they differ in length.
        array = np.fromiter(cells, object, len(cells))
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "m":
        return np.asarray(array / np.timedelta64(1, "s"))
    if not array.dtype.hasobject:
        array = exact_array(cells)
    values = array.ravel().tolist()
    if vectors := [value for value in values if not is_cell(value)]:
        gap = [None] * len(vectors[0])
        rows = [_plain_numbers(gap if _is_missing(v) else v, dtype) for v in values]
        if len({row.shape for row in rows}) > 1:
            raise ValueError("its vectors differ in length")
        return np.array(rows)
    return np.array(list(map(_number, values)), dtype).reshape(array.shape)


def _number(cell: Any) -> Any:
    if _is_missing(cell):
        return math.nan
    return cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell


def _text(cell: object) -> str | bytes:
    if isinstance(cell, bytes):
        return bytes(cell)
    if _is_missing(cell):
        return ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating):
        if abs(float(cell)) >= 2 ** _FLOAT_BITS.get(type(cell), 53):
            raise ValueError(
                f"{cell} is an id or a time that lost digits when it became a float. "
                "Keep it as an integer or as text"
            )
        return str(int(cell)) if cell == int(cell) else str(cell)
    if isinstance(cell, datetime.datetime):  # An offset goes with it, for the model to honour.
        return cell.isoformat(timespec="seconds").removesuffix("T00:00:00")
    if not is_cell(cell):
        raise ValueError(f"it holds a {type(cell).__name__} in place of one value")
    return str(cell)


def _is_missing(cell: object) -> bool:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # From pandas.
        return True
    return cell == "" if isinstance(cell, str) else is_cell(cell) and bool(cell != cell)
