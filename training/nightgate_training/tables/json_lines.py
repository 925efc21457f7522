"""JSON Lines: one object a line."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import orjson
import polars as pl

from nightgate_core.errors import InputError
from nightgate_training.tables.source import CHUNK_BYTES, PLACE, Source, shown

_PLAIN_TYPES: list[tuple[set[type], type[pl.DataType]]] = [
    ({str}, pl.String),
    ({int}, pl.Int128),
    ({int, float}, pl.Float64),
]


class JsonLinesSource(Source):
    is_sparse = True

    @cached_property
    def names(self) -> tuple[str, ...]:
        """From every line, because a key may first appear on the last one."""
        keys: dict[str, Any] = {}
        for rows in self._rows():
            for row in rows.values():
                keys |= row
        if not keys:
            raise InputError(f"{self.path} is empty.")
        return tuple(keys)

    def chunks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        for rows in self._rows():
            columns = {name: _column([row.get(name) for row in rows.values()]) for name in names}
            yield pl.DataFrame(columns | {PLACE: pl.Series(list(rows), dtype=pl.Int64)})

    def _rows(self) -> Iterator[dict[int, dict[str, Any]]]:
        """By line number."""
        place = 0
        with self.open_text() as stream:
            while lines := stream.readlines(CHUNK_BYTES):
                rows = {}
                for line in lines:
                    place += 1
                    if isinstance(row := _decoded(line), dict):
                        rows[place] = row
                    elif line.strip():
                        self.reject(
                            place,
                            f"{shown(line.strip())} is not a whole JSON object. "
                            "JSON Lines has one on each line.",
                        )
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
    text = [c if c is None or isinstance(c, str) else orjson.dumps(c).decode() for c in cells]
    return pl.Series(text, dtype=pl.String)
