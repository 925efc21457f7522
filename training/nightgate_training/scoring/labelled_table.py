"""Reads the labels of a table as a published version knows them, with any columns beside them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.tensors import Array
from nightgate_core.data.values import MISSING_SPELLINGS
from nightgate_core.errors import InputError
from nightgate_core.gate.labelled import Labelled
from nightgate_core.printable import listed
from nightgate_core.versions.manifest import Manifest
from nightgate_core.versions.quality import Tracking
from nightgate_training.scoring.held_out import read_labels
from nightgate_training.tables import cells
from nightgate_training.tables.arrays import to_array
from nightgate_training.tables.table import Table


class LabelColumns:
    """The columns of one table that hold a version's labels, and its weights if it has them."""

    def __init__(self, table: Table, manifest: Manifest, names: Sequence[str] = ()) -> None:
        """`names` are for a table that calls the labels something else."""
        self._manifest, schema = manifest, manifest.schema
        if not schema.labels:
            raise InputError("This version was published without --label, so it cannot be scored.")
        if names and len(set(names)) != len(schema.labels):
            raise InputError(f"Give one --label for each of: {listed(schema.labels)}.")
        self.columns = [
            Column(table.require(name), "category" if schema.classes else "number")
            for name in names or schema.labels
        ]
        weight = Tracking.of(manifest).weight_column
        if weight and table.find(weight):
            self.columns.append(Column(weight, "number"))

    def read(self, frame: pl.DataFrame, notes: list[str]) -> tuple[Labelled, Array]:
        """The labels of the rows that have one, and the places of those rows in `frame`."""
        schema, count = self._manifest.schema, len(self._manifest.schema.labels)
        own = pl.DataFrame([frame[column.name] for column in self.columns])
        labels, usable = read_labels(own[:, :count], schema.classes, "Spell them as in training.")
        weights = own[:, count].to_numpy() if own.width > count else np.ones(len(own))
        rows = np.flatnonzero(usable & (weights > 0))
        if not len(rows):
            raise InputError(f"No row has a value for {listed(own.columns)}.")
        if left_out := len(own) - len(rows):
            notes.append(
                f"Left out {left_out:,} row(s) with no label, no known class or no weight."
            )
        return Labelled.of(schema, self._manifest.table, labels[rows], weights[rows]), rows


def slice_cells(values: pl.Series, schema: Schema) -> Array:
    if values.dtype == pl.String:
        is_code = any(column.na_is_code for column in schema.columns if column.name == values.name)
        values = cells.as_text(values, [w for w in MISSING_SPELLINGS if w != "NA" or not is_code])
    return to_array(values)
