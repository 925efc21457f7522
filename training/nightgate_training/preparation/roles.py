"""Decides what each column is for. A retrain keeps the incumbent's inputs and their types."""

import keyword
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from msgspec import Struct

from nightgate_core.data.schema import Column, Schema
from nightgate_core.errors import InputError
from nightgate_training.config.settings import Learning
from nightgate_training.tables import Table

MAX_NUMBERED_CLASSES = 10  # Whole numbers with more values than the ten digits are a quantity.


class InheritedColumns(Struct, frozen=True):
    """What a later night takes over from this one, besides the schema."""

    key_columns: tuple[str, ...] = ()
    gate_share: float = 1.0
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class Roles:
    inputs: tuple[Column, ...]
    labels: tuple[Column, ...]  # A category for classification.
    time: Column | None
    weight: Column | None
    keys: tuple[Column, ...]  # Their cells decide whether a row is held out.
    left_out: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def is_classification(self) -> bool:
        return self.labels[0].kind == "category"

    @property
    def columns(self) -> list[Column]:
        """Each once."""
        every = (*self.inputs, *self.labels, self.time, self.weight, *self.keys)
        return list({column.name: column for column in every if column}.values())


def assign_roles(
    table: Table, learning: Learning, earlier: Schema | None, inherited: InheritedColumns
) -> Roles:
    """`earlier` is the incumbent's schema."""
    label_names = _label_names(table, learning.label)
    time_name = learning.time_column and table.require(learning.time_column)
    weight_name = learning.weight_column and table.require(learning.weight_column)
    special = [name for name in (*label_names, time_name, weight_name) if name]
    if twice := [name for name in special if special.count(name) > 1]:
        raise InputError(f"{twice[0]!r} is named twice among labels, time and weight columns.")
    ignored = {table.require(name) for name in learning.ignore} | {weight_name or label_names[0]}
    typed = {table.require(name): kind for name, kind in learning.type.items()}

    # By the table's spelling. The incumbent's own spelling is what callers use.
    known = {table.find(c.name): c for c in (earlier.columns if earlier else ())}
    kept = {
        name: column
        for name, column in known.items()
        if name and name not in (*ignored, *label_names)
        if typed.get(name, column.kind) == column.kind
    }
    still_out = {table.find(name) for name in inherited.left_out} - {*typed, *kept, *label_names}
    unwanted = {name for name in ignored | still_out if name}
    found = table.infer(
        labels=label_names,
        ignore=unwanted,
        overrides={name: column.kind for name, column in kept.items()} | typed,
    )
    is_new_width = {c.name for c in found.columns if c.width and c != kept.get(c.name, c)}
    kept = {name: column for name, column in kept.items() if name not in is_new_width}
    inputs = (*kept.values(), *(c for c in found.columns if c.name not in kept))
    if not inputs:
        raise InputError(f"{table.files[0]} has no column to learn from besides the label.")
    by_name = {table.require(column.name): column for column in inputs}
    notes = [*found.notes, *(_changes(earlier.columns, inputs) if earlier else ())]
    notes += _python_name_notes([column.name for column in inputs])
    labels = _label_columns(table, found.labels, learning, earlier, notes)
    keys = [by_name[n] for name in inherited.key_columns if (n := table.find(name)) in by_name]
    return Roles(
        inputs,
        labels,
        _time_column(table, time_name, by_name, learning) if time_name else None,
        Column(weight_name, "number") if weight_name else None,
        tuple(keys or inputs),
        tuple(n for n in table.names if n not in (*by_name, *label_names, *ignored)),
        tuple(notes),
    )


def _label_names(table: Table, given: Sequence[str]) -> list[str]:
    parts = ([name] if table.find(name) else name.split(",") for name in given)
    return [table.require(name.strip()) for names in parts for name in names]


def _changes(before: Sequence[Column], now: Sequence[Column]) -> list[str]:
    old, new = ({column.name: column for column in columns} for columns in (before, now))
    changes = [f"{name!r} is gone" for name in old if name not in new]
    changes += [f"{name!r} is new" for name in new if name not in old]
    changes += [
        f"{name!r} was a {_kind(old[name])} and is a {_kind(column)}"
        for name, column in new.items()
        if old.get(name, column) != column
    ]
    return [f"The inputs differ from the incumbent's: {', '.join(changes)}."] if changes else []


def _python_name_notes(names: Sequence[str]) -> list[str]:
    """`tf.saved_model.load` makes each input a Python parameter, and fails on some names."""
    swapped = ("".join(c if c.isalnum() else "_" for c in name) for name in names)
    parameters = [name if name[0].isalpha() else f"arg_{name}" for name in swapped]
    uses = Counter(parameters)
    awkward = [
        name
        for name, parameter in zip(names, parameters, strict=True)
        if keyword.iskeyword(parameter) or not parameter.isidentifier() or uses[parameter] > 1
    ]
    note = "Servers can run this export, but Python's tf.saved_model.load needs another name for"
    return [f"{note} {', '.join(map(repr, awkward))}."] if awkward else []


def _kind(column: Column) -> str:
    return f"list of {column.width} numbers" if column.width else column.kind


def _label_columns(
    table: Table,
    found: Sequence[Column],
    learning: Learning,
    earlier: Schema | None,
    notes: list[str],
) -> tuple[Column, ...]:
    names, task = [column.name for column in found], learning.task
    if earlier and [table.find(name) for name in earlier.labels] == names:
        names, task = list(earlier.labels), task or earlier.task
    if wide := [column.name for column in found if column.width]:
        raise InputError(f"The label {wide[0]!r} holds lists. Give each number its own column.")
    if len(found) > 1:
        if task == "classification":
            raise InputError("Classification takes one --label. Only regression takes several.")
        task = "regression"
    if not task and found[0].kind == "number":
        levels = _levels(table, found[0])
        task = "classification" if levels else "regression"
        if levels > 2:
            notes.append(
                f"{names[0]!r} has only {levels} whole values, so they are taken for classes "
                "(--task regression changes that)."
            )
    return tuple(Column(name, "number" if task == "regression" else "category") for name in names)


def _levels(table: Table, label: Column) -> int:
    """Zero for a quantity. A sorted table shows its last class only at the end."""
    seen = pl.Series(dtype=pl.Float64)
    for frame in table.batches([label]):
        seen = pl.concat([seen, frame[label.name].drop_nulls().unique()]).unique()
        if len(seen) > MAX_NUMBERED_CLASSES or (seen != seen.floor()).any():
            return 0
    return max(len(seen), 1)


def _time_column(table: Table, name: str, inputs: dict[str, Column], learning: Learning) -> Column:
    column = inputs.get(name)
    if column is None:
        others = [other for other in table.names if other != name]
        column = table.infer(ignore=others, overrides=learning.type, keep_all=True).columns[0]
    if column.kind == "category" or column.width:
        raise InputError(
            f"--time-column {name!r} must hold dates or numbers, and holds neither. "
            "If it does, say which with --type."
        )
    return column
