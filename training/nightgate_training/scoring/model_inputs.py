"""Matches a table's columns to what a SavedModel takes, whoever trained it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from nightgate_core.data.saved_model import TensorSpec
from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import InputError
from nightgate_core.printable import listed, shown
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.runtime.kind import is_table_export
from nightgate_proto.tensor_pb2 import DT_STRING
from nightgate_training.config.read_options import Kind
from nightgate_training.features.encoding import read_features
from nightgate_training.scoring.unseen import Unseen
from nightgate_training.tables.arrays import to_array
from nightgate_training.tables.reading import View
from nightgate_training.tables.table import Table


class ModelInputs:
    """Reads a table as the batches that one model takes, by the conventions it was trained with."""

    def __init__(
        self,
        adapter: ModelAdapter,
        table: Table,
        ignore: Collection[str],
        kinds: Mapping[str, Kind],
    ) -> None:
        """`ignore` and `kinds` matter to a model that takes all columns in one input."""
        manifest = adapter.manifest
        features = read_features(adapter.path) if is_table_export(manifest) else None
        if features:
            table.add_missing_words(features.missing_words)
        self.table = table
        self._adapter = adapter
        self._spellings = manifest.spellings if manifest else {}
        self._unseen = Unseen(features)
        self.columns = (
            manifest.schema.columns
            if manifest
            else _columns_for(adapter.signature.inputs, table, ignore, kinds)
        )

    def batches(self, beside: Sequence[Column] = ()) -> Iterator[tuple[pl.DataFrame, ...]]:
        """The model's columns, and those `beside` them."""
        # Any other model gets the text of a missing value as it was written.
        as_written = [] if self._adapter.takes_missing_values else [c.name for c in self.columns]
        own = View(self.columns, as_written)
        for frame, others in self.table.views([own, View(beside, [c.name for c in beside])]):
            respelled = pl.DataFrame(list(map(self._respelled, frame)))
            self._unseen.add(respelled)
            yield respelled, others

    @property
    def notes(self) -> list[str]:
        """Show these after a whole pass."""
        return [*self.table.notes, *self._unseen.notes]

    def tensors(self, frame: pl.DataFrame) -> Tensors:
        return {cells.name: to_array(cells, self._adapter.number_type) for cells in frame}

    def _respelled(self, cells: pl.Series) -> pl.Series:
        """An export from 0.1.0 needs help for a file's 7 to find the category "007"."""
        spellings = self._spellings.get(cells.name)
        return cells.replace(spellings) if spellings else cells


def _columns_for(
    inputs: Mapping[str, TensorSpec],
    table: Table,
    ignore: Collection[str],
    kinds: Mapping[str, Kind],
) -> tuple[Column, ...]:
    if not inputs:
        raise InputError("The model takes no inputs, so it cannot score a table.")
    (alias, spec), *others = inputs.items()
    if others or table.find(alias):
        return tuple(_named_input(name, spec) for name, spec in inputs.items())
    found = table.infer(
        ignore=ignore, overrides=kinds, keep_all=True, digits_may_be_dates=False
    ).columns
    if spec.dtype == DT_STRING:  # It takes tf.Examples. A date reaches it as it was written.
        return tuple(Column(c.name, "category") if c.kind != "number" else c for c in found)
    advice = "Name the label with --label, and leave other columns out with --ignore."
    if texts := [column.name for column in found if column.kind != "number"]:
        raise InputError(
            f"The model takes one row of numbers, {shown(alias)}, but these columns hold text: "
            f"{listed(texts)}. {advice}"
        )
    count, width = sum(column.width or 1 for column in found), _width(spec)
    if not count or width not in (None, count):
        raise InputError(
            f"The model takes {width or 'some'} number(s) a row in {shown(alias)}, and the table "
            f"gives {count}: {listed([column.name for column in found])}. {advice}"
        )
    return found


def _named_input(name: str, spec: TensorSpec) -> Column:
    if spec.dtype == DT_STRING:
        return Column(name, "category")
    width = _width(spec)
    return Column(name, "number", None if width == 1 else width)


def _width(spec: TensorSpec) -> int | None:
    """The numbers in a row, if the signature says."""
    if spec.shape is None or min(spec.shape[1:], default=1) < 0:
        return None
    return int(np.prod(spec.shape[1:]))
