"""Finds the columns that are no input, but name a row or the entity that it belongs to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.tables import Table

MAX_IDENTIFIERS = 4  # Each is hashed in every row, and a table seldom has more.
_MAX_MEAN_LENGTH = 64  # Longer cells are free text.
_MIN_UNIQUE_SHARE = 0.9  # Leaves room for a file that was loaded twice.
_HEAD_ROWS = 5000
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key)|^(customer|user|account|patient|member|client))$"
    r"|[a-z](Id|ID)$"
)


@dataclass(frozen=True)
class Identifier:
    """A column whose first cells are short and of several values."""

    name: str
    names_rows: bool  # It is called an id, and hardly any value repeats.


def is_named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def first_cells(table: Table, names: Sequence[str]) -> dict[str, pl.Series]:
    """The first cells of each column that are not missing, as text."""
    found = {name: pl.Series(dtype=pl.String) for name in names}
    try:
        for frame in table.batches([Column(name, "category") for name in names]) if names else ():
            empty = [name for name in names if found[name].is_empty()]
            found |= {name: frame[name].drop_nulls().head(_HEAD_ROWS) for name in empty}
            if not any(cells.is_empty() for cells in found.values()):
                break
    except InputError:  # An ignored column need not be readable, and then counts as empty.
        for name in names if len(names) > 1 else ():
            found |= first_cells(table, [name])
    return found


def find_identifiers(heads: Mapping[str, pl.Series]) -> list[Identifier]:
    """From the first cells of some columns. Those that are called ids come first."""
    found = [
        Identifier(name, is_named and cells.n_unique() >= _MIN_UNIQUE_SHARE * len(cells))
        for is_named in (True, False)
        for name, cells in heads.items()
        if is_named_like_an_id(name) == is_named and cells.n_unique() > 1
        if cells.str.len_bytes().sum() <= _MAX_MEAN_LENGTH * len(cells)
    ]
    return found[:MAX_IDENTIFIERS]
