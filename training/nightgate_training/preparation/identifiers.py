"""Finds the columns that are no input, but name a row or the entity that it belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.tables import Table

MAX_IDENTIFIERS = 4  # Each is hashed in every row, and a table seldom has more.
_MAX_LOOKED_AT = 32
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


def first_cells(table: Table, name: str) -> pl.Series:
    """The first cells that are not missing, as text. There are none if it cannot be read so."""
    try:
        for frame in table.batches([Column(name, "category")]):
            if len(cells := frame[name].drop_nulls()):
                return cells.head(_HEAD_ROWS)
    except InputError:  # An ignored column need not be readable.
        pass
    return pl.Series(dtype=pl.String)


def find_identifiers(table: Table, names: Sequence[str]) -> list[Identifier]:
    """Among `names`, with those that are called ids first."""
    found = []
    for name in sorted(names, key=is_named_like_an_id, reverse=True)[:_MAX_LOOKED_AT]:
        cells = first_cells(table, name)
        if cells.n_unique() > 1 and cells.str.len_bytes().sum() <= _MAX_MEAN_LENGTH * len(cells):
            is_unique = cells.n_unique() >= _MIN_UNIQUE_SHARE * len(cells)
            found.append(Identifier(name, is_unique and is_named_like_an_id(name)))
        if len(found) == MAX_IDENTIFIERS:
            break
    return found
