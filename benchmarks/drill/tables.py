"""The public tables, and the nights of data that the drill cuts from them."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from nightgate_core.data.rows import take
from nightgate_core.data.schema import Column, Schema
from nightgate_core.publishing.evidence import Evidence
from nightgate_core.versions.manifest import TableFacts

LABELS = {
    "adult": "income",
    "electricity": "class",
    "letter": "letter",
    "penguins": "species",
    "california": "median_house_value",
    "bike": "cnt",
    "boston": "MEDV",
}
REGRESSIONS = ("california", "bike", "boston")
MAX_NIGHT_ROWS = 10_000


@dataclass(frozen=True)
class Table:
    name: str
    schema: Schema
    columns: dict
    labels: np.ndarray  # A class index or a number for each row.

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, rows):
        return replace(self, columns=take(self.columns, rows), labels=self.labels[rows])

    def relabelled(self, labels):
        return replace(self, labels=labels)

    def shuffled(self, seed):
        return self[np.random.default_rng(seed).permutation(len(self))]

    def frame(self):
        classes = self.schema.classes
        labels = np.array(classes)[self.labels] if classes else self.labels
        cells = self.columns | {self.schema.labels[0]: labels}
        return pl.DataFrame({name: column.tolist() for name, column in cells.items()})


def read_table(data, name):
    """The training rows and then the test rows, so a table in time order stays so."""
    files = [next((data / name).glob(f"*{part}.csv*")) for part in ("train", "test")]
    frames = [pl.read_csv(file, null_values="NA", infer_schema_length=None) for file in files]
    frame, label = pl.concat(frames, how="vertical_relaxed"), LABELS[name]
    columns = {
        cells.name: cells.cast(pl.Float32).to_numpy()
        if cells.dtype.is_numeric()
        else cells.fill_null("").to_numpy()
        for cells in frame.drop(label)
    }
    kinds = tuple(
        Column(key, "category" if cells.dtype.hasobject else "number")
        for key, cells in columns.items()
    )
    if name in REGRESSIONS:
        labels = frame[label].cast(pl.Float64).to_numpy()
        return Table(name, Schema(kinds, "regression", (label,)), columns, labels)
    classes, labels = np.unique(frame[label].cast(pl.String).to_numpy(), return_inverse=True)
    return Table(name, Schema(kinds, "classification", (label,), tuple(classes)), columns, labels)


@dataclass(frozen=True)
class Night:
    """One night's table. As in the trainer, a row that is held out stays so as the table grows."""

    table: Table
    latest_rows: int = 0  # Holds out these, in place of every tenth row.

    @property
    def is_held_out(self):
        places = np.arange(len(self.table))
        return places >= len(places) - self.latest_rows if self.latest_rows else places % 10 == 0

    @property
    def training(self):
        return self.table[~self.is_held_out]

    @property
    def held_out(self):
        return self.table[self.is_held_out]

    def evidence(self):
        schema, labels, held_out = self.table.schema, self.table.labels, self.held_out
        if schema.classes:
            shares = np.bincount(labels, minlength=len(schema.classes)) / len(labels)
            facts = TableFacts(len(labels), tuple(shares.tolist()))
        else:
            facts = TableFacts(len(labels), (float(labels.mean()),), (float(labels.std()),))
        return Evidence(
            schema, facts, held_out.columns, held_out.labels, in_time_order=self.latest_rows > 0
        )


def night_and_traffic(table, seed, max_rows=MAX_NIGHT_ROWS):
    """No version trains on the traffic or is published on it."""
    table = table.shuffled(seed)
    rows = min(max_rows, len(table) * 7 // 10)
    return Night(table[:rows]), table[rows:]
