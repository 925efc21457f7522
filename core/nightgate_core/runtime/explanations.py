"""Shares out a prediction among the columns of its row, as Shapley values.

A path starts at a background row and takes on the real row's values, one column at a time. Each
column is credited with the change that it made, so the credits add up to the prediction. Every
path is also walked in the reverse order, which splits an interaction of two columns evenly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nightgate_core.data.rows import take
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.errors import Code, StatusError
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.runtime.background import draw_background

# About this many rows are invented for each real one. More would be more exact, and slower.
_INVENTED_ROWS = 1280
_MIN_BACKGROUND_ROWS, _MAX_BACKGROUND_ROWS = 8, 128
_CELLS_A_RUN = 1 << 18  # This bounds the memory, and the time until a deadline is noticed.


@dataclass(frozen=True)
class Explanations:
    """The reasons for some rows. The last axis has an entry for each label, or one for a class."""

    baselines: Array  # [rows, labels]
    contributions: Array  # [rows, columns, labels]
    classes: list[str]  # For a classifier: the class whose probability each row's numbers explain.


class Explainer:
    """Explains the predictions of one version. Threads may share it.

    Making one raises `StatusError`, with the reason, if the version cannot be explained.
    """

    def __init__(self, adapter: ModelAdapter) -> None:
        manifest = adapter.manifest
        if not (manifest and manifest.schema.labels and manifest.input_distributions):
            raise cannot_explain(
                "nothing records its usual rows and its label. Export it with `nightgate train`, "
                "or with `nightgate publish --data DATA --label COL`"
            )
        if not (adapter.has_independent_rows or manifest.probes.outputs):
            raise cannot_explain("it refuses made-up rows, or answers them differently each time")
        self._adapter, self.schema = adapter, manifest.schema
        self.columns = [column.name for column in self.schema.columns]
        count = len(self.columns)
        rows = min(max(_INVENTED_ROWS // (2 * count), _MIN_BACKGROUND_ROWS), _MAX_BACKGROUND_ROWS)
        self._background = draw_background(adapter, manifest, rows)
        # For each path, the step at which each column takes on the real value.
        turns = np.random.default_rng(0).permuted(np.tile(np.arange(count), (rows, 1)), axis=1)
        self._turns = np.vstack([turns, count - 1 - turns])
        self._origins = np.tile(np.arange(rows), 2)  # For each path, its background row.
        self._starts: Array | None = None
        self.invented_rows = len(self._turns) * (count - 1)  # For each real row.
        cells = sum(column.width or 1 for column in self.schema.columns)
        self._rows_a_run = max(_CELLS_A_RUN // cells, 1)

    def explain(
        self, rows: Tensors, outputs: Tensors, check: Callable[[], None] = lambda: None
    ) -> Explanations:
        """`outputs` are the model's for `rows`. `check` may raise between runs, to give up."""
        if self._starts is None:
            self._starts = self._predict(self._background)[self._origins]
        ends = self._adapter.predictions(outputs, self.schema)
        explained = self._explained_outputs(ends)
        size = max(self._rows_a_run // max(self.invented_rows, 1), 1)
        baselines = self._starts.mean(axis=0)[explained]
        contributions = np.empty((len(ends), len(self.columns), explained.shape[1]))
        for start in range(0, len(ends), size):
            part = slice(start, start + size)
            between = self._walk(take(rows, part), explained[part], check)
            first = self._starts[:, explained[part]].transpose(1, 0, 2)[:, :, None]
            last = np.take_along_axis(ends[part], explained[part], axis=1)[:, None, None]
            path = np.concatenate([first, between, np.broadcast_to(last, first.shape)], axis=2)
            changes = np.take_along_axis(np.diff(path, axis=2), self._turns[None, ..., None], 2)
            contributions[part] = changes.mean(axis=1)
        classes = [self.schema.classes[i] for i in explained[:, 0]] if self.schema.classes else []
        return Explanations(baselines, contributions, classes)

    def _explained_outputs(self, predictions: Array) -> Array:
        """Every label of a regressor, the second of two classes, or the likeliest of more."""
        rows, width = predictions.shape
        if not self.schema.classes:
            return np.tile(np.arange(width), (rows, 1))
        return np.ones((rows, 1), int) if width == 2 else predictions.argmax(axis=1)[:, None]

    def _walk(self, rows: Tensors, explained: Array, check: Callable[[], None]) -> Array:
        """The predictions between the two ends of each path, as [rows, paths, steps, labels]."""
        shape = (len(explained), len(self._turns), len(self.columns) - 1)
        total = len(explained) * self.invented_rows
        found = np.empty((total, explained.shape[1]))
        sources = {n: np.concatenate([rows[n], self._background[n]]) for n in self.columns}
        for start in range(0, total, self._rows_a_run):
            check()
            places = np.arange(start, min(start + self._rows_a_run, total))
            row, path, step = np.unravel_index(places, shape)
            is_real = step >= self._turns[path].T
            picks = np.where(is_real, row, len(explained) + self._origins[path])
            invented = {n: sources[n][pick] for n, pick in zip(self.columns, picks, strict=True)}
            found[places] = np.take_along_axis(self._predict(invented), explained[row], axis=1)
        return found.reshape(*shape, explained.shape[1])

    def _predict(self, rows: Tensors) -> Array:
        return self._adapter.predictions(self._adapter.served_outputs(rows), self.schema)


def cannot_explain(reason: str) -> StatusError:
    return StatusError(Code.FAILED_PRECONDITION, f"This version cannot be explained: {reason}.")
