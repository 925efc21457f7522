"""One row, one prediction, whichever way the row reaches the model."""

import datetime
import io

import numpy as np
import polars as pl
import pytest

from tests.commands.in_process import nightgate
from tests.support import command
from tests.support.models import tf
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

NUMBERS = ("Monthly fee", "年龄")
# Padded, missing, unseen, decomposed, respelled and out of range.
ODD_ROWS = {
    "Monthly fee": [None, 1234.5, -1e9, 0.0, 61.25, 7.0],
    "年龄": [30.0, None, 1e9, 0.5, 41.0, 18.0],
    "région": [" süd ", "NA", "nowhere", "su\u0308d", None, "north"],
    "zip": ["007", "010", None, "999", " 007", "020"],
    "member": ["TRUE", "false", "True", None, "yes", "?"],
    "joined": ["2024-02-29", "2023-12-31T23:59:00", None, "1999-01-01", "2024-03-05 08:30", "NA"],
}


def customers(rows):
    random = np.random.default_rng(0)
    days, start = random.integers(400, size=rows), datetime.date(2023, 1, 1)
    columns = {
        "Monthly fee": random.normal(60, 20, rows).round(2),
        "年龄": random.integers(18, 80, rows).astype(float),
        "région": random.choice(["süd", "north", ""], rows),
        "zip": random.choice(["007", "010", "020"], rows),
        "member": random.choice(["true", "false"], rows),
        "joined": [str(start + datetime.timedelta(int(day))) for day in days],
    }
    flags = (columns["région"] == "süd", columns["zip"] == "007", columns["member"] == "true")
    logits = columns["Monthly fee"] / 20 - columns["年龄"] / 15 + days / 200 + sum(flags) - 2
    return pl.DataFrame(columns | {"left": np.where(random.logistic(logits) > 0, "yes", "no")})


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("same")
    customers(3000).write_csv(folder / "data.csv", separator=";", decimal_comma=True)
    words = (folder / "data.csv", "--label=left", "--export", folder / "m", "--epochs=10")
    command.nightgate("train", *words)
    return folder / "m"


def scores(base, path):
    output = pl.read_csv(io.StringIO(nightgate("predict", base, path).stdout))
    return output.select("probability_no", "probability_yes").to_numpy()


def test_files_both_protocols_and_plain_tensorflow_agree(base, tmp_path):
    rows = pl.concat([pl.DataFrame(ODD_ROWS), customers(40).drop("left")])
    tensors = {
        cells.name: cells.to_numpy().astype(np.float32)
        if cells.name in NUMBERS
        else cells.fill_null("").to_numpy()
        for cells in rows
    }
    rows.write_csv(tmp_path / "rows.csv")
    rows.write_csv(tmp_path / "european.csv", separator=";", decimal_comma=True, include_bom=True)
    rows.write_parquet(tmp_path / "rows.parquet")
    rows.write_ndjson(tmp_path / "rows.jsonl")
    nightgate("convert", tmp_path / "rows.csv", "--output", tmp_path / "rows.tfrecord")
    answers = {path.name: scores(base, path) for path in tmp_path.iterdir()}

    plain = tf.saved_model.load(base / "1").signatures["serving_default"]
    answers["TensorFlow"] = plain(**{name: tf.constant(cells) for name, cells in tensors.items()})[
        "probabilities"
    ].numpy()
    with Server(base) as server, Stubs(server.grpc_address) as stubs:
        answers["gRPC"] = stubs.predict(predict_request("m", **tensors))[1]["probabilities"]
        answers["HTTP"] = [row["probabilities"] for row in server.predict("m", rows.to_dicts())]
        answers["HTTP, a row at a time"] = [
            server.predict("m", [row])[0]["probabilities"] for row in rows.to_dicts()
        ]

    assert answers["rows.csv"][:, 1].std() > 0.1
    for way, answer in answers.items():
        np.testing.assert_allclose(answer, answers["rows.csv"], atol=1e-5, err_msg=way)


def test_categories_that_the_model_does_not_know_are_pointed_out(base, tmp_path):
    known = customers(20).with_columns(zip=pl.lit("7"), member=pl.lit("1"), région=pl.lit("SÜD"))
    known.write_csv(tmp_path / "known.csv")
    pl.concat([known, known.head(3).with_columns(région=pl.lit("N."))]).write_csv(
        tmp_path / "new.csv"
    )
    note = "'région' is new or rare to the model in 3 of 23 rows, such as 'N.'."
    assert "new or rare" not in nightgate("predict", base, tmp_path / "known.csv").stderr
    assert note in nightgate("predict", base, tmp_path / "new.csv").stderr
    assert note in nightgate("check", base / "1", "--data", tmp_path / "new.csv").stderr
