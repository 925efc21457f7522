"""What a caller gets from an export, through the installed command."""

import datetime
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nightgate_core.data.examples import encode_examples
from nightgate_core.data.tensors import strings
from nightgate_core.errors import InputError, StatusError
from nightgate_core.runtime.adapter import open_adapter
from nightgate_core.runtime.packing import Packing
from nightgate_training.tables import to_tensors
from tests.training.support import customers, predict, saved, train


def orders(rows, seed):
    """Every kind of column, under awkward names. The label needs all of them."""
    random = np.random.default_rng(seed)
    moments = [
        datetime.datetime(2022, 1, 1) + datetime.timedelta(hours=int(hours))
        for hours in random.integers(24 * 900, size=rows)
    ]
    weekend = np.array([moment.weekday() > 4 for moment in moments])
    city = random.choice(["Zürich", "Oslo", "007", ""], rows)
    paid, size = random.choice(["true", "FALSE"], rows), random.integers(9, size=rows) * 1.0
    size[random.random(rows) < 0.2] = np.nan
    vector = random.normal(size=(rows, 3))
    score = 2 * weekend + (city == "Zürich") - (city == "") + (paid == "true") + vector[:, 1]
    return pl.DataFrame(
        {
            "Größe (m)": size,
            "home city": city,
            "at": [moment.isoformat() for moment in moments],
            "paid?": paid,
            "vector": vector,
            "grade": np.array(["low", "mid", "top"])[np.digitize(score + np.isnan(size), [1, 2])],
        }
    )


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    orders(6000, seed=0).write_parquet(folder / "orders.parquet")
    flags = ("--missing=-999", "--epochs", 15)
    return train(folder / "orders.parquet", folder / "model", *flags, label="grade", model="auto")


@pytest.fixture(scope="module")
def adapter(result):
    return open_adapter(Path(result["path"]))


@pytest.fixture
def rows(adapter):
    return to_tensors(orders(200, seed=1), adapter.manifest.schema.columns)


def answer(adapter, rows, name, value):
    cells = np.full(rows[name].shape, value, rows[name].dtype)
    return adapter.outputs(rows | {name: cells})["probabilities"]


def test_it_learns_from_every_kind_of_column_with_calibrated_probabilities(result):
    fresh = orders(2000, seed=2)
    probabilities = predict(result, fresh)
    right = (
        np.array(["low", "mid", "top"])[probabilities.argmax(axis=1)] == fresh["grade"].to_numpy()
    )
    assert right.mean() > 0.9
    assert probabilities.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.03)
    assert "tensorflow" not in result["log"].lower()


def test_every_signature_gives_the_same_answer(adapter, rows):
    signatures, expected = adapter.model.signatures, adapter.outputs(rows)
    packed = Packing(adapter.manifest.schema).pack(rows).run(signatures["packed"], ())
    assert list(packed["class"]) == list(expected["class"])
    np.testing.assert_allclose(packed["probabilities"], expected["probabilities"], atol=1e-6)
    for integers in ((), ("Größe (m)",)):
        examples = strings(encode_examples(rows, integers))
        parsed = signatures["predict_examples"].run({"examples": examples})
        classified = signatures["classify"].run({"inputs": examples})
        np.testing.assert_allclose(parsed["probabilities"], expected["probabilities"], atol=1e-6)
        np.testing.assert_allclose(classified["scores"], expected["probabilities"], atol=1e-6)
        assert classified["classes"].shape == (200, 3)


def test_an_example_may_be_empty_but_not_the_wrong_length(adapter):
    run, columns = adapter.model.signatures["classify"].run, adapter.manifest.schema.columns
    missing = adapter.outputs({column.name: column.missing(1) for column in columns})
    np.testing.assert_allclose(run({"inputs": strings([b""])})["scores"], missing["probabilities"])
    with pytest.raises(StatusError, match="needs 3 value"):
        run({"inputs": strings(encode_examples({"vector": np.ones((1, 2))}))})


@pytest.mark.parametrize(
    ("name", "value", "alike", "unlike"),
    [
        (
            "home city",
            "Zürich",
            [" Zürich ", "ZÜRICH", unicodedata.normalize("NFD", "Zürich")],
            "Oslo",
        ),
        ("home city", "", ["NA", " ?", "null"], "Atlantis"),
        ("home city", "Atlantis", ["true", "8"], "007"),
        ("home city", "007", ["7", "7.0"], "70"),
        ("paid?", "true", ["True", "yes", "1", "T"], "false"),
        ("at", "2023-03-04", ["2023-03-04T00:00:00", "2023-03-04 00:00"], "2023-03-06"),
        ("at", "2023-03-04T09:30:00", ["2023-03-04T09:30:00.25+02:00"], "2023-03-04"),
        ("at", "", ["NA", " null"], "2023-03-04"),
        ("Größe (m)", np.nan, [-999], 4),
    ],
)
def test_raw_cells_are_read_as_the_table_reader_reads_them(
    adapter, rows, name, value, alike, unlike
):
    expected = answer(adapter, rows, name, value)
    for other in alike:
        np.testing.assert_array_equal(answer(adapter, rows, name, other), expected)
    assert not np.array_equal(answer(adapter, rows, name, unlike), expected)


@pytest.mark.parametrize("value", [np.inf, -np.inf, 3e38, np.nan])
def test_extreme_numbers_give_finite_probabilities(adapter, rows, value):
    for name in ("Größe (m)", "vector"):
        np.testing.assert_allclose(answer(adapter, rows, name, value).sum(axis=1), 1, atol=1e-5)


def test_plain_tensorflow_runs_it_with_no_nightgate_and_no_device(result, adapter, rows, tmp_path):
    np.savez(tmp_path / "rows.npz", **rows)
    code = """
import sys, numpy as np, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
rows = {name: tf.constant(cells) for name, cells in np.load("rows.npz", allow_pickle=True).items()}
np.save("answer.npy", model.signatures["serving_default"](**rows)["probabilities"])
assert len(model.variables) > 3 and not [name for name in sys.modules if "nightgate" in name]
"""
    subprocess.run([sys.executable, "-c", code, result["path"]], cwd=tmp_path, check=True)
    expected = adapter.outputs(rows)["probabilities"]
    np.testing.assert_allclose(np.load(tmp_path / "answer.npy"), expected, atol=1e-5)
    graph = (Path(result["path"]) / "saved_model.pb").read_bytes()
    assert b"/job:" not in graph and b"/device:" not in graph


def test_several_labels_and_weights(tmp_path, base):
    frame = customers().select("age", "plan", "visits", "spend", half=pl.col("spend") / -2)
    # The first copy of each row outweighs the second, whose labels are far off.
    off = frame.with_columns(pl.col("spend", "half") + 300, weight=1)
    table = saved(pl.concat([frame.with_columns(weight=9), off]), tmp_path / "spend.csv")
    result = train(table, base, "--label", "half", "--weight-column", "weight", label="spend")
    errors = predict(result, frame) - frame.select("spend", "half").to_numpy()
    np.testing.assert_allclose(errors.mean(axis=0), [30, 30], atol=5)
    assert errors.std(axis=0).max() < 23


@pytest.mark.parametrize(
    "text", ["03/04/2023", "2023-13-01", "2023-02-29", "2023-03-04 09:30:00 PM", "soon"]
)
def test_a_date_in_another_spelling_is_refused_by_name(adapter, rows, text):
    with pytest.raises(
        InputError, match=r"model\. Input at must be missing, or an ISO 8601 date[^\n]*Z\.$"
    ):
        answer(adapter, rows, "at", text)
