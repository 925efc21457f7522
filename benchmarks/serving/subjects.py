"""The models that are served, and rows to send them. The seed also varies their shapes."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import NIGHTGATE
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.runtime.model import Model, RuntimeOptions
from nightgate_core.runtime.packing import PACKED_SIGNATURE, Packing
from nightgate_core.versions.manifest import read_manifest

_TRAINING_ROWS = 20_000


@dataclass
class Subject:
    name: str
    base: Path
    seed: int

    def __post_init__(self):
        random = np.random.default_rng(self.seed)
        self._width = int(random.integers(16, 33))
        self._scales = 10.0 ** random.integers(0, 4, random.integers(5, 9))
        self._levels = 2 ** random.integers(1, 8, random.integers(6, 10))
        self.is_table = self.name == "table"
        if not (self.base / "1").exists():
            self._train() if self.is_table else self._export()
        if not (
            self.base / "2"
        ).exists():  # With a version to fall back to, live rows are replayed.
            shutil.copytree(self.base / "1", self.base / "2")
        self._model = Model(self.base / "1")

    def columns(self, rows, seed, *, has_ids=False):
        random = np.random.default_rng(seed)
        if not self.is_table:
            return {"x": random.normal(size=(rows, self._width)).round(4)}
        numbers = [(random.normal(size=rows) * scale).round(2) for scale in self._scales]
        texts = [
            np.array([f"level {code}-{at}" for code in random.integers(size, size=rows)], object)
            for at, size in enumerate(self._levels)
        ]
        columns = {f"number_{at}": values for at, values in enumerate(numbers)}
        columns |= {f"text_{at}": values for at, values in enumerate(texts)}
        if has_ids:
            ids = [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(rows)]
            columns["id"] = np.array(ids, object)
        return columns

    def made_by(self, release):
        """A directory in which another release serves this model, trained by it if it is ours."""
        base = self.base.with_name(f"{self.base.name}-earlier")
        if not (base / "1").exists():
            if self.is_table:
                self._run_trainer(release, base, "--ignore=id")
            else:
                shutil.copytree(self.base / "1", base / "1")
        return base

    def expected(self, columns):
        inputs = {k: v if v.dtype.hasobject else v.astype(np.float32) for k, v in columns.items()}
        return self._model.signature().run(inputs)["probabilities" if self.is_table else "y"]

    def description(self):
        """What a peer needs to call the model's fastest signature."""
        path, numbers, texts, classes = self.base / "1", ["x"], [], []
        if self.is_table:
            schema = read_manifest(path).schema
            packing, classes = Packing(schema), schema.classes
            numbers, texts = ([c.name for c in part] for part in (packing.numbers, packing.texts))
        ends = self._model.signature_defs[PACKED_SIGNATURE if self.is_table else DEFAULT_SIGNATURE]
        return json.dumps(
            {
                "path": str(path),
                "library": str(Path(importlib.util.find_spec("tensorflow").origin).parent),
                "config": RuntimeOptions().session_config().hex(),
                "feeds": [info.name for _, info in sorted(ends.inputs.items())],
                "fetch": ends.outputs["probabilities" if self.is_table else "y"].name,
                "numbers": numbers,
                "texts": texts,
                "classes": classes,
                "table": str(self.base.with_suffix(".csv")),
            }
        )

    def _train(self):
        columns = self.columns(_TRAINING_ROWS, self.seed, has_ids=True)
        random = np.random.default_rng(self.seed)
        first, second = (columns[f"number_{at}"] / self._scales[at] for at in range(2))
        logits = np.sin(2 * first) + first * second
        for name in ("text_0", "text_1", "text_2"):
            levels, codes = np.unique(columns[name], return_inverse=True)
            logits += random.normal(size=len(levels))[codes]
        columns["label"] = np.where(random.logistic(logits) > 0, "yes", "no")
        file = self.base.with_suffix(".csv")
        pl.DataFrame({name: values.tolist() for name, values in columns.items()}).write_csv(file)
        self._run_trainer(NIGHTGATE, self.base, "--id-column=id")

    def _run_trainer(self, release, base, *flags):
        command = [release, "train", self.base.with_suffix(".csv"), "--label=label", *flags]
        subprocess.run([*command, "--export", base], check=True, capture_output=True)

    def _export(self):
        hidden = (1024, 1024, 1024) if self.name == "large" else (128, 64)
        command = [sys.executable, "-m", __name__, self.base / "1", self._width, *hidden]
        quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
        subprocess.run(list(map(str, command)), check=True, capture_output=True, env=quiet)


def export_dense(path, width, *hidden):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(units, "relu") for units in hidden]
    network = keras.Sequential([keras.Input([width]), *layers, keras.layers.Dense(1, "sigmoid")])
    archive = keras.export.ExportArchive()
    archive.track(network)
    inputs = [tf.TensorSpec([None, width], name="x")]
    archive.add_endpoint(DEFAULT_SIGNATURE, lambda x: {"y": network(x)}, inputs)
    archive.write_out(path)


if __name__ == "__main__":
    export_dense(sys.argv[1], *map(int, sys.argv[2:]))
