"""Decides what each column is for. A retrain keeps the incumbent's inputs and their types."""

import dataclasses
import keyword
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from nightgate_core.data.schema import Column, Schema
from nightgate_core.errors import InputError
from nightgate_training.config.settings import Learning
from nightgate_training.preparation.identifiers import Identifier, find_identifiers, first_cells
from nightgate_training.preparation.inheritance import Incumbent
from nightgate_training.preparation.timeline import guess_time_column
from nightgate_training.tables import Table
from nightgate_training.tables.columns import continued
from nightgate_training.tables.inference import override

MAX_NUMBERED_CLASSES = 10  # Whole numbers with more values than the ten digits are a quantity.


@dataclass(frozen=True)
class Roles:
    """The part that each column plays in one job."""

    inputs: tuple[Column, ...]
    labels: tuple[Column, ...]  # A label is a category for classification.
    time: Column | None
    weight: Column | None
    identifiers: tuple[str, ...]  # Columns that are no input, and are read only to be hashed.
    keys: tuple[str, ...]  # Inputs or identifiers, whose cells decide whether a row is held out.
    is_grouped: bool  # Whether the keys name a group of rows, such as a customer.
    left_out: tuple[str, ...]
    notes: tuple[str, ...]
    slices: tuple[str, ...]  # Inputs or other columns, on whose segments the gate judges.

    @property
    def is_classification(self) -> bool:
        return self.labels[0].kind == "category"

    @property
    def columns(self) -> list[Column]:
        """Every column to read, each once."""
        hashed = (Column(name, "category") for name in self.identifiers)
        sliced = (Column(name, "category") for name in self.slices)  # Unless they are inputs.
        every = (*sliced, *self.inputs, *self.labels, self.time, self.weight, *hashed)
        return list({column.name: column for column in every if column}.values())

    def grouped_by(self, keys: Sequence[str], names_group: Collection[str]) -> "Roles":
        """The inputs in `names_group` stop being inputs, since they say nothing of a new group."""
        return dataclasses.replace(
            self,
            inputs=tuple(column for column in self.inputs if column.name not in names_group),
            identifiers=(*self.identifiers, *(name for name in keys if name in names_group)),
            keys=tuple(keys),
            is_grouped=True,
            left_out=(*self.left_out, *names_group),
        )


def assign_roles(table: Table, learning: Learning, incumbent: Incumbent) -> Roles:
    label_names = _label_names(table, learning.label)
    time_name, weight_name, id_name, group_name = (
        name and table.require(name)
        for name in (
            learning.time_column,
            learning.weight_column,
            learning.id_column,
            learning.group_column,
        )
    )
    special = [n for n in (*label_names, time_name, weight_name, *{id_name, group_name}) if n]
    if twice := [name for name in special if special.count(name) > 1]:
        raise InputError(
            f"{twice[0]!r} is named twice among the label, time, weight, id and group columns."
        )
    typed = {table.require(name): kind for name, kind in learning.type.items()}
    no_input = (weight_name, id_name, None if group_name in typed else group_name)
    ignored = {*map(table.require, learning.ignore), *filter(None, no_input)} - {*label_names}

    # The keys are the table's spellings, and the columns have the incumbent's, which callers use.
    known = {table.find(c.name): c for c in (incumbent.schema.columns if incumbent.schema else ())}
    kept = {
        name: column
        for name, column in known.items()
        if name and name not in (*ignored, *label_names)
        if typed.get(name, column.kind) == column.kind
    }
    still_out = [
        name
        for name in map(table.find, incumbent.inheritance.left_out)
        if name and name not in (*typed, *kept, *label_names, *ignored)
        if not (learning.independent_rows and name in incumbent.inheritance.group_columns)
    ]
    found = table.infer(
        labels=label_names,
        ignore={*ignored, *still_out},
        overrides={name: column.kind for name, column in kept.items()} | typed,
    )
    tonight = {column.name: column for column in found.columns}
    kept = {
        name: continued(tonight[name], column)
        for name, column in kept.items()
        if tonight[name].width in (None, column.width)
    }
    inputs = (*kept.values(), *(c for c in found.columns if c.name not in kept))
    if not inputs:
        raise InputError(f"{table.files[0]} has no column to learn from besides the label.")
    by_name = {table.require(column.name): column for column in inputs}
    notes = [
        f"Left out {name!r}, as the incumbent did ({override(name, 'KIND')} makes it an input)."
        for name in still_out
    ]
    notes += [*found.notes, *_python_name_notes([column.name for column in inputs])]
    labels = _label_columns(table, found.labels, learning, incumbent.schema, notes)

    taken = {*by_name, *label_names, time_name, weight_name}
    taken |= table.by_products - {id_name, group_name}
    unused = [name for name in table.names if name not in taken]
    heads = first_cells(table, unused)
    identifiers = find_identifiers(heads)
    keys, is_grouped = _keys(table, learning, incumbent, by_name, unused, identifiers)
    return Roles(
        inputs,
        labels,
        _time_column(table, time_name, by_name, learning)
        if time_name
        else guess_time_column(table, inputs),
        Column(weight_name, "number") if weight_name else None,
        tuple(dict.fromkeys([*(i.name for i in identifiers), *(k for k in keys if k in unused)])),
        tuple(by_name[key].name if key in by_name else key for key in keys),
        is_grouped,
        # A column that is only empty tonight is not remembered, so it returns when it has values.
        tuple(name for name in unused if name not in ignored and len(heads[name])),
        tuple(notes),
        _slices(table, learning, by_name, (*label_names, time_name, weight_name)),
    )


def _slices(
    table: Table, learning: Learning, inputs: dict[str, Column], special: Collection[str | None]
) -> tuple[str, ...]:
    names = dict.fromkeys(map(table.require, learning.slice))
    for name in names:
        if inputs[name].width if name in inputs else name in special:
            raise InputError(
                f"--slice cannot be {name!r}. It takes a column of single values, and not the "
                "label, the weight, or a time that is no input."
            )
    return tuple(inputs[name].name if name in inputs else name for name in names)


def _keys(
    table: Table,
    learning: Learning,
    incumbent: Incumbent,
    inputs: Collection[str],
    unused: Collection[str],
    identifiers: Sequence[Identifier],
) -> tuple[list[str], bool]:
    """The columns that key the split, as the table spells them, and whether they name a group."""
    inherited, before = incumbent.inheritance, incumbent.schema
    if learning.group_column:
        return [table.require(learning.group_column)], True
    former_inputs = {column.name for column in before.columns} if before else set()
    usable = [
        found
        for name in inherited.key_columns
        if (found := table.find(name))
        if found in inputs or (found in unused and name not in former_inputs)
    ]
    if inherited.group_columns:
        if not learning.independent_rows and len(usable) == len(inherited.group_columns):
            return usable, True
        usable = []
    if learning.id_column:
        return [table.require(learning.id_column)], False
    return usable or [i.name for i in identifiers if i.names_rows][:1] or list(inputs), False


def _label_names(table: Table, given: Sequence[str]) -> list[str]:
    parts = ([name] if table.find(name) else name.split(",") for name in given)
    return [table.require(name.strip()) for names in parts for name in names]


def input_changes(before: Sequence[Column], now: Sequence[Column]) -> list[str]:
    old, new = ({column.name: column for column in columns} for columns in (before, now))
    changes = [f"{name!r} is gone" for name in old if name not in new]
    changes += [f"{name!r} is new" for name in new if name not in old]
    changes += [
        f"{name!r} was a {_kind(old[name])} and is a {_kind(column)}"
        for name, column in new.items()
        if _kind(old.get(name, column)) != _kind(column)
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
    incumbent: Schema | None,
    notes: list[str],
) -> tuple[Column, ...]:
    names, task = [column.name for column in found], learning.task
    if incumbent and [table.find(name) for name in incumbent.labels] == names:
        names, task = list(incumbent.labels), task or incumbent.task
    if wide := [column.name for column in found if column.width]:
        raise InputError(f"The label {wide[0]!r} holds lists. Give each number its own column.")
    if len(found) > 1:
        if task == "classification":
            raise InputError("Classification takes one --label. Only regression takes several.")
        task = "regression"
    if learning.quantiles:
        if len(found) > 1 or task == "classification" or not (task or found[0].kind == "number"):
            raise InputError(
                "--quantiles needs one --label of numbers to regress. If the incumbent takes them "
                "for classes, pass --task regression."
            )
        task = "regression"
    if not task and found[0].kind == "number":
        levels = _levels(table, found[0])
        task = "classification" if levels else "regression"
        if levels > 2:
            notes.append(
                f"{names[0]!r} has only {levels} whole values, so they are taken for classes "
                "(--task regression changes that)."
            )
    if task == "regression":
        return tuple(Column(name, "number") for name in names)
    return (Column(names[0], "category", na_is_code=found[0].na_is_code),)


def _levels(table: Table, label: Column) -> int:
    """The number of classes in a label of numbers, or zero if it is a quantity.

    This reads the whole table, because a sorted one shows its last class only at the end.
    """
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
    if column.kind in ("category", "text") or column.width:
        raise InputError(
            f"--time-column {name!r} must hold dates or numbers, and holds neither. "
            "If it does, say which with --type."
        )
    return column
