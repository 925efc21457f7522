"""Turns a table of held-out rows into the gate's evidence, for a model trained elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from nightgate_core.data.rows import take
from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.spelling import plain_spelling
from nightgate_core.data.tensors import Array
from nightgate_core.data.values import MISSING_SPELLINGS, category_identity
from nightgate_core.errors import InputError
from nightgate_core.printable import listed, shown
from nightgate_core.publishing.evidence import Evidence
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.runtime.scoring import main_output
from nightgate_core.versions.manifest import TableFacts
from nightgate_training.scoring.model_inputs import ModelInputs
from nightgate_training.tables import cells

MAX_ROWS = 200_000  # More would change no verdict: at 0.1% positives it still holds 200 of them.
MAX_UNKNOWN_CLASS_SHARE = 0.05  # A few rows may be of a new class. More mean another spelling.

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class Labelling:
    """What the user said about the label. A field that is empty is worked out from the table."""

    names: Sequence[str] = ()
    task: Task | None = None
    classes: Sequence[str] = ()


def read_evidence(
    adapter: ModelAdapter, inputs: ModelInputs, labelling: Labelling
) -> tuple[Evidence, list[str]]:
    """Samples the table and reads its labels. Also returns notes for the user."""
    table, manifest = inputs.table, adapter.manifest
    names = [table.require(name) for name in labelling.names]
    if len(set(names)) < len(names):
        raise InputError("--label names a column twice.")
    if fed := [column.name for column in inputs.columns if table.find(column.name) in names]:
        raise InputError(f"{shown(fed[0])} is an input of the model, so it cannot be the label.")
    if (labelling.task or labelling.classes) and not names:
        raise InputError("--task and --classes describe a label. Name it with --label.")
    known = manifest.schema if manifest and manifest.schema.labels else None
    task = labelling.task or ("classification" if labelling.classes else None)
    task = task or (known.task if known else None)
    guessed = table.infer(labels=names, ignore=table.names).labels if names else ()
    is_numeric = task == "regression" or (not task and all(c.kind == "number" for c in guessed))
    kind: Literal["number", "category"] = "number" if is_numeric else "category"
    frame, answers, rows = _sample(inputs, [Column(name, kind) for name in names])
    notes = inputs.notes
    if rows > len(frame):
        notes.append(f"Judged on a sample of {len(frame):,} of the {rows:,} rows.")
    columns = inputs.tensors(frame)
    spellings = manifest.spellings if manifest else {}
    if not names:
        schema = known or Schema(inputs.columns, "regression", ())
        facts = TableFacts(rows, is_held_out=True)
        return Evidence(schema, facts, columns, spellings=spellings), notes

    width = main_output(adapter.outputs(take(columns, slice(2)))).shape[1]
    if not task:
        is_class = not is_numeric or width > len(names) or answers[:, 0].is_in([0.0, 1.0]).all()
        task = "classification" if is_class and len(names) == 1 else "regression"
    if task == "regression":
        classes: tuple[str, ...] = ()
    elif len(names) > 1:
        raise InputError("Classification takes one --label.")
    else:
        classes = tuple(labelling.classes or (known.classes if known else ()))
        classes = classes or tuple(_classes(cells.as_text(answers[:, 0], MISSING_SPELLINGS), width))
    labels, usable = read_labels(answers, classes, "Give the table's spellings with --classes.")
    if not usable.any():
        raise InputError(f"No row has a value for {listed(names)}.")
    if left_out := int((~usable).sum()):
        notes.append(f"Left out {left_out:,} row(s) whose label is missing or not a known class.")
    schema, labels = Schema(inputs.columns, task, tuple(names), classes), labels[usable]
    facts = _facts(round(rows * usable.mean()), labels, len(classes))
    evidence = Evidence(schema, facts, take(columns, usable), labels, spellings=spellings)
    return evidence, notes


def read_labels(answers: pl.DataFrame, classes: Sequence[str], advice: str) -> tuple[Array, Array]:
    """Class indices or numbers, and which rows have one. `advice` is for unknown classes."""
    if not classes:
        numbers = answers.to_numpy()
        return numbers, ~np.isnan(numbers).any(axis=1)
    text = cells.as_text(answers[:, 0], [w for w in MISSING_SPELLINGS if w not in classes])
    indices = _class_indices(text, classes, advice)
    return indices, indices >= 0


def _sample(inputs: ModelInputs, labels: list[Column]) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """Inputs and labels of rows from all over the table, and the number of rows in it."""
    random, rows = np.random.default_rng(0), 0
    kept: list[pl.DataFrame] = []
    keys = np.zeros(0)
    for frame, answers in inputs.batches(labels):
        rows += len(frame)
        kept.append(frame.hstack(answers) if labels else frame)
        keys = np.concatenate([keys, random.random(len(frame))])
        if len(keys) > MAX_ROWS:
            chosen = np.sort(keys.argpartition(MAX_ROWS)[:MAX_ROWS])
            kept, keys = [pl.concat(kept)[chosen]], keys[chosen]
    if not rows:
        raise InputError(f"{inputs.table.files[0]} has no rows.")
    sample, count = pl.concat(kept), len(inputs.columns)
    return sample[:, :count], sample[:, count:], rows


def _classes(text: pl.Series, width: int) -> list[str]:
    """Sorted, as scikit-learn's and pandas's encoders order them."""
    spellings = {_same(name): name for name in sorted(text.drop_nulls().unique())}
    found, indices = sorted(spellings.values()), [str(index) for index in range(max(width, 2))]
    if spellings.keys() <= set(indices):
        return indices
    if len(found) != len(indices):
        raise InputError(
            f"The model gives {width} number(s) a row, but {shown(text.name)} has {len(found)} "
            f"class(es): {listed(found, 10)}. List the model's with --classes, "
            "or pass --task regression."
        )
    is_numeric = not cells.plain_numbers(pl.Series(found)).has_nulls()
    return sorted(found, key=float) if is_numeric else found


def _class_indices(text: pl.Series, classes: Sequence[str], advice: str) -> Array:
    """-1 where the label is missing or unknown."""
    if len(set(classes)) < max(len(classes), 2):
        raise InputError("--classes needs two or more different names.")
    exact = {name: index for index, name in enumerate(classes)}
    alike = {_same(name): index for name, index in exact.items()}
    found = {n: exact.get(n, alike.get(_same(n), -1)) for n in text.drop_nulls().unique()}
    indices = text.replace_strict(found, default=-1, return_dtype=pl.Int64)
    unknown = text.filter(indices < 0).drop_nulls()
    if len(unknown) > MAX_UNKNOWN_CLASS_SHARE * len(text):
        raise InputError(
            f"{shown(text.name)} holds {shown(unknown[0])}, which is not one of the model's "
            f"classes: {listed(classes, 10)}. {advice}"
        )
    return indices.to_numpy()


def _same(name: str) -> str:
    """One spelling for 1 and 1.0, for True and yes, and for Fraud and FRAUD."""
    return category_identity(plain_spelling(name) or name)


def _facts(rows: int, labels: Array, classes: int) -> TableFacts:
    if classes:
        shares = np.bincount(labels, minlength=classes) / len(labels)
        return TableFacts(rows, tuple(shares.tolist()), is_held_out=True)
    means, spreads = labels.mean(axis=0).tolist(), labels.std(axis=0).tolist()
    return TableFacts(rows, tuple(means), tuple(spreads), is_held_out=True)
