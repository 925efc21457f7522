"""What a value that a caller sent means to a table export."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from nightgate_core.data.schema import Schema
from nightgate_core.data.spelling import plain_spelling
from nightgate_core.data.tensors import Tensors, as_text, strings
from nightgate_core.data.values import LOST_DIGITS_ADVICE, MAX_EXACT_FLOAT, MAX_EXACT_FLOAT32
from nightgate_core.errors import invalid

_NOT_NUMBERS = {str: "a string", list: "a list", dict: "an object"}


class TableValues:
    """Turns loosely typed values, as JSON has them, into the numbers and text of each column.

    Every reader of requests goes through here, except for plain numbers, booleans and nulls in a
    number column and strings in any other, which the quick readers pack as they are.
    """

    def __init__(self, schema: Schema, spellings: Mapping[str, Mapping[str, str]]) -> None:
        self.kinds = {column.name: column.kind for column in schema.columns}
        self._spellings = spellings
        self._widths = {column.name: column.width for column in schema.columns if column.width}
        self._dotted_names = [name for name in self.kinds if "." in name]

    def flattened(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Adds each column such as `home.city` that was sent as a field of an object."""
        for name in self._dotted_names:
            if name not in fields:
                with contextlib.suppress(KeyError):  # The caller is then told that it is missing.
                    fields[name] = _field(fields, name)
        return fields

    def regular_rows(self, column: str, rows: Any) -> Any:
        """A null in place of a vector is a vector of nulls, and a list of tags is one text."""
        if not isinstance(rows, list):
            return rows
        if self.kinds.get(column) == "text" and list in map(type, rows):
            return [_tags(column, row) if isinstance(row, list) else row for row in rows]
        if column not in self._widths:
            return rows
        gap = [None] * self._widths[column]
        return [gap if row is None else row for row in rows]

    def read(self, column: str, values: Sequence[Any]) -> Sequence[Any]:
        """Floats for a number column. Strings for any other, where containers are left alone."""
        if self.kinds[column] == "number":
            return values if set(map(type, values)) <= {float} else _numbers(column, values)
        try:
            "".join(values)  # Four times as quick as asking each value for its type.
        except TypeError:
            return [self._text(column, value) for value in values]
        return values

    def check_float32(self, column: str, values: Sequence[float]) -> None:
        """Call this before `read` for values that came as float32, which rounds far sooner."""
        if self.kinds[column] == "category":
            for value in values:
                if abs(value) >= MAX_EXACT_FLOAT32:
                    raise invalid(f"Input {column!r} holds {value!r}, {LOST_DIGITS_ADVICE}")

    def respelled(self, inputs: Tensors) -> Tensors:
        """Text that a newer version was sent, as this one would have read the same JSON."""
        changed = {
            name: strings(
                [own.get(as_text(cell), cell) for cell in cells.ravel().tolist()]
            ).reshape(cells.shape)
            for name, own in self._spellings.items()
            if (cells := inputs.get(name)) is not None and cells.dtype.hasobject
        }
        return inputs | changed

    def _text(self, column: str, value: Any) -> Any:
        if isinstance(value, str | dict | list):
            return value
        if value is None or value != value:  # NaN is how data frames spell a missing category.
            return ""
        plain = plain_spelling(value) or str(value)
        if spelling := self._spellings.get(column, {}).get(plain):
            return spelling
        is_rounded = isinstance(value, float) and abs(value) >= MAX_EXACT_FLOAT
        if is_rounded and self.kinds[column] == "category":
            raise invalid(f"Input {column!r} holds {value!r}, {LOST_DIGITS_ADVICE}")
        return plain


def _field(value: Any, path: str, *, is_column: bool = True) -> Any:
    """The field at `path` of an object, or of each in a column of them. Null has null fields."""
    if value is None or not path:
        return value
    if isinstance(value, list) and is_column:
        return [_field(item, path, is_column=False) for item in value]
    key = path if isinstance(value, dict) else ""
    while key and key not in value:
        key = key.rpartition(".")[0]
    if not key:
        raise KeyError(path)
    return _field(value[key], path[len(key) + 1 :], is_column=is_column)


def _tags(column: str, tags: list[Any]) -> str:
    """As the table reader spells a list."""
    if any(isinstance(tag, list | dict) for tag in tags):
        raise invalid(f"Input {column!r} takes text or a list of tags, and no deeper nesting.")
    plain = (tag if isinstance(tag, str) else plain_spelling(tag) or "null" for tag in tags)
    return f"[{','.join(plain)}]"


def _numbers(column: str, values: Sequence[Any]) -> list[float]:
    if wrong := [_NOT_NUMBERS[kind] for kind in set(map(type, values)) if kind in _NOT_NUMBERS]:
        raise invalid(f"Input {column!r} takes numbers, and holds {min(wrong)}.")
    try:
        return [math.nan if value is None else float(value) for value in values]
    except OverflowError as error:
        raise invalid(f"Input {column!r} holds a number out of the range of float32.") from error
