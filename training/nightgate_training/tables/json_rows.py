"""Reads rows that are JSON objects: one on each line, or all in one array."""

import abc
import json
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import orjson
import polars as pl

from nightgate_core.data.values import MAX_EXACT_FLOAT
from nightgate_core.errors import InputError
from nightgate_core.printable import shown
from nightgate_training.tables.source import CHUNK_BYTES, PLACE, Joined, Source

# An object with more keys than this, over the whole file, maps ids or words and has no columns.
MAX_FIELDS = 1000
_ARRAY_CHUNK_ROWS = 20_000
_PLAIN_TYPES: list[tuple[set[type], type[pl.DataType]]] = [
    ({str}, pl.String),
    ({int}, pl.Int128),
    ({float}, pl.Float64),
]

Row = dict[str, Any]


class _JsonSource(Source):
    """Key `city` of the object `address` is the column `address.city`."""

    is_sparse = True
    _maps: Collection[str] = ()  # Objects that are read whole, as text.

    @abc.abstractmethod
    def _rows(self) -> Iterator[dict[int, Row]]:
        """A chunk of flattened rows at a time, by their place in the file."""

    @cached_property
    def own_names(self) -> tuple[str, ...]:
        """From every row, because a key may first appear in the last one."""
        keys: Row = {}
        count = 0
        for rows in self._rows():
            count += len(rows)
            for row in rows.values():
                keys |= row
        if not keys:
            raise InputError(f"{self.path} is empty.")
        if count == 1 and (self.containers or any(isinstance(v, list) for v in keys.values())):
            self.notes.append(
                f"{self.path} is one JSON object, so it is one row. A table is an array of "
                "objects, as pandas writes with orient='records'."
            )
        fields = Counter(name.rpartition(".")[0] for name in keys)
        maps = {name for name in self.containers if fields[name] > MAX_FIELDS}
        self._maps, prefixes = maps, tuple(f"{name}." for name in maps)
        self.containers -= maps
        return tuple(name for name in keys if not name.startswith(prefixes))

    def own_chunks(self, names: list[str]) -> Iterator[pl.DataFrame]:
        for rows in self._rows():
            places = pl.Series(list(rows), dtype=pl.Int64)
            yield pl.DataFrame(self._columns(list(rows.values()), names) | {PLACE: places})

    def _columns(self, rows: list[Row], names: list[str]) -> dict[str, pl.Series]:
        try:
            return {name: _column([row.get(name) for row in rows]) for name in names}
        except (UnicodeError, OverflowError, TypeError) as error:
            raise InputError(f"{self.path} has a value that cannot be read: {error}.") from error

    def _flatten(self, row: Row) -> None:
        objects = [(name, value) for name, value in row.items() if isinstance(value, dict)]
        for name, fields in objects:  # The list grows as nested objects are met.
            if name in self._maps:
                continue
            self.containers.add(name)
            for key, value in fields.items():
                row.setdefault(f"{name}.{key}", value)
                if isinstance(value, dict):
                    objects.append((f"{name}.{key}", value))


class JsonLinesSource(_JsonSource):
    """A file with one JSON object on each line."""

    @property
    def shape(self) -> Hashable:
        return frozenset(self.own_names)

    @classmethod
    def join(cls, sources: Sequence[Self], names: list[str]) -> Joined:
        files = [[row for rows in source._rows() for row in rows.values()] for source in sources]
        rows = [row for file in files for row in file]
        return Joined(sources[0]._columns(rows, names), list(map(len, files)))

    def _rows(self) -> Iterator[dict[int, Row]]:
        place = 0
        with self.open_text() as stream:
            while lines := stream.readlines(CHUNK_BYTES):
                rows, faults = {}, {}
                for line in lines:
                    place += 1
                    if isinstance(row := _decoded(line), dict):
                        rows[place] = row
                        if line.rfind("{") > 0:
                            self._flatten(row)
                    elif line.strip():
                        faults[place] = line
                if faults:
                    self.reject(
                        list(faults),
                        f"{shown(next(iter(faults.values())).strip())} is not a whole JSON object. "
                        "A JSON table has one object on each line, or is one array of objects.",
                        among=len(lines),
                    )
                yield rows


class JsonArraySource(_JsonSource):
    """A file that is one JSON array of objects. It is held in memory while it is read."""

    unit = "row"

    def _rows(self) -> Iterator[dict[int, Row]]:
        with self.open_text() as stream:
            text = stream.read()
        try:
            items = json.loads(text)  # Unlike orjson, it takes the NaN that Python writes.
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.path} is not valid JSON: {error}.") from error
        for start in range(0, len(items), _ARRAY_CHUNK_ROWS):
            chunk = dict(enumerate(items[start : start + _ARRAY_CHUNK_ROWS], start + 1))
            if faults := [place for place, row in chunk.items() if not isinstance(row, dict)]:
                fault = f"{shown(chunk[faults[0]])} is not a JSON object."
                self.reject(faults, fault, among=len(chunk))
            rows = {place: row for place, row in chunk.items() if isinstance(row, dict)}
            for row in rows.values():
                self._flatten(row)
            yield rows


def _decoded(line: str) -> object:
    try:
        return orjson.loads(line)
    except ValueError:
        try:
            row = json.loads(line)  # It takes the NaN that Python writes, and orjson does not.
            return row if orjson.dumps(row) else None
        except (ValueError, TypeError, RecursionError):
            return None


def _column(cells: list[Any]) -> pl.Series:
    types = set(map(type, cells)) - {type(None)}
    for allowed, dtype in _PLAIN_TYPES:
        if types <= allowed:
            return pl.Series(cells, dtype=dtype)
    if types == {int, float}:
        numbers = pl.Series(cells, dtype=pl.Float64)
        # Long ids beside a NaN become text instead, which keeps their digits.
        if not (numbers.fill_nan(None).abs() >= MAX_EXACT_FLOAT).any():
            return numbers
    text = [c if c is None or isinstance(c, str) else orjson.dumps(c).decode() for c in cells]
    return pl.Series(text, dtype=pl.String)
