"""Scores a table, a batch at a time, into the columns that `nightgate predict` writes."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import polars as pl

from nightgate_core.cpus import usable_cpus
from nightgate_core.data.schema import (
    CLASS_OUTPUT,
    PREDICTION_OUTPUT,
    QUANTILE_PREFIX,
    Column,
    Schema,
)
from nightgate_core.data.tensors import Array, Tensors, as_text, is_float
from nightgate_core.errors import InputError
from nightgate_core.printable import shown
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.runtime.explanations import Explainer, Explanations
from nightgate_core.runtime.kind import is_table_export
from nightgate_training.scoring.model_inputs import ModelInputs

_TASK_ROWS = 65_536
_EXPLAINED_TASK_ROWS = 256  # Each takes as long as a thousand predictions.
_MAX_THREADS = 8  # One thread reads, and cannot feed more.


def score_table(
    adapter: ModelAdapter,
    inputs: ModelInputs,
    keep: Sequence[str],
    explainer: Explainer | None = None,
) -> Iterator[pl.DataFrame]:
    """In the table's order, with the `keep` columns first and any reasons last."""
    kept = [Column(name, "category") for name in dict.fromkeys(map(inputs.table.require, keep))]
    # Another trainer's model may hold state, so its batches run in order.
    threads = min(usable_cpus(), _MAX_THREADS) if adapter.has_independent_rows else 1

    def score(frame: pl.DataFrame, beside: pl.DataFrame) -> pl.DataFrame:
        rows = inputs.tensors(frame)
        answers = _answers(adapter, outputs := adapter.served_outputs(rows))
        if explainer:
            answers |= _reasons(explainer.schema, explainer.explain(rows, outputs))
        if taken := [name for name in beside.columns if name in answers]:
            raise InputError(f"--keep {shown(taken[0])}: the output has a column of that name.")
        return pl.DataFrame(beside.to_dict() | answers)

    size = _EXPLAINED_TASK_ROWS if explainer else _TASK_ROWS
    pending: deque[Future[pl.DataFrame]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for frame, beside in inputs.batches(kept):
            for start in range(0, len(frame), size):
                rows = slice(start, start + size)
                pending.append(pool.submit(score, frame[rows], beside[rows]))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def answer_names(adapter: ModelAdapter) -> list[str]:
    """Empty if no manifest says what the outputs mean."""
    if not (adapter.manifest and (schema := adapter.manifest.schema).labels):
        return []
    if schema.classes:
        names = [CLASS_OUTPUT, *(f"probability_{name}" for name in schema.classes)]
    elif len(schema.labels) == 1:
        names = [PREDICTION_OUTPUT]
    else:
        names = [f"{PREDICTION_OUTPUT}_{name}" for name in schema.labels]
    return names + _further_outputs(adapter, schema)


def _further_outputs(adapter: ModelAdapter, schema: Schema) -> list[str]:
    """The expected value of classes that are counts, or the quantiles in order."""
    outputs = adapter.signature.outputs if is_table_export(adapter.manifest) else {}
    if schema.classes:
        return [PREDICTION_OUTPUT] if PREDICTION_OUTPUT in outputs else []
    quantiles = (name for name in outputs if name.startswith(QUANTILE_PREFIX))
    return sorted(quantiles, key=lambda name: float(name.removeprefix(QUANTILE_PREFIX)))


def reason_names(schema: Schema) -> list[str]:
    ends = [f"_{label}" for label in schema.labels] if len(schema.labels) > 1 else [""]
    starts = ["baseline", *(f"contribution_{column.name}" for column in schema.columns)]
    return [start + end for end in ends for start in starts]


def _reasons(schema: Schema, found: Explanations) -> dict[str, pl.Series]:
    table = np.concatenate([found.baselines[:, None], found.contributions], axis=1)
    columns = table.T.reshape(-1, len(table)).astype(np.float32)
    return dict(zip(reason_names(schema), map(pl.Series, columns), strict=True))


def _answers(adapter: ModelAdapter, outputs: Tensors) -> dict[str, pl.Series]:
    if not (adapter.manifest and (schema := adapter.manifest.schema).labels):
        return _plain_outputs(outputs)
    table = adapter.predictions(outputs, schema).astype(np.float32)
    columns = list(map(pl.Series, table.T))
    if schema.classes:
        likeliest = pl.Series(schema.classes).gather(table.argmax(axis=1))
        columns.insert(0, likeliest.scatter(np.flatnonzero(np.isnan(table[:, 0])), None))
    columns += [pl.Series(outputs[name]) for name in _further_outputs(adapter, schema)]
    return dict(zip(answer_names(adapter), columns, strict=True))


def _plain_outputs(outputs: Tensors) -> dict[str, pl.Series]:
    """Nothing says what they mean, so each keeps its name: `y`, or `y_0`, `y_1` and so on."""
    return {
        name if array.size == len(array) else f"{name}_{index}": _series(column)
        for name, array in outputs.items()
        for index, column in enumerate(array.reshape(len(array), -1).T)
    }


def _series(column: Array) -> pl.Series:
    if column.dtype.hasobject:
        return pl.Series(list(map(as_text, column)), dtype=pl.String)
    is_narrow = is_float(column.dtype) and column.itemsize < 4
    return pl.Series(column.astype(np.float32) if is_narrow else column)
