"""LightGBM with its default settings, on the table that nightgate was trained on.

Run this file to train it. `Model` is then called as `fastest_call.Model` is.
"""

import csv
import json
from itertools import cycle
from pathlib import Path

import lightgbm
import numpy as np
from fastest_call import CLASSES, NUMBERS, SPEC, TEXTS

SAVED = Path(SPEC["table"]).with_suffix(".lightgbm.json")


class Model:
    def __init__(self):
        saved = json.loads(SAVED.read_text())
        self._booster, self._codes = lightgbm.Booster(model_str=saved["trees"]), saved["codes"]

    def __call__(self, numbers, texts):
        chances = self._booster.predict(_matrix(numbers, texts, self._codes), num_threads=1)
        return np.column_stack([1 - chances, chances]).astype(np.float32)


def _matrix(numbers, texts, codes):
    """`texts` is each row's strings, one row after another. One that is not known is missing."""
    found = np.array(list(map(dict.get, cycle(codes), texts)), np.float32)
    return np.hstack([numbers, found.reshape(len(numbers), -1)])


if __name__ == "__main__":
    with Path(SPEC["table"]).open() as file:
        rows = list(csv.DictReader(file))
    levels = [sorted({row[name] for row in rows}) for name in TEXTS]
    codes = [{text: code for code, text in enumerate(texts)} for texts in levels]
    numbers = np.array([[row[name] for name in NUMBERS] for row in rows], np.float32)
    matrix = _matrix(numbers, (row[name] for row in rows for name in TEXTS), codes)
    labels = np.array([row["label"] == CLASSES[1] for row in rows])
    categories = list(range(len(NUMBERS), matrix.shape[1]))
    dataset = lightgbm.Dataset(matrix, labels, categorical_feature=categories)
    booster = lightgbm.train({"objective": "binary", "verbose": -1}, dataset)
    SAVED.write_text(json.dumps({"trees": booster.model_to_string(), "codes": codes}))
