import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.commands.in_process import nightgate
from tests.core.test_stored_formats import STORED


def predict(*words):
    return pl.read_csv(io.StringIO(nightgate("predict", *words).stdout))


@pytest.mark.parametrize("name", ["sound", "examples"])
def test_one_row_for_each_row_in_order(models, rows, save, name):
    many = pl.concat([rows] * 20)
    found = predict(models / name, save(many))
    assert found.columns == ["p"]
    np.testing.assert_allclose(found["p"], many["chance"], atol=1e-6)


def test_a_row_of_numbers_takes_the_inputs_shape(models, save):
    data = save(pl.DataFrame({"a": [1], "b": [2], "c": [3], "d": [4]}))
    assert predict(models / "grid", data)["corner"].to_list() == [3]


def test_the_version_that_a_server_would_pick_answers(models, rows, data, tmp_path):
    base, output = tmp_path / "base", tmp_path / "out.csv.gz"
    for name, code in (("sound", 0), ("shifted", 3)):
        nightgate("publish", models / name, base, "--data", data, "--label", "left", expect=code)
    result = json.loads(nightgate("predict", base, data, "--output", output, "--json").stdout)
    assert (result["rows"], result["model"]) == (3000, str(base / "1"))
    found = pl.read_csv(output)
    assert found.columns == ["class", "probability_no", "probability_yes"]
    np.testing.assert_allclose(found["probability_yes"], rows["chance"], atol=1e-6)
    assert ((found["class"] == "yes") == (found["probability_yes"] > 0.5)).all()


def test_kept_columns_stay_as_written_and_never_become_formulas(models, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("@id,x\n007,1.50\nNA,-1\n=1+1,0\n-5,0\n-A1,0\n")
    lines = nightgate("predict", models / "three", data, "--keep", "@id", "--keep", "x").stdout
    assert [line.split(",")[:2] for line in lines.splitlines()] == [
        ["'@id", "x"],
        ["007", "1.50"],
        ["NA", "-1"],
        ["'=1+1", "0"],
        ["-5", "0"],
        ["'-A1", "0"],
    ]
    assert lines.splitlines()[0].endswith("p_0,p_1,p_2")


def test_a_bad_row_leaves_the_earlier_output_alone(models, tmp_path):
    data, output = tmp_path / "data.csv", tmp_path / "out.csv"
    data.write_text("x,k\n1,a\nlots,b\n2,c\n")
    output.write_text("yesterday")
    words = ("predict", models / "three", data, "--output", output)
    assert "line 3, column 'x': 'lots'" in nightgate(*words, expect=2).stderr
    assert output.read_text() == "yesterday"
    assert set(tmp_path.iterdir()) == {data, output}

    assert "left out 1 row(s)" in nightgate(*words, "--skip-bad-rows", "--keep", "k").stderr
    assert pl.read_csv(output)["k"].to_list() == ["a", "c"]


def test_bad_usage(models, rows, data, save, tmp_path):
    model = models / "sound"
    for words, fault in [
        ((model, data, "--output", data), "one of the files being read"),
        ((model, data, "--output", tmp_path / "absent/out.csv"), "Cannot write to"),
        ((model, save(rows.drop("plan"), "short.csv")), "has no column 'plan'"),
        ((model, save(rows.with_columns(visits=1.5), "half.csv")), "'visits' as whole numbers"),
        ((tmp_path, data), "holds neither saved_model.pb nor numbered versions"),
    ]:
        assert fault in nightgate("predict", *words, expect=2).stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_command_ends_quietly_when_its_reader_leaves(models, data, unbuffered):
    def run(*words, stderr=subprocess.PIPE):
        reader, writer = os.pipe()
        os.close(reader)
        command = [sys.executable, "-m", "nightgate", *words]
        env = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        done = subprocess.run(command, stdout=writer, stderr=stderr, env=env)
        os.close(writer)
        return done.stderr, done.returncode

    assert run("predict", models / "three", data) == (b"", 141)
    assert run("status", STORED / "model") == run("--version") == (b"", 141)
    assert run("status", models / "absent", stderr=subprocess.STDOUT) == (None, 141)


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_result_that_cannot_be_written_is_one_failure(unbuffered):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "nightgate", "--version"]
        env = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=env, text=True)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1 and "No space left" in done.stderr


def test_tensorflow_is_never_imported_and_help_imports_no_table_library(models, data):
    def imported(*words):
        command = [sys.executable, "-X", "importtime", "-m", "nightgate", *words]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    assert {"polars", "tensorflow"} & imported("predict", models / "sound", data) == {"polars"}
    for command in ("predict", "convert", "check", "publish"):
        assert not {"polars", "numpy"} & imported(command, "--help")
