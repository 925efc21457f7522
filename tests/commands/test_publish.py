import json
import shutil

import polars as pl
import pytest

from nightgate_core.versions.completeness import verify
from nightgate_core.versions.locations import open_store
from tests.commands.in_process import nightgate


@pytest.fixture
def base(tmp_path):
    return tmp_path / "models" / "churn"


def publish(model, base, data, *words, expect=0):
    return nightgate(
        "publish", model, base, "--data", data, "--label", "left", *words, expect=expect
    )


def test_a_refused_night_leaves_the_incumbent_and_the_next_goes_live(models, base, data):
    assert "Published version 1" in publish(models / "weak", base, data).stdout
    refused = publish(models / "shifted", base, data, expect=3).stdout
    assert "The mean prediction for 'yes'" in refused
    assert f"nightgate promote {base} 2" in refused
    assert open_store(base).scan().versions == (1,)

    outcome = json.loads(publish(models / "sound", base, data, "--json").stdout)
    assert (outcome["published"], outcome["version"]) == (True, 3)
    assert verify(base / "3").schema.classes == ("no", "yes")
    assert not (models / "sound" / "assets.extra").exists()


@pytest.mark.parametrize("name", ["sound", "examples"])
def test_a_published_version_passes_its_own_check(models, base, data, name):
    publish(models / name, base, data)
    assert "Gate: passed" in nightgate("check", base, "--data", data, "--label", "left").stdout


def test_flipped_labels_are_caught_though_the_candidate_wins_on_them(models, base, rows, save):
    publish(models / "sound", base, save(rows))
    flipped = rows.with_columns(pl.col("left").replace({"yes": "no", "no": "yes"}))
    assert "flipped" in publish(models / "inverted", base, save(flipped), expect=3).stdout


def test_half_a_file_is_caught(models, base, rows, save):
    publish(models / "sound", base, save(rows))
    assert "half uploaded" in publish(models / "sound", base, save(rows[:1400]), expect=3).stdout


def test_bounds_come_from_the_models_limits(models, base, data):
    base.mkdir(parents=True)
    (base / "gate.toml").write_text("[bounds.p]\nmax_mean = 0.1\n")
    assert "0.1" in publish(models / "sound", base, data, expect=3).stdout


def test_nothing_is_written_for_a_damaged_model_or_bad_usage(models, base, data, tmp_path):
    copy = shutil.copytree(models / "sound", tmp_path / "cut")
    assert "part of a SavedModel" in publish(copy, copy / "base", data, expect=2).stderr
    publish(copy, base, tmp_path / "absent.csv", expect=2)
    (copy / "variables/variables.index").unlink()
    assert "variables.index is missing" in publish(copy, base, data, expect=3).stdout
    assert not base.exists()
