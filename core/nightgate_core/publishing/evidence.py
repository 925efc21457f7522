"""What a trainer gives the gate to judge an export by."""

from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np

from nightgate_core.data.rows import distinct_rows, take
from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.gate.data import label_sizes
from nightgate_core.gate.labelled import Labelled
from nightgate_core.gate.periods import Periods
from nightgate_core.gate.slices import as_numbers
from nightgate_core.statistics.distribution import describe
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.current import LocalVersion
from nightgate_core.versions.manifest import Manifest, Sources, SplitFacts, TableFacts
from nightgate_core.versions.quality import Threshold


@dataclass(frozen=True)
class Backtest:
    """Rows that a second fit left out, such as the latest ones, and what that fit predicted."""

    description: str  # It follows "rows", as in "rows from day 2026-03-28 on".
    labels: Array
    weights: Array | None
    in_time_order: bool
    predictions: Array | None = None  # Known once the second fit has run.


@dataclass(frozen=True)
class LaterRows:
    """Labelled rows that came after an earlier version was trained."""

    version: LocalVersion
    columns: Tensors
    truth: Labelled


@dataclass(frozen=True)
class Evidence:
    """Held-out rows with their raw values, and facts about the table that they came from.

    Only the first three fields are needed. The more that a trainer knows, the more is checked.
    """

    schema: Schema
    table: TableFacts
    columns: Tensors
    labels: Array | None = None  # A class index for each row, or numbers as [rows, labels].
    weights: Array | None = None
    trained_predictions: Array | None = None  # What the trainer's own copy gave for these rows.
    in_time_order: bool = False  # Whether the rows are one stretch of time, and not a random draw.
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)  # See `Manifest`.
    groups: Array | None = None  # A key for each row, which the rows of one group share.
    is_learned: bool = False  # Whether the table was so small that these are the training rows.
    split: SplitFacts | None = None  # None if the user chose the rows.
    sources: Sources | None = None
    periods: Periods | None = None
    backtest: Backtest | None = None
    partial_columns: frozenset[str] = frozenset()  # The columns that some of the files lack.
    # Runs of neighbouring rows from all over the table, which show how much days usually differ.
    runs: Tensors | None = None
    slices: Tensors = field(default_factory=dict)  # The held-out rows' cells in each `--slice`.
    threshold: Threshold | None = None
    later: tuple[LaterRows, ...] = ()  # These are for the track record, and not for the verdict.

    @cached_property
    def facts(self) -> TableFacts:
        """`table`, completed from the held-out labels."""
        if self.schema.classes or self.labels is None or self.table.label_sizes:
            return self.table
        sizes = label_sizes(self.labels.reshape(len(self.labels), -1))
        return msgspec.structs.replace(self.table, label_sizes=sizes)

    @cached_property
    def truth(self) -> Labelled | None:
        if self.labels is None:
            return None
        return Labelled.of(
            self.schema,
            self.table,
            self.labels,
            self.weights,
            in_time_order=self.in_time_order,
            groups=self.groups,
        )

    def columns_for(self, other: Manifest | None) -> Tensors:
        """`columns`, and any slice that the candidate no longer takes and another version does.

        Without its cells that version would lose on the slice too, and hide the candidate's loss.
        """
        found = dict(self.columns)
        for column in other.schema.columns if other else ():
            if column.name not in found and (cells := self.slices.get(column.name)) is not None:
                if column.kind in ("category", "text"):
                    found[column.name] = cells
                elif column.kind == "number" and (numbers := as_numbers(cells)) is not None:
                    found[column.name] = numbers.astype(np.float32)
        return found

    @cached_property
    def distinct(self) -> Array:
        return distinct_rows(self.columns)

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        """They count distinct rows, because that is how the server counts live ones."""
        return {name: describe(cells) for name, cells in take(self.columns, self.distinct).items()}
