"""Chooses a table's inputs and their types, from a sample of its rows and what the user said."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import msgspec
import polars as pl

from nightgate_core.data.schema import Column
from nightgate_core.printable import shown
from nightgate_training.config.read_options import Kind
from nightgate_training.tables import dates, inference, zones
from nightgate_training.tables.inference import Guess, InferredColumns, override
from nightgate_training.tables.source import Source

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

ZoneFinder = Callable[[str], str | None]  # Reads a whole column for its one time zone.


def by_products(sources: Sequence[Source]) -> set[str]:
    """Columns that can be read by name, but are not the table's data.

    They are pandas' unnamed index, structs whose fields are columns, and folders such as `run=7`
    that all the files share.
    """
    values: dict[str, set[str | None]] = {}
    own: set[str] = set()
    for source in sources:
        own.update(source.own_names)
        for name, value in source.partition.items():
            values.setdefault(name, set()).add(value)
    return {
        *(name for name, seen in values.items() if len(seen) == 1 and name not in own),
        *filter(_UNNAMED_INDEX.fullmatch, own),
        *(name for source in sources for name in source.containers),
    }


def choose_columns(
    sample: Mapping[str, pl.Series],
    *,
    labels: Sequence[str],
    kinds: Mapping[str, Kind],
    index_names: Collection[str],
    find_zone: ZoneFinder,
    keep_all: bool,
    may_be_digit_dates: Collection[str],
) -> InferredColumns:
    """`sample` has the cells of each column that are not missing, and `kinds` overrides types."""
    guesses = {}
    for name, text in sample.items():
        found = inference.guess(
            name, text, is_label=name in labels, digits_may_be_dates=name in may_be_digit_dates
        )
        if kind := kinds.get(name):
            found = Guess(Column(name, kind, found.column.width if kind == "number" else None))
        elif name in index_names and found.column.kind != "date" and inference.is_near_unique(text):
            found = Guess(found.column, left_out_as="pandas stored it as the index")
        guesses[name] = _with_conventions(found, text, find_zone, is_label=name in labels)
    inputs = [found for name, found in guesses.items() if name not in labels]
    keep_all = keep_all or all(found.left_out_as for found in inputs)
    columns, notes = [], []
    for found in inputs:
        name, kind = found.column.name, found.column.kind
        if found.note:
            notes.append(found.note)
        if found.left_out_as and not keep_all:
            reason = f"{found.left_out_as} ({override(name, kind)} keeps it)"
            notes.append(f"Left out {shown(name)}: {reason}.")
        else:
            columns.append(found.column)
    notes += [guesses[name].note for name in labels if guesses[name].note]
    return InferredColumns(tuple(columns), tuple(guesses[n].column for n in labels), tuple(notes))


def continued(found: Column, earlier: Column) -> Column:
    """Tonight's column under the incumbent's name, still taking all that its callers may send."""
    zone = found.zone or (earlier.zone if earlier.digits else None)
    if found.zone and earlier.zone and zones.is_season_of(found.zone, earlier.zone):
        zone = earlier.zone
    digits, na_is_code = found.digits or earlier.digits, found.na_is_code or earlier.na_is_code
    return msgspec.structs.replace(earlier, zone=zone, digits=digits, na_is_code=na_is_code)


def _with_conventions(
    found: Guess, text: pl.Series, find_zone: ZoneFinder, *, is_label: bool
) -> Guess:
    """Adds how the table writes this column, which requests are then read by too."""
    column, note = found.column, found.note
    if column.kind == "category":
        has_codes = inference.has_place_codes(text, is_label=is_label)
        column = msgspec.structs.replace(column, na_is_code=has_codes)
    elif column.kind == "date":
        zone = zones.UTC if dates.is_unix_time(text).any() else None
        if dates.has_offset(text).any() and not (zone := find_zone(column.name)):
            several = f"{shown(column.name)} has times from several zones. Each keeps its clock."
            note = f"{note} {several}".strip()
        column = msgspec.structs.replace(column, zone=zone, digits=inference.has_digit_dates(text))
    return Guess(column, note, found.left_out_as)
