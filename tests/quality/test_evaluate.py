"""`nightgate evaluate`, and what `train` does with a slice and a threshold."""

import json

import numpy as np
import polars as pl
import pytest

from tests.commands.in_process import nightgate
from tests.training.support import customers, predict, saved, train


@pytest.fixture
def data(two_nights, tmp_path):
    return saved(two_nights.unseen, tmp_path / "unseen.csv")


def test_figures_equal_those_worked_out_from_the_predictions(two_nights, data):
    words = ["--by", "plan", "--threshold", "0.6", "--against", "1", "--json"]
    found = json.loads(nightgate("evaluate", two_nights.base, data, *words).stdout)
    rows = two_nights.unseen.filter(plan="max")
    old, new = (predict(result, rows)[:, 1] for result in two_nights.results)
    churned, segment = (rows["churned"] == "yes").to_numpy(), found["slices"]["plan"]["max"]
    assert (found["rows"], segment["rows"]) == (2000, len(rows))
    assert segment["metrics"]["precision"] == pytest.approx(churned[new >= 0.6].mean())
    assert segment["metrics"]["recall"] == pytest.approx((new >= 0.6)[churned].mean())
    for metrics, chances in ((segment["metrics"], new), (segment["against"]["metrics"], old)):
        loss = -np.log(np.where(churned, chances, 1 - chances)).mean()
        assert metrics["log_loss"] == pytest.approx(loss, rel=1e-4)
    assert found["against"]["difference"]["change"] == "no_change"


def test_it_goes_by_the_slices_and_the_threshold_of_training(two_nights, data):
    printed = nightgate("evaluate", two_nights.base / "1", data, "--against", "2").stdout
    for words in ("'yes' from 0.3 up", "by region", "north", "no change", "calibration"):
        assert words in printed


def test_the_gate_judges_them(two_nights):
    result = two_nights.results[1]
    statuses = {each["check"]: each["status"] for each in result["verdict"]["findings"]}
    assert statuses["slices.region"] == statuses["threshold"] == "passed"
    assert 0.5 < result["metrics"]["recall"] < 1


def test_a_night_that_is_worse_on_one_small_segment_alone_is_refused(tmp_path):
    table = customers(20_000).drop("churned")
    table = table.with_columns(id=pl.int_range(20_000), tier=pl.int_range(20_000) % 40 == 0)
    table = table.with_columns(pl.col("spend") + 35 * pl.col("tier"), pl.col("tier").cast(int))
    words = saved(table, tmp_path / "t.csv"), tmp_path / "spend", "--id-column=id", "--slice=tier"
    train(*words, label="spend")
    findings = train(*words, "--ignore=tier", label="spend", expect=3)["verdict"]["findings"]
    (refusal,) = (each for each in findings if each["status"] == "refused")
    assert "held-out rows where 'tier' is '1'" in refusal["message"]


def test_rows_with_no_label_are_left_out_and_counted(two_nights, tmp_path):
    rows = two_nights.unseen.with_columns(left=pl.when(pl.col("id") % 4 > 0).then("churned"))
    data = saved(rows.drop("churned"), tmp_path / "gaps.csv")
    done = nightgate("evaluate", two_nights.base, data, "--label", "left", "--json")
    assert json.loads(done.stdout)["rows"] == 1500
    assert "Left out 500" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--by", "plna"], "Did you mean 'plan'?"),
        (["--against", "9"], "no version 9. It has: 1, 2."),
        (["--threshold", "30"], "between 0 and 1"),
        (["--positive", "maybe"], "'no' or 'yes'"),
        (["--label", "plan"], "not one of the model's classes"),
    ],
)
def test_mistakes(two_nights, data, words, message):
    assert message in nightgate("evaluate", two_nights.base, data, *words, expect=2).stderr
