"""The trainer records how much a table's days differ, however its rows are ordered."""

import numpy as np
import polars as pl

from nightgate_core.versions.manifest import read_manifest
from tests.support.command import nightgate


def test_days_are_found_by_time_in_a_large_shuffled_table(tmp_path):
    random, days, rows = np.random.default_rng(0), 60, 500
    day = random.permutation(np.repeat(np.arange(days), rows))
    weather = random.normal(15, 5, days)[day] + random.normal(size=len(day))
    age = random.normal(40, 10, len(day))
    table = {"day": day, "weather": weather, "age": age, "sales": weather + age}
    pl.DataFrame(table).write_csv(file := tmp_path / "sales.csv")
    flags = ("--label=sales", "--time-column=day", "--model=linear", "--epochs=3")
    nightgate("train", file, "--export", tmp_path / "m", *flags)
    manifest = read_manifest(tmp_path / "m" / "1")
    assert manifest.input_variations["weather"].distance > 0.7
    assert manifest.input_variations["age"].distance < 0.15
    assert manifest.output_variations["prediction"].distance > 0.2
