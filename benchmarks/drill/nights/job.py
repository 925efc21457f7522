"""Runs `nightgate train` in this process, and scores what it published on rows of our own."""

import contextlib
import io
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

from nightgate_core.runtime.adapter import open_adapter
from nightgate_core.runtime.scoring import main_output
from nightgate_core.versions.manifest import read_manifest
from nightgate_training.config.settings import load_settings
from nightgate_training.job import run
from nightgate_training.job.chief import Result
from nightgate_training.learning.task_main import perform
from nightgate_training.planning.plan import Start
from nightgate_training.tables import open_table, to_tensors


class _InProcess:
    """Stands in for the task supervisor, which would load TensorFlow anew for every night."""

    def __init__(self, layout, remote, running, spool_file):
        self.layout, self._spool_file = layout, spool_file

    def train(self, plan):
        return perform(
            Start(plan, self.layout, self.layout.chief), self._spool_file, lambda *_, **__: None
        )

    def close(self, failure=None):
        pass


@dataclass(frozen=True)
class Night:
    """What one run came to."""

    result: Result
    log: str

    @property
    def published(self):
        return self.result.published

    @property
    def manifest(self):
        return read_manifest(Path(self.result.path))

    @property
    def objections(self):
        return {found.check for found in self.result.verdict.findings if found.status == "refused"}

    def predict(self, frame):
        """As [rows, classes] or [rows, 1]."""
        adapter = open_adapter(Path(self.result.path))
        file = Path(self.result.path).parent.with_suffix(".csv")
        frame.write_csv(file)
        columns = [column for column in adapter.schema.columns if column.name in frame]
        cells = to_tensors(pl.concat(open_table([file]).batches(columns)), columns)
        return main_output(adapter.outputs(adapter.with_missing(cells)))

    def losses(self, frame):
        """The log loss or the squared error of each row."""
        schema, predictions = self.manifest.schema, self.predict(frame)
        labels = frame[schema.labels[0]]
        if not schema.classes:
            return (predictions[:, 0] - labels.to_numpy()) ** 2
        is_true = np.equal.outer(
            labels.cast(pl.String).to_numpy(), np.array(schema.classes, object)
        )
        return -np.log((predictions * is_true).sum(axis=1).clip(1e-7))

    @property
    def reported_loss(self):
        metrics = self.result.metrics
        return metrics["log_loss"] if "log_loss" in metrics else metrics["rmse"] ** 2


class Model:
    """One model's directory, with the settings that all its nights share."""

    def __init__(self, folder, label, **settings):
        self._folder, self._label, self._settings = folder, label, settings

    def copy(self, folder):
        """The same versions in another place, so that many nights can follow one incumbent."""
        shutil.copytree(self._folder / "model", folder / "model")
        return Model(folder, self._label, **self._settings)

    def train(self, *files, **settings):
        """Each of `files` is a frame."""
        data = self._folder / "data"
        shutil.rmtree(data, ignore_errors=True)
        data.mkdir(parents=True)
        for number, frame in enumerate(files):
            frame.write_csv(data / f"{number:04}.csv")
        places = {
            "data": [str(data)],
            "label": [self._label],
            "export": str(self._folder / "model"),
            "no_ensemble": True,  # There are hundreds of nights.
        }
        with (
            mock.patch.object(run, "TaskSupervisor", _InProcess),
            contextlib.redirect_stderr(io.StringIO()) as log,
        ):
            result = run.run_job(load_settings(places | self._settings | settings))
        return Night(result, log.getvalue())
