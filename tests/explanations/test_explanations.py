"""Reasons for a row: their values, and how the server, the client and `predict` give them."""

import asyncio
import io
import itertools
import json
import math
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tensorflow as tf

from nightgate_client import AsyncClient, CallError, Client
from nightgate_core.runtime.adapter import open_adapter
from nightgate_core.runtime.explanations import Explainer
from nightgate_core.versions.manifest import MANIFEST_FILE, read_manifest
from tests.commands.in_process import nightgate as in_process
from tests.support import models
from tests.support.command import nightgate
from tests.support.server import Server

FIRST_RELEASE = Path(__file__).parents[1] / "core/stored/format-1/model/1"
ROW = {"plan": "basic", "months": 2, "noise": None, "day": "2024-01-03"}


def known(a, b, c, unused):
    return 3 * a + 2 * b * c + 0 * unused


@pytest.fixture(scope="module")
def table():
    random, rows = np.random.default_rng(0), 4000
    a, b, c, unused, noise = random.normal(size=(5, rows)).round(3)
    plan, months = random.choice(["basic", "pro"], rows), random.integers(1, 40, rows)
    logits = 2 - months / 8 + (plan == "basic")
    return pl.DataFrame(
        {"a": a, "b": b, "c": c, "unused": unused, "y": known(a, b, c, unused) + noise / 10}
        | {"plan": plan, "months": months, "noise": np.where(noise > 0, noise, np.nan)}
        | {"day": [f"2024-01-{day:02}" for day in random.integers(1, 29, rows)]}
        | {"churned": np.where(random.logistic(logits) > 0, "yes", "no")}
        | {"size": np.digitize(a + noise / 3, [-0.5, 0.5]), "twice": 2 * b + noise / 10}
    )


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("data") / "data.csv"

    def publish(name, function, inputs, columns, *labels):
        table.select(*columns, *labels).write_csv(data)
        export = models.export(serving_default=(function, inputs))
        in_process(
            "publish", export, folder / name, "--data", data, *(f"--label={n}" for n in labels)
        )

    number, names = tf.TensorSpec([None]), ["a", "b", "c", "unused"]
    publish("known", lambda **row: {"y": known(**row)}, dict.fromkeys(names, number), names, "y")
    matrix, weights = {"m": tf.TensorSpec([None, 2])}, [[3.0, 0], [0, 2]]
    publish("two", lambda m: {"out": m @ weights}, matrix, "ab", "y", "twice")
    scores = lambda a: {"p": tf.nn.softmax(a[:, None] * [-5.0, 0, 5] + [0, 2.5, 0])}  # noqa: E731
    publish("three", scores, {"a": number}, "a", "size")
    table.select(*ROW, "churned").write_csv(data)
    nightgate("train", data, "--label=churned", "--export", folder / "churn", "--model=linear")
    models.place(models.logistic(), folder / "bare", 1)
    shutil.copytree(FIRST_RELEASE, folder / "old/1")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, "--max-tensor-bytes=20000000") as server:
        for name in ("known", "two", "three", "churn", "bare", "old"):
            server.wait_until_live(name, 1)
        yield server


def explain(server, model, rows):
    response = server.post(f"{model}:explain", {"instances": rows})
    assert response.status_code == 200, response.text
    return response.json()


def total(reasons):
    return reasons["baseline"] + np.sum(list(reasons["contributions"].values()), axis=0)


def exact_shapley(row, background):
    values = dict.fromkeys(row, 0.0)
    for order in itertools.permutations(row):
        mixed = dict(background)
        for name in order:
            before, mixed[name] = known(**mixed).mean(), np.full(len(mixed[name]), row[name])
            values[name] += (known(**mixed).mean() - before) / math.factorial(len(row))
    return values


def test_contributions_are_the_shapley_values(server, table):
    inputs = table.select("a", "b", "c", "unused")
    background, rows = {cells.name: cells.to_numpy() for cells in inputs}, inputs[:20].to_dicts()
    for row, found in zip(rows, explain(server, "known", rows)["explanations"], strict=True):
        # Predictions have a standard deviation of 3.6, and the hold-out is a sample of the table.
        assert found["contributions"] == pytest.approx(exact_shapley(row, background), abs=0.25)
        assert found["contributions"]["unused"] == pytest.approx(0, abs=1e-5)
        assert total(found) == pytest.approx(known(**row), abs=1e-5)


def test_a_row_has_the_same_reasons_in_any_batch(folder, table):
    adapter = open_adapter(folder / "known/1")
    rows = {name: table[name].to_numpy()[:200] for name in ("a", "b", "c", "unused")}
    last = {name: cells[-1:] for name, cells in rows.items()}
    many, one = (Explainer(adapter).explain(r, adapter.outputs(r)) for r in (rows, last))
    np.testing.assert_allclose(many.contributions[-1:], one.contributions, atol=1e-5)


def test_a_version_records_which_columns_matter(folder):
    shares = read_manifest(folder / "known/1").importance
    assert (next(iter(shares)), shares["unused"]) == ("a", 0)
    assert sum(shares.values()) == pytest.approx(1, abs=1e-3)
    assert list(read_manifest(folder / "churn/1").importance)[:2] == ["months", "plan"]


def test_two_classes_explain_the_second(server):
    rows = [ROW, ROW | {"plan": "never seen", "months": 39, "day": None, "extra": 1}]
    answer = explain(server, "churn", rows)
    assert answer["predictions"] == server.predict("churn", rows)
    for prediction, found in zip(*answer.values(), strict=True):
        assert (found["class"], list(found["contributions"])) == ("yes", list(ROW))
        assert total(found) == pytest.approx(prediction["probabilities"][1], abs=1e-6)
    young, old = (found["contributions"]["months"] for found in answer["explanations"])
    assert young > 0.2 > -0.2 > old
    columns = {name: [value] for name, value in ROW.items()}
    assert server.post("churn:explain", {"inputs": columns}).json() == explain(
        server, "churn", [ROW]
    )


def test_more_classes_explain_the_likeliest(server):
    answer = explain(server, "three", [-2.0, 0.0, 2.0])
    assert [found["class"] for found in answer["explanations"]] == ["0", "1", "2"]
    totals = list(map(total, answer["explanations"]))
    assert totals == pytest.approx(list(map(max, answer["predictions"])), abs=1e-6)


def test_several_labels_from_one_matrix(server):
    (found,) = explain(server, "two", [[1.0, -1.0]])["explanations"]
    np.testing.assert_allclose(list(found["contributions"].values()), [[3, 0], [0, -2]], atol=0.15)
    np.testing.assert_allclose(total(found), [3, -2], atol=1e-5)


def test_an_export_of_the_first_release_is_explained(server):
    answer = explain(server, "old", [{"plan": "basic", "months": 2}])
    assert total(answer["explanations"][0]) == pytest.approx(np.ravel(answer["predictions"])[-1])


def test_nothing_reaches_the_gate_the_row_counters_or_the_disk(server, folder):
    def seen():
        report, lines = server.sanity("churn"), server.get("/metrics").text.splitlines()
        counts = [output["live"]["count"] for output in report["outputs"].values()]
        rows = [line for line in lines if line.startswith("nightgate_rows_total")]
        stored = json.loads((folder / "churn/1" / MANIFEST_FILE).read_text())
        return counts, report["drift"], report["histograms"], rows, stored

    server.predict("churn", [ROW])
    before = seen()
    explain(server, "churn", [ROW | {"months": 1000 + row} for row in range(300)])
    assert seen() == before


@pytest.mark.parametrize(
    ("model", "body", "status", "words"),
    [
        ("bare", {"instances": models.rows(1)}, 400, "cannot be explained"),
        ("churn", {"instances": [{"plan": "pro"}]}, 400, "missing"),
        ("churn", {"instances": [ROW | {"day": "soon"}]}, 400, "day"),
        ("churn", {"instances": [ROW], "signature_name": "classify"}, 400, "serving_default"),
        ("churn", {"inputs": {name: [] for name in ROW}}, 400, "at least one"),
        ("churn", {"instances": [ROW] * 2000}, 413, "--max-tensor-bytes"),
        ("churn", {"instances": [ROW | {"plan": "x" * 100_000}]}, 413, "--max-tensor-bytes"),
        ("two", {"instances": [[1.0, 2.0, 3.0]]}, 400, "2 value(s)"),
        ("absent", {"instances": [ROW]}, 404, "no model"),
    ],
)
def test_a_refusal_says_why(server, model, body, status, words):
    response = server.post(f"{model}:explain", body)
    assert (response.status_code, words in response.json()["error"]) == (status, True), (
        response.text
    )


def test_it_stops_at_the_deadline(folder):
    with Server(folder / "churn", "--rest_api_timeout_in_ms=100") as server:
        assert server.post("churn:explain", {"instances": [ROW] * 5000}).status_code == 504


def test_the_clients(server):
    async def ask():
        async with AsyncClient(server.url) as client:
            return await client.explain("churn", ROW)

    (sent,) = explain(server, "churn", [ROW])["explanations"]
    with Client(server.url) as client:
        (found,) = client.explain("churn", pl.DataFrame([ROW]))
    assert (found.of_class, found.baseline, found.contributions) == tuple(sent.values())
    assert (found.prediction["class"], found.version) == ("yes", 1)
    assert asyncio.run(ask()) == [found]
    with Client(f"grpc://{server.grpc_address}") as client, pytest.raises(CallError, match="HTTP"):
        client.explain("churn", ROW)


def test_predict_gives_the_servers_reasons(server, folder, table, tmp_path):
    def predict(model, rows, expect=0):
        rows.write_csv(data := tmp_path / "rows.csv")
        done = in_process("predict", folder / model, data, "--explain", expect=expect)
        return done.stderr if expect else pl.read_csv(io.StringIO(done.stdout))

    found, rows = predict("churn", table[:300]), table[:300].select(*ROW).fill_nan(None)
    reasons = found.select("baseline", *(f"contribution_{name}" for name in ROW))
    np.testing.assert_allclose(reasons.sum_horizontal(), found["probability_yes"], atol=1e-5)
    (sent,) = explain(server, "churn", rows[-1].to_dicts())["explanations"]
    expected = [sent["baseline"], *sent["contributions"].values()]
    assert reasons.row(-1) == pytest.approx(expected, abs=1e-5)
    assert predict("churn", table[:0]).columns == found.columns
    two = predict("two", table[:5])
    np.testing.assert_allclose(two["contribution_b_twice"], 2 * table["b"][:5], atol=0.15)
    assert "cannot be explained" in predict("bare", table[:5], expect=2)
