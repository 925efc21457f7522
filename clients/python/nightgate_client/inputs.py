"""Finds each of a model's inputs in the caller's rows, columns, array or data frame."""

import contextlib
import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nightgate_client.cells import as_numbers, as_texts, exact_array, is_cell
from nightgate_client.errors import invalid
from nightgate_client.messages import Array, Signature, Tensors, TensorSpec, numpy_type

_NO_VALUES = np.empty(0, np.float32)


def to_tensors(data: Any, signature: Signature) -> Tensors:
    """Columns that the model does not take are not sent."""
    columns = _columns(data, signature)
    for name in signature.text_inputs & columns.keys():
        columns[name] = _with_joined_tags(columns[name])
    return {name: _tensor(name, cells, signature.inputs[name]) for name, cells in columns.items()}


def with_ids(inputs: Tensors, data: Any, signature: Signature) -> Tensors:
    """Adds the model's id column, if the caller has it. Unusable ids never fail a call."""
    if not (signature.ignores_extra_inputs and (name := signature.id_column)):
        return inputs
    cells: Any = ()
    if isinstance(data, Mapping):
        cells = data.get(name, ())
    elif isinstance(data, Sequence):
        cells = [row.get(name) for row in data if isinstance(row, Mapping)]
    elif name in column_names(data):
        cells = data[name]
    elif name in getattr(getattr(data, "index", None), "names", ()):  # From pandas.
        cells = data.index.get_level_values(name)
    with contextlib.suppress(TypeError, ValueError):
        ids = as_texts([cells] if is_cell(cells) else cells)
        if ids.shape == next(iter(inputs.values())).shape[:1] and any(ids):
            return inputs | {name: ids}
    return inputs


def spare_columns(data: Any, signature: Signature) -> Tensors:
    """The names of the caller's other columns, each with no values.

    They tell the server that a new version may use those columns, and give away nothing more.
    """
    if not signature.ignores_extra_inputs:
        return {}
    first = data[0] if isinstance(data, Sequence) and data else data
    names = first if isinstance(first, Mapping) else column_names(data)
    return {n: _NO_VALUES for n in names if isinstance(n, str) and n not in signature.inputs}


def _columns(data: Any, signature: Signature) -> dict[str, Any]:
    inputs = signature.inputs
    if isinstance(data, Mapping):
        found = {n: _field(data[key], path) for n, (key, path) in _wanted(data, signature).items()}
        is_row = any(inputs[name].shape != () and is_cell(value) for name, value in found.items())
        return {n: [v] if is_row and inputs[n].shape != () else v for n, v in found.items()}
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        try:
            return {
                name: _field([row[key] for row in data], path)
                for name, (key, path) in _wanted(data[0], signature).items()
            }
        except KeyError as error:
            raise invalid(f"Some rows lack {error}. Give None for a value not known.") from None
        except TypeError:
            raise invalid("The first row is a mapping, so every row must be one.") from None
    if names := column_names(data):
        if (inputs.keys() - names).intersection(getattr(getattr(data, "index", None), "names", ())):
            names = column_names(data := data.reset_index())  # pandas holds an input as its index.
        if len(inputs) == 1 and not _locate(
            next(iter(inputs)), names
        ):  # The model takes one matrix.
            return dict.fromkeys(inputs, np.column_stack([exact_array(data[n]) for n in names]))
        return {n: _field(data[key], path) for n, (key, path) in _wanted(names, signature).items()}
    if len(inputs) == 1:
        return dict.fromkeys(inputs, data)
    if isinstance(data, Sequence) and not data:
        return dict.fromkeys(inputs, ())
    raise invalid(
        f"The model takes named inputs: {', '.join(inputs)}. "
        f"Pass a dict, a list of dicts or a data frame, not a {type(data).__name__}."
    )


def column_names(data: Any) -> list[Any]:
    """Of a table from Arrow, pandas or Polars, or of a structured array."""
    if isinstance(data, np.ndarray):
        return list(data.dtype.names or ())
    return list(getattr(data, "column_names" if hasattr(data, "num_rows") else "columns", ()))


def _wanted(given: Collection[Any], signature: Signature) -> dict[str, tuple[str, str]]:
    """For each input that was given, where it is. Raises if a required one is not there."""
    places = {}
    for name in signature.inputs:
        if place := _locate(name, given):
            places[name] = place
        elif name not in signature.optional_inputs:
            others = {str(other).lower(): other for other in given if other not in signature.inputs}
            close = difflib.get_close_matches(name.lower(), others, n=1)
            advice = f"Is it {others[close[0]]!r}?" if close else "Give None if it is not known."
            raise invalid(f"Input {name!r} is missing. {advice}")
    return places


def _locate(name: str, given: Collection[Any]) -> tuple[str, str] | None:
    """The key that holds an input, and the path within it: `home.city` may be a field of `home`."""
    key = name
    while key and key not in given:
        key = key.rpartition(".")[0]
    return (key, name[len(key) + 1 :]) if key else None


def _field(value: Any, path: str) -> Any:
    """The field of a struct, or of each in a column of them. It is missing if the struct is."""
    if not path:
        return value
    if isinstance(value, Mapping):
        place = _locate(path, value)
        return _field(value[place[0]], place[1]) if place else None
    if is_cell(value):
        if as_texts([value])[0]:
            raise invalid(f"{value!r} was given in place of an object with the field {path!r}.")
        return None
    structs = value.to_pylist() if hasattr(value, "to_pylist") else value
    return [_field(struct, path) for struct in structs]


def _with_joined_tags(cells: Any) -> Any:
    if is_cell(cells):
        return cells
    rows = cells.to_pylist() if hasattr(cells, "to_pylist") else cells
    return [
        row if is_cell(row) else f"[{','.join(tag or 'null' for tag in as_texts(list(row)))}]"
        for row in rows
    ]


def _tensor(name: str, cells: Any, spec: TensorSpec) -> Array:
    dtype = numpy_type(spec.dtype)
    try:
        array = as_texts(cells) if dtype.hasobject else as_numbers(cells, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        kind = "text" if dtype.hasobject else dtype.name
        raise invalid(f"Input {name!r} takes {kind}: {error}.") from None
    shape = spec.shape
    if shape and len(shape) == 2 and shape[1] > 1 and array.ndim == 1 and _are_gaps(cells):
        return np.repeat(array[:, None], shape[1], axis=1)  # Every row's vector is missing.
    if shape and array.ndim == len(shape) - 1:
        is_column = array.ndim == 1 and shape[1] == 1
        return array[:, None] if is_column else array[None]
    return array


def _are_gaps(cells: Any) -> bool:
    """NaN does not count, since a list of those is one vector. NAType is from pandas."""
    return all(
        type(cell).__name__ in ("NoneType", "NAType") for cell in exact_array(cells).tolist()
    )
