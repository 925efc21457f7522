"""Flattens the structs of a typed table: field `city` of `address` is the column `address.city`."""

import polars as pl

from nightgate_training.tables.source import Source


class NestedSource(Source):
    """A format whose columns have Polars types, and may be structs."""

    _paths: dict[str, tuple[str, ...]]  # For each column, the stored column and the fields in it.

    def flatten(self, schema: pl.Schema) -> tuple[str, ...]:
        """Returns the names of the columns. Call it before `stored_names` or `selected`."""
        self._paths = {}
        for name, dtype in schema.items():
            self._add((name,), dtype)
        return tuple(self._paths)

    def stored_names(self, names: list[str]) -> list[str]:
        return list(dict.fromkeys(self._paths[name][0] for name in names))

    def selected(self, stored: pl.DataFrame, names: list[str]) -> dict[str, pl.Series]:
        columns = {}
        for name in names:
            first, *fields = self._paths[name]
            columns[name] = stored[first]
            for field in fields:
                columns[name] = columns[name].struct.field(field)
        return columns

    def _add(self, path: tuple[str, ...], dtype: object) -> None:
        name = ".".join(path)
        if len(path) == 1 or name not in self._paths:  # A stored column of that name wins.
            self._paths[name] = path
        if isinstance(dtype, pl.Struct):
            self.containers.add(name)
            for field in dtype.fields:
                self._add((*path, field.name), field.dtype)
