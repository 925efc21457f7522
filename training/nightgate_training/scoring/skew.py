"""Finds skewed rows: those whose served answer is not what the same version gives for the table.

The two differ only if the caller sent other values than the table holds. Drift tests cannot see
that when the caller's values look usual.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.tensors import Array
from nightgate_core.errors import NightgateError
from nightgate_core.printable import listed
from nightgate_core.runtime.adapter import open_adapter
from nightgate_core.versions.store import VersionStore
from nightgate_training.features.encoding import read_features
from nightgate_training.scoring.joining import HashIndex, IdIndex, Joined, text_hashes
from nightgate_training.tables.arrays import to_tensors
from nightgate_training.tables.reading import View
from nightgate_training.tables.table import Table

# Of a probability, or of the label's deviation. This is far above float32 rounding.
MAX_GAP = 1e-3
_MAX_CELLS = (
    10_000_000  # The inputs of the rows are kept in memory, so only the latest are checked.
)


def served_gaps(
    store: VersionStore,
    table: Table,
    ids: Column,
    index: IdIndex,
    joined: Joined,
    schema: Schema,
    notes: list[str],
) -> Array:
    """For each answer, how far it is from the table's, in each output. NaN if it is unchecked."""
    gaps = np.full(joined.predictions.shape, np.nan)
    columns, versions = _usable_versions(store, table, np.unique(joined.versions).tolist(), notes)
    # Where rows share an id, nothing says which of them the caller meant.
    places = np.flatnonzero(np.isin(joined.versions, versions) & index.is_unique[joined.rows])
    if not len(places):
        return gaps
    places = places[-_MAX_CELLS // sum(column.width or 1 for column in columns) :]
    wanted = index.hashes[joined.rows[places]]
    if features := read_features(store.locate(versions[0])):
        table.add_missing_words(features.missing_words)
    frame, hashes = _rows_with(wanted, table, ids, columns)
    rows = HashIndex(hashes, np.arange(len(hashes))).find(wanted)
    places, rows = places[rows >= 0], rows[rows >= 0]
    for number in versions:
        if (is_own := joined.versions[places] == number).any():
            model, own = open_adapter(store.locate(number)), places[is_own]
            assert model.manifest
            inputs = to_tensors(frame[rows[is_own]], model.manifest.schema.columns)
            again = model.predictions(model.served_outputs(inputs), schema)
            gaps[own] = np.abs(again - joined.predictions[own])
    return gaps


def _usable_versions(
    store: VersionStore, table: Table, numbers: Iterable[int], notes: list[str]
) -> tuple[list[Column], list[int]]:
    """Those that are still stored and whose inputs the table has, newest first, and the inputs."""
    columns, usable, absent = dict[str, Column](), [], dict[str, None]()
    stored = store.scan().versions
    for number in sorted(set(numbers).intersection(stored), reverse=True):
        if (version := store.describe(number)).fault or not version.schema:
            continue
        own = version.schema.columns
        lacking = dict.fromkeys(column.name for column in own if not table.find(column.name))
        absent |= lacking
        is_alike = all(
            (c.kind, c.width) == ((k := columns.get(c.name, c)).kind, k.width) for c in own
        )
        if is_alike and not lacking:
            columns = {column.name: column for column in own} | columns
            usable.append(number)
    if absent:
        notes.append(f"To find skewed rows, the table also needs: {listed(list(absent))}.")
    return list(columns.values()), usable


def _rows_with(
    wanted: Array, table: Table, ids: Column, columns: list[Column]
) -> tuple[pl.DataFrame, Array]:
    frames, hashes, known = [], [], pl.Series(wanted).implode()
    for frame, beside in table.views([View(columns, ()), View([ids], ())]):
        found = pl.Series(text_hashes(beside[ids.name]))
        frames.append(frame.filter(is_wanted := found.is_in(known)))
        hashes.append(found.filter(is_wanted))
    if not frames:
        raise NightgateError(f"No row of {table.files[0]} has inputs that can be read.")
    return pl.concat(frames), pl.concat(hashes).to_numpy()
