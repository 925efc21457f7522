import json
import shutil

import polars as pl
import pytest

from tests.commands.in_process import nightgate


def check(model, data, *words, expect=0):
    done = nightgate("check", model, "--data", data, "--json", *words, expect=expect)
    return json.loads(done.stdout)


def refusals(result):
    return {f["check"] for f in result["verdict"]["findings"] if f["status"] == "refused"}


@pytest.mark.parametrize("name", ["sound", "examples", "logits"])
def test_a_sound_model_passes(models, data, name):
    result = check(models / name, data, "--label", "left")
    assert result["verdict"]["status"] == "passed"
    assert result["metrics"]["auc"] > 0.85


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("shifted", "mean"),
        ("inverted", "skill"),
        ("constant", "spread"),
        ("some_nan", "finite"),
        ("inverted_logits", "skill"),
        ("percentages", "probabilities"),
        ("false_promise", "probabilities"),
    ],
)
def test_a_broken_model_is_refused(models, data, name, fault):
    assert fault in refusals(check(models / name, data, "--label", "left", expect=3))


def test_without_labels_only_gross_faults_are_seen(models, data):
    assert check(models / "sound", data)["verdict"]["status"] == "unverified"
    assert refusals(check(models / "constant", data, expect=3)) == {"spread"}
    assert refusals(check(models / "inverted", data, "--against", models / "sound", expect=3))


def test_against_another_model(models, data):
    against = ("--label", "left", "--against")
    assert check(models / "sound", data, *against, models / "weak")["verdict"]["status"] == "passed"
    for name, fault in (
        ("weak", "incumbent"),
        ("renamed", "signature"),
        ("logits", "probabilities"),
    ):
        assert refusals(check(models / name, data, *against, models / "sound", expect=3)) == {fault}


def test_cut_files_are_refused(models, data, tmp_path):
    copy = shutil.copytree(models / "sound", tmp_path / "cut")
    next(copy.glob("variables/*.data-*")).write_bytes(b"\0")
    assert refusals(check(copy, data, expect=3)) == {"load"}


def test_a_matrix_takes_the_other_columns_in_order(models, rows, save):
    data = save(rows["spend", "x", "chance", "visits"])
    words = ("check", models / "matrix", "--data", data, "--label", "spend")
    assert "takes 2 number(s) a row in 'm', and the table gives 3" in (
        nightgate(*words, expect=2).stderr
    )
    result = json.loads(nightgate(*words, "--ignore", "chance", "--json").stdout)
    assert result["metrics"]["rmse"] == pytest.approx(1, abs=0.05)


def test_classes_are_sorted_unless_listed(models, data):
    check(models / "three", data, "--label", "size", expect=3)
    result = check(models / "three", data, "--label", "size", "--classes", "small,medium,large")
    assert result["metrics"]["accuracy"] > 0.75


def test_rows_with_no_label_are_counted(models, rows, save):
    left = pl.when(pl.int_range(pl.len()) >= 10).then((pl.col("left") == "yes").cast(float))
    data = save(rows.with_columns(left=left))
    done = nightgate("check", models / "sound", "--data", data, "--label", "left")
    assert "Left out 10 row(s)" in done.stderr
    assert "Passed on 2,990 held-out rows" in done.stdout


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        (["--label", "lef"], "Did you mean 'left'"),
        (["--label", "x"], "is an input of the model"),
        (["--label", "size"], "has 3 class(es)"),
        (["--label", "left", "--classes", "n,y"], "not one of the model's classes"),
        (["--against", "nowhere"], "nowhere is not a directory"),
    ],
)
def test_bad_usage_is_not_a_refusal(models, data, words, fault):
    assert fault in nightgate("check", models / "sound", "--data", data, *words, expect=2).stderr
