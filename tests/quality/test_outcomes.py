"""Real servers record their answers, and late labels find them."""

import contextlib
import json
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from nightgate_client import Client
from tests.commands.in_process import nightgate
from tests.support.command import SHARED, eventually, needs_shared
from tests.support.server import Server
from tests.training.support import saved, train


def outcomes(base, data):
    return json.loads(nightgate("outcomes", base, data, "--json").stdout)


def test_every_way_of_calling_is_recorded_and_storage_fails_no_call(two_nights, base, tmp_path):
    table = two_nights.unseen
    data, rows = saved(table, tmp_path / "labels.csv"), table.drop("churned", "region")
    told, parts = {}, iter(rows.iter_slices(20))
    (blocker := base / ".nightgate/answers").write_text("a file in the folder's place")

    def post(server, part, *, by_row):
        body = (
            {"instances": part.to_dicts()} if by_row else {"inputs": part.to_dict(as_series=False)}
        )
        answer = server.post("churn:predict", body).json()
        if by_row:
            return [each["probabilities"] for each in answer["predictions"]]
        return answer["outputs"]["probabilities"]

    def note(part, probabilities):
        told.update(zip(part["id"], np.asarray(probabilities)[:, 1], strict=True))

    with Server(base) as server:
        for by_row in (True, False):  # The first is read in general, and the rest quickly.
            for part in (next(parts), next(parts), pl.concat(next(parts) for _ in range(22))):
                note(part, post(server, part, by_row=by_row))
        eventually(lambda: server.events("answers_unrecorded"))
        blocker.unlink()
        for address in (server.url, f"grpc://{server.grpc_address}"):
            with Client(address, max_rows=7) as client:
                note(part := next(parts), client.predict("churn", part)["probabilities"])
                part = next(parts)
                answers = client.stream("churn", part.to_dicts())
                note(part, [answer["probabilities"][0] for answer in answers])
        row = rows.row(-1, named=True)
        for odd in (None, [1], {"a": 1}, 0.5):
            server.predict("churn", [row | {"id": odd}])
            columns = {name: [cell] for name, cell in row.items()}
            assert server.post("churn:predict", {"inputs": columns | {"id": odd and [odd, odd]}}).ok
        assert server.post("churn:explain", {"instances": [row]}).ok

        eventually(lambda: outcomes(base, data)["matched_rows"] >= len(told))
        found = outcomes(base, data)
        assert (found["answers"], found["skewed_rows"], found["alerts"]) == (len(told), 0, {})
        churned = table.filter(pl.col("id").is_in(list(told)))["churned"].to_numpy() == "yes"
        chances = np.array([told[key] for key in sorted(told)])
        loss = -np.log(np.where(churned, chances, 1 - chances)).mean()
        assert found["versions"][0]["metrics"]["log_loss"] == pytest.approx(loss, rel=1e-5)
        assert b"106001" not in b"".join(path.read_bytes() for path in blocker.iterdir())

        wrong = rows.with_columns(pl.col("age") * 12)
        server.predict("churn", wrong.to_dicts())
        eventually(lambda: outcomes(base, data)["matched_rows"] == len(rows))
        assert "Alert: Log loss on 2,000 live answers" in nightgate("outcomes", base, data).stdout
        eventually(lambda: {"outcomes", "skew"} <= server.alerts("churn").keys())
        report = server.sanity("churn")
        assert report["outcomes"]["skewed_rows"] == 2000
        assert [night["version"] for night in report["nights"]] == [1, 2]


@needs_shared
def test_two_weeks_of_bike_hires_with_labels_three_days_late(tmp_path):
    table = pl.read_csv(SHARED / "data/bike/hour.csv.gz").drop("casual", "registered")
    table = table.filter(pl.col("dteday").is_between(pl.lit("2012-03-01"), pl.lit("2012-08-14")))
    days, base = table["dteday"].unique().sort().to_list(), tmp_path / "bike"
    told, skewed = defaultdict(dict), set()

    def labelled(today):
        return table.filter(pl.col("dteday") <= days[today - 3])

    def night(today):
        data = saved(labelled(today), tmp_path / "table.csv")
        return train(data, base, "--id-column", "instant", label="cnt")

    def check(found, today):
        labels = dict(labelled(today).select("instant", "cnt").iter_rows())
        errors = {
            v: [p - labels[i] for i, p in own.items() if i in labels] for v, own in told.items()
        }
        expected = {v: (len(e), np.sqrt(np.mean(np.square(e)))) for v, e in errors.items() if e}
        assert {v["version"]: (v["rows"], v["metrics"]["rmse"]) for v in found["versions"]} == {
            version: pytest.approx(figures, rel=1e-6) for version, figures in expected.items()
        }
        assert found["skewed_rows"] == len(skewed & labels.keys())
        assert ("skew" in found["alerts"]) == bool(found["skewed_rows"])

    first = len(days) - 14
    night(first - 1)
    with contextlib.ExitStack() as leaving, Server(base) as steady:
        replicas = [steady, leaving.enter_context(Server(base))]
        for today in range(first, len(days)):
            for row in table.filter(dteday=days[today]).drop("cnt").iter_rows(named=True):
                if today >= first + 9 and row["hr"] % 3 == 0:  # One caller now sends percentages.
                    row["hum"] *= 100
                    skewed.add(row["instant"])
                answer = replicas[row["hr"] % 2].post("bike:predict", {"instances": [row]})
                version = int(answer.headers["X-Model-Version"])
                told[version][row["instant"]] = answer.json()["predictions"][0]
            if today - first in (4, 9):
                leaving.close()
                result = night(today)
                check(result["outcomes"], today)
                replicas[1] = leaving.enter_context(Server(base))
                steady.wait_until_live("bike", result["version"])
    found = outcomes(base, saved(labelled(len(days) + 2), tmp_path / "table.csv"))
    check(found, len(days) + 2)
    assert (found["matched_rows"], found["coverage"], len(found["versions"])) == (336, 1, 3)
    assert found["skewed_rows"] == 40
    shuffled = saved(table.with_columns(pl.col("cnt").shuffle(0)), tmp_path / "table.csv")
    assert not train(shuffled, base, "--id-column", "instant", label="cnt", expect=3).get(
        "outcomes"
    )
