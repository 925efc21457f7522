"""Reads each body that `/invocations` takes, as the `:predict` request that means the same.

The values are then checked by the reader of `:predict`, so both routes give a row one answer.
"""

import csv
import io
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from nightgate_core.data.tensors import is_float, numpy_type
from nightgate_core.data.values import FLAG_WORDS, MISSING_SPELLINGS
from nightgate_core.errors import invalid
from nightgate_core.runtime.adapter import ModelAdapter, TableAdapter
from nightgate_serving.protocols.tf_serving.json_values import kind_of, parse_json

Request = dict[str, Any]

_KEYS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_MISSING = frozenset(MISSING_SPELLINGS)
_MAX_QUOTED_CHARACTERS = 40


def from_json(body: bytes, adapter: ModelAdapter) -> Request:
    """MLflow's four forms, or the bare list of rows that SageMaker's TensorFlow container takes."""
    request = parse_json(body)
    if isinstance(request, list):
        return {"instances": request}
    keys = [key for key in _KEYS if key in request] if isinstance(request, dict) else []
    if len(keys) != 1:
        raise invalid(f"The body must be an object with exactly one of: {', '.join(_KEYS)}.")
    naming = {"signature_name": request.get("signature_name", "")}
    content = request[keys[0]]
    if keys[0] in ("instances", "inputs"):
        # MLflow's clients send a list of rows under either name.
        is_rows = isinstance(content, list) and bool(content) and _is_record(content[0])
        return naming | {"instances" if is_rows else keys[0]: content}
    if naming["signature_name"]:
        raise invalid('A data frame goes to the default signature. Send "instances" to another.')
    return (
        _from_records(content, adapter) if "records" in keys[0] else _from_split(content, adapter)
    )


def from_json_lines(body: bytes, adapter: ModelAdapter) -> Request:
    return {"instances": [parse_json(line) for line in body.splitlines() if line.strip()]}


def from_csv(body: bytes, adapter: ModelAdapter, has_header: bool | None = None) -> Request:
    """MLflow sends a header line and SageMaker sends none, so by default the first line decides."""
    try:
        text = io.StringIO(body.decode("utf-8-sig"), newline="")
        lines = list(csv.reader(text, strict=True))
    except (UnicodeDecodeError, csv.Error) as error:
        raise invalid(f"The body is not valid CSV in UTF-8: {error}.") from error
    rows = [line for line in lines if line]
    # Answers are matched to rows by their order, so to skip a row would shift all that follow.
    if rows and len(rows[0]) == 1 and not all(lines[: len(rows)]):
        raise invalid(
            "The body has one column, so a blank line could be a row with a missing value. "
            'Write "" for such a row, or remove the line.'
        )
    names = [cell.strip() for cell in rows[0]] if rows else []
    if has_header is None:
        if min(len(rows), len(names)) > 1 and names == list(map(str, range(len(names)))):
            raise invalid(
                "The first line could be a row, or the numbers that pandas gives to columns. "
                "Send Content-Type: text/csv; header=present, or header=absent."
            )
        has_header = _is_header(names, adapter)
    return _from_table(names if has_header else None, rows[has_header:], adapter, _from_text)


def _is_record(value: object) -> bool:
    return isinstance(value, dict) and "b64" not in value


def _from_records(records: Any, adapter: ModelAdapter) -> Request:
    if not (isinstance(records, list) and records and all(isinstance(r, dict) for r in records)):
        raise invalid("dataframe_records must be a list of at least one object.")
    if isinstance(adapter, TableAdapter):  # Its rows may differ in the fields that it ignores.
        return {"instances": records}
    names = list(records[0])
    if any(record.keys() != records[0].keys() for record in records):
        raise invalid("All of dataframe_records must have the same fields.")
    rows = [[record[name] for name in names] for record in records]
    return _from_table(names, rows, adapter, _from_frame)


def _from_split(frame: Any, adapter: ModelAdapter) -> Request:
    rows = frame.get("data") if isinstance(frame, dict) else None
    if not (isinstance(rows, list) and all(isinstance(row, list) for row in rows)):
        raise invalid('dataframe_split must be an object whose "data" is a list of rows.')
    names = frame.get("columns")
    if not isinstance(names, list | None):
        raise invalid(f'The "columns" of dataframe_split must be a list, not {kind_of(names)}.')
    return _from_table(names and list(map(str, names)), rows, adapter, _from_frame)


def _from_table(
    names: list[str] | None,
    rows: list[list[Any]],
    adapter: ModelAdapter,
    read: Callable[[ModelAdapter, str, list[Any]], list[Any]],
) -> Request:
    """Without `names`, the cells are in the order of the model's columns."""
    if not rows:
        raise invalid("The body has no rows.")
    inputs, widths = adapter.signature.inputs, {}
    if _takes_a_matrix(names or [], adapter):
        (alias,) = inputs
        _check_lengths(rows, len(names or rows[0]), "as the first line has")
        table = [read(adapter, alias, row) for row in rows]
        is_flat = len(rows[0]) == 1 and len(inputs[alias].shape or ()) == 1
        return {"inputs": [row[0] for row in table] if is_flat else table}
    if names:
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise invalid(f"The column {repeated[0]!r} is given twice.")
        _check_lengths(rows, len(names), "one for each name")
    elif isinstance(adapter, TableAdapter):
        widths = {column.name: column.width or 0 for column in adapter.schema.columns}
        names = [name for name, width in widths.items() for _ in range(width or 1)]
        _check_lengths(rows, len(names), f"as no columns are named: {', '.join(widths)}")
    else:
        raise invalid(f"The columns need names. The model's inputs are: {', '.join(inputs)}.")
    columns: dict[str, list[Any]] = {}
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        columns.setdefault(name, []).append(read(adapter, name, list(cells)))
    return {
        "inputs": {
            name: _as_rows(parts) if widths.get(name) or _is_one_wide(name, adapter) else parts[0]
            for name, parts in columns.items()
        }
    }


def _takes_a_matrix(names: Sequence[str], adapter: ModelAdapter) -> bool:
    """As in `nightgate predict`, a lone input that no column is named for takes them all."""
    inputs = adapter.signature.inputs
    is_lone = len(inputs) == 1 and not isinstance(adapter, TableAdapter)
    return is_lone and inputs.keys().isdisjoint(names)


def _is_one_wide(name: str, adapter: ModelAdapter) -> bool:
    """Keras declares a column as [N, 1]."""
    spec = adapter.signature.inputs.get(name)
    return bool(spec and spec.shape and spec.shape[1:] == (1,))


def _as_rows(columns: list[list[Any]]) -> list[Any]:
    if len(columns) == 1 and isinstance(columns[0][0], list):
        return columns[0]
    return list(map(list, zip(*columns, strict=True)))


def _check_lengths(rows: list[list[Any]], length: int, reason: str) -> None:
    for number, row in enumerate(rows, 1):
        if len(row) != length:
            raise invalid(f"Row {number} has {len(row)} values, and needs {length}, {reason}.")


def _is_header(cells: list[str], adapter: ModelAdapter) -> bool:
    """Half of the inputs' names are enough, so that a misspelt header is not scored as a row."""
    inputs = adapter.signature.inputs
    if 2 * len(inputs.keys() & cells) >= len(inputs):
        return True
    if not _takes_a_matrix(cells, adapter):
        return False
    (spec,) = inputs.values()
    return not numpy_type(spec.dtype).hasobject and all(map(_is_a_name, cells))


def _is_a_name(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return True
    return False


def _from_frame(adapter: ModelAdapter, name: str, cells: list[Any]) -> list[Any]:
    """A data frame writes NaN as null, and may hold flags or whole floats for any number."""
    spec = adapter.signature.inputs.get(name)
    if spec is None or isinstance(adapter, TableAdapter):  # That has rules of its own.
        return cells
    if (dtype := numpy_type(spec.dtype)).kind in "Ob":
        return cells
    if is_float(dtype):
        return [math.nan if c is None else float(c) if type(c) is bool else c for c in cells]
    return [
        int(c) if type(c) is bool or (type(c) is float and c.is_integer()) else c for c in cells
    ]


def _from_text(adapter: ModelAdapter, name: str, cells: list[str]) -> list[Any]:
    """CSV has only text, so the model's type says which cells are numbers."""
    spec = adapter.signature.inputs.get(name)
    if spec is None or (dtype := numpy_type(spec.dtype)).hasobject:
        return cells
    values: list[Any] = []
    for cell in cells:
        try:
            number = _number(cell)
        except ValueError as error:
            shown = cell[:_MAX_QUOTED_CHARACTERS]
            raise invalid(f"Input {name!r} takes numbers, and holds {shown!r}.") from error
        if dtype.kind == "b" and number in (0, 1):
            values.append(bool(number))
        elif not is_float(dtype) and number.is_integer():
            values.append(int(cell) if cell.strip().lstrip("+-").isdecimal() else int(number))
        else:
            values.append(number)
    return values


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        if (word := cell.strip()) in _MISSING:
            return math.nan
        if word.lower() in FLAG_WORDS:
            return float(FLAG_WORDS[word.lower()])
        raise
