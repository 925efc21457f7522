"""`train` with no settings, on a table with all that real ones have, through to a server."""

import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nightgate_client import Client
from tests.support.command import NIGHTGATE, nightgate
from tests.support.server import Server
from tests.training.support import customers, predict, record_of, saved, train

ARROW = {"Content-Type": "application/vnd.apache.arrow.stream"}
FILLER = np.array([f"word{number}" for number in range(200)])
TAGS = np.array(["gift", "bulk", "rush", "sale", "new", "used", "big"])


def orders(rows, seed, first_day=0):
    """Each input but the date multiplies the mean, and so does each day's own luck."""
    random = np.random.default_rng(seed)
    is_angry, kilos = random.random(rows) < 0.3, random.uniform(0.5, 9, rows).round(1)
    moods = np.where(is_angry, "Broken!", "fine")
    notes = [" ".join(random.permutation([m, *random.choice(FILLER, 5)])) for m in moods]
    tags = [TAGS[random.random(len(TAGS)) < 0.4].tolist() for _ in range(rows)]
    days = first_day + np.arange(rows) // 25
    mean = np.exp(is_angry + 0.7 * np.array(["rush" in own for own in tags]) + kilos / 6)
    luck = random.lognormal(-0.02, 0.2, days.max() + 1)[days]
    return pl.DataFrame(
        {
            "note": notes,
            "tags": tags,
            "weight": [f"{each} kg" for each in kilos],
            "date": (np.datetime64("2025-01-01") + days).astype(str),
            "cost": (mean * luck * random.gamma(4, 0.25, rows)).round(2),
            "mean": mean,
        }
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder, and what a terminal showed."""
    folder, (screen, terminal) = tmp_path_factory.mktemp("orders"), pty.openpty()
    orders(3000, 0).drop("mean").write_parquet(folder / "orders.parquet")
    words = ["orders.parquet", "--label=cost", "--export=orders", "--quantiles=0.9,0.1"]
    options = {"cwd": folder, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen([NIGHTGATE, "train", *words], **options) as job:
        os.close(terminal)
        shown = subprocess.run(["cat"], stdin=screen, capture_output=True).stdout.decode()
    os.close(screen)
    assert job.returncode == 0, shown
    return folder, shown


@pytest.fixture(scope="module")
def later(trained):
    """Rows of later days, with what `predict` says of them."""
    folder, rows = trained[0], orders(5000, 1, first_day=120)
    rows.write_parquet(folder / "later.parquet")
    nightgate("predict", "orders", "later.parquet", "--output=scores.csv", cwd=folder)
    return rows.hstack(pl.read_csv(folder / "scores.csv"))


def test_a_terminal_shows_the_time_left_and_then_erases_it(trained):
    assert " s left" in trained[1]
    assert "Text: note (202 words), tags (7 words), weight (an amount and 1 word)" in trained[1]
    assert "Training:" not in trained[1].rpartition("\x1b[K")[2]


def test_it_learns_from_text_tags_and_amounts_and_not_from_the_luck_of_days(later):
    mean, found = later["mean"].to_numpy(), later["prediction"].to_numpy()
    assert found.min() > 0
    assert found.mean() == pytest.approx(mean.mean(), rel=0.1)
    assert np.square(found - mean).mean() < 0.12 * mean.var()


def test_an_interval_covers_its_share_of_later_rows_whatever_their_size(later):
    assert later.columns[-3:] == ["prediction", "quantile_0.1", "quantile_0.9"]
    covered = later["cost"].is_between(later["quantile_0.1"], later["quantile_0.9"])
    assert covered.mean() == pytest.approx(0.8, abs=0.04)
    is_large = later["mean"] > later["mean"].median()
    assert covered.filter(is_large).mean() == pytest.approx(0.8, abs=0.06)


def test_every_caller_gets_what_predict_wrote(trained, later):
    rows = later.head(20)
    sent, expected = rows.select("note", "tags", "weight", "date"), rows["quantile_0.9"]
    with Server(trained[0] / "orders") as server:
        for body in [{"instances": sent.to_dicts()}] * 2:
            answers = server.post("orders:predict", body).json()["predictions"]
            np.testing.assert_allclose([a["quantile_0.9"] for a in answers], expected, rtol=1e-4)
        body, url = sent.write_ipc_stream(None).getvalue(), f"{server.url}/v1/models/orders:predict"
        arrow = pl.read_ipc_stream(server.session.post(url, body, headers=ARROW).content)
        np.testing.assert_allclose(arrow["quantile_0.9"], expected, rtol=1e-4)
        for address in (server.url, f"grpc://{server.grpc_address}"):
            with Client(address) as client:
                for data in (sent, sent.to_dicts()):
                    found = client.predict("orders", data)["quantile_0.9"]
                    np.testing.assert_allclose(found, expected, rtol=1e-4)
        reasons = server.post("orders:explain", {"instances": sent.to_dicts()[:1]}).json()
        assert reasons["explanations"][0]["contributions"].keys() == set(sent.columns)


def test_a_cluster_trains_the_same_ensemble_and_a_count_gets_its_expected_value(tmp_path):
    frame = customers(200).drop("churned")
    frame = frame.with_columns(calls=(pl.col("spend") // 200).clip(0).cast(int)).drop("spend")
    frame = frame.with_columns(noise=np.random.default_rng(1).normal(size=len(frame)))
    data, clusters = saved(frame, tmp_path / "calls.csv"), ("--strategy=allreduce", "--strategy=ps")
    first, second = (
        train(data, tmp_path / flag[11:], "--workers=2", flag, label="calls", model="auto")
        for flag in clusters
    )
    assert record_of(first)["members"] == record_of(second)["members"] > 25  # Some lack the noise.
    np.testing.assert_allclose(predict(first, frame), predict(second, frame), atol=0.02)

    scores = pl.read_csv(nightgate("predict", Path(first["path"]).parent, data).stdout.encode())
    chances = scores.select("^probability_.*$")
    counts = [int(name.removeprefix("probability_")) for name in chances.columns]
    np.testing.assert_allclose(scores["prediction"], chances.to_numpy() @ counts, atol=1e-5)
    assert scores["prediction"].mean() == pytest.approx(frame["calls"].mean(), rel=0.05)


@pytest.mark.parametrize("span", [120, 800])
def test_later_rows_get_the_level_that_a_trend_has_reached(tmp_path, span):
    def sales(days, seed):
        price, noise = np.random.default_rng(seed).normal(size=(2, len(days)))
        dates = (np.datetime64("2025-01-01") + days).astype(str)
        sold = 10 * days / span - price + noise
        return pl.DataFrame({"date": dates, "price": price, "sold": sold})

    data = saved(sales(np.arange(8000) * span // 8000, 0), tmp_path / "sales.csv")
    result = train(data, tmp_path / "sales", "--no-ensemble", label="sold", model="auto")
    found = predict(result, sales(span + np.arange(28), 1).with_columns(price=0.0))
    assert np.abs(found - 10).mean() < 1  # The table's own mean is 5.


@pytest.mark.parametrize("model", ["linear", "auto"])
def test_one_network_has_quantiles_and_no_negative_prediction(tmp_path, model):
    frame = customers(8000).select("age", "plan", spend=(pl.col("spend") - 350).clip(0))
    data, flags = saved(frame, tmp_path / "spend.csv"), ("--quantiles=0.75", "--epochs=8")
    train(data, tmp_path / "spend", *flags, label="spend", model=model)
    scores = pl.read_csv(nightgate("predict", tmp_path / "spend", data).stdout.encode())
    assert min(scores.min().row(0)) >= 0
    assert scores["prediction"].mean() == pytest.approx(frame["spend"].mean(), rel=0.05)
    # Where the quantile is zero, most labels are equal to it, so those rows say nothing.
    is_below = (frame["spend"] < scores["quantile_0.75"]).filter(scores["quantile_0.75"] > 50)
    assert is_below.mean() == pytest.approx(0.75, abs=0.05)
