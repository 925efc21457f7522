"""Rows, columns, arrays and data frames as the tensors that a signature takes."""

import datetime
import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nightgate_client.errors import invalid
from nightgate_client.messages import Array, Signature, Tensors, TensorSpec, numpy_type


def to_tensors(data: Any, signature: Signature) -> Tensors:
    """Columns that the model does not take are not sent."""
    columns = _columns(data, signature)
    return {name: _tensor(name, cells, signature.inputs[name]) for name, cells in columns.items()}


def _columns(data: Any, signature: Signature) -> dict[str, Any]:
    inputs = signature.inputs
    if isinstance(data, Mapping):
        names = _wanted(data.keys(), signature)
        is_row = any(inputs[name].shape != () and _is_cell(data[name]) for name in names)
        return {n: [data[n]] if is_row and inputs[n].shape != () else data[n] for n in names}
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        try:
            return {n: [row[n] for row in data] for n in _wanted(data[0].keys(), signature)}
        except KeyError as error:
            raise invalid(f"Some rows lack {error}. Give None for a value not known.") from None
        except TypeError:
            raise invalid("The first row is a mapping, so every row must be one.") from None
    if names := _column_names(data):
        if len(inputs) == 1 and not inputs.keys() <= set(names):  # The model takes one matrix.
            return dict.fromkeys(inputs, np.column_stack([_array(data[name]) for name in names]))
        return {name: data[name] for name in _wanted(names, signature)}
    if len(inputs) == 1:
        return dict.fromkeys(inputs, data)
    if isinstance(data, Sequence) and not data:
        return dict.fromkeys(inputs, ())
    raise invalid(
        f"The model takes named inputs: {', '.join(inputs)}. "
        f"Pass a dict, a list of dicts or a data frame, not a {type(data).__name__}."
    )


def _column_names(data: Any) -> list[Any]:
    """Of a table from Arrow, pandas or Polars, or of a structured array."""
    if isinstance(data, np.ndarray):
        return list(data.dtype.names or ())
    return list(getattr(data, "column_names" if hasattr(data, "num_rows") else "columns", ()))


def _wanted(given: Collection[Any], signature: Signature) -> list[str]:
    for name in signature.inputs:
        if name not in given and name not in signature.optional_inputs:
            others = {str(other).lower(): other for other in given if other not in signature.inputs}
            close = difflib.get_close_matches(name.lower(), others, n=1)
            advice = f"Is it {others[close[0]]!r}?" if close else "Give None if it is not known."
            raise invalid(f"Input {name!r} is missing. {advice}")
    return [name for name in signature.inputs if name in given]


def _is_cell(value: object) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _array(cells: Any) -> Array:
    # As objects, because NumPy would turn the 7 and the None in ["a", 7, None] into text.
    return np.asarray(cells) if hasattr(cells, "__array__") else np.array(cells, object)


def _tensor(name: str, cells: Any, spec: TensorSpec) -> Array:
    dtype = numpy_type(spec.dtype)
    try:
        array = _texts(_array(cells)) if dtype.hasobject else _numbers(cells, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        kind = "text" if dtype.hasobject else dtype.name
        raise invalid(f"Input {name!r} takes {kind}: {error}.") from None
    shape = spec.shape
    if shape and array.ndim == len(shape) - 1:
        is_column = array.ndim == 1 and shape[1] == 1
        return array[:, None] if is_column else array[None]
    return array


def _numbers(cells: Any, dtype: np.dtype[Any]) -> Array:
    array = np.asarray(cells)
    if array.dtype.kind not in "biuf":
        plain = [np.nan if _is_missing(cell) else cell for cell in _array(cells).ravel().tolist()]
        array = np.array(plain, np.float64 if dtype.kind == "f" else object).reshape(array.shape)
    if dtype.kind == "f":
        return array.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        whole = array.astype(dtype, copy=False)
    if (changed := whole != array).any():
        raise ValueError(f"it cannot hold {array[changed].tolist()[0]!r}")
    return whole


def _texts(array: Array) -> Array:
    if array.dtype.kind == "M":
        array = array.astype("datetime64[s]")
    cells = array.ravel().tolist() if array.dtype.kind != "f" else list(array.ravel())
    if not set(map(type, cells)) <= {str, bytes}:
        cells = list(map(_text, cells))
    return np.fromiter(cells, object, len(cells)).reshape(array.shape)


def _text(cell: object) -> str | bytes:
    """Spelled as nightgate spells the same cell of a Parquet or JSON Lines file."""
    if isinstance(cell, bytes):
        return bytes(cell)
    if _is_missing(cell):
        return ""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0")
    if isinstance(cell, datetime.date):
        return cell.isoformat()[:19].removesuffix("T00:00:00")
    if not isinstance(cell, str) and not _is_cell(cell):
        raise ValueError(f"it holds a {type(cell).__name__} in place of one value")
    return str(cell)


def _is_missing(cell: object) -> bool:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # From pandas.
        return True
    return cell == "" if isinstance(cell, str) else _is_cell(cell) and bool(cell != cell)
