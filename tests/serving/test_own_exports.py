"""What callers of a model trained here can leave out, add or spell another way."""

import json
import threading

import numpy as np
import pytest

from nightgate_client import Client
from tests.support.churn import churn_table
from tests.support.command import eventually, nightgate
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

ROW = {"plan": "basic", "months": 2, "shop": "007"}


def shop_table():
    """The shop says more about churn than the other columns do, so it changes every prediction."""
    table = churn_table()
    chances = np.where(table["churned"] == "yes", 0.8, 0.2)
    shops = np.where(np.random.default_rng(1).random(len(table)) < chances, "007", "012")
    return table.with_columns(shop=shops)


def train(base, *ignored):
    shop_table().write_csv(file := base.with_suffix(".csv"))
    quick = ("--model=linear", "--epochs=20", *(f"--ignore={name}" for name in ignored))
    nightgate("train", file, "--label=churned", "--export", base, *quick)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    train(base := tmp_path_factory.mktemp("own") / "churn")
    return base


@pytest.fixture(scope="module")
def server(base):
    with Server(base) as server:
        yield server


def score(server, **changes):
    """Twice in each layout, because the second request of a form is read another way."""
    row = ROW | changes
    bodies = [{"instances": [row]}, {"inputs": {name: [value] for name, value in row.items()}}] * 2
    answers = [server.post("churn:predict", body).json() for body in bodies]
    by_row = {answer["predictions"][0]["probabilities"][1] for answer in answers[::2]}
    (only,) = by_row | {answer["outputs"]["probabilities"][0][1] for answer in answers[1::2]}
    return only


def test_null_is_a_missing_value_as_over_grpc(server):
    texts = {"plan": np.array([""], object), "shop": np.array(["007"], object)}
    with Stubs(server.grpc_address) as stubs:
        _, outputs = stubs.predict(predict_request("churn", months=[np.nan], **texts))
    assert np.float32(score(server, plan=None, months=None)) == outputs["probabilities"][0, 1]
    assert score(server, months=None) != score(server, months=0)


def test_callers_can_tell_which_probability_is_which(base, server):
    assert "gives probabilities for 'no', 'yes'." in nightgate("status", base).stdout
    status = json.loads(nightgate("status", base, "--json").stdout)
    assert status["versions"][0]["classes"] == ["no", "yes"]
    assert server.get("/v1/models/churn/metadata").json()["metadata"]["classes"] == ["no", "yes"]
    for address in (server.url, f"grpc://{server.grpc_address}"):
        with Client(address) as client:
            for answer in (client.predict("churn", ROW), *client.stream("churn", [ROW])):
                assert answer.classes == ("no", "yes")
                assert answer.probability("yes") == pytest.approx([score(server)])


def test_a_number_matches_a_category_as_the_table_spelled_it(server):
    assert score(server, shop=7) == score(server, shop=7.0) == score(server, shop="007")
    assert score(server, shop=7) != score(server, shop=8)


def test_an_absent_field_is_named_with_its_likely_misspelling(server):
    row = {"plan": "basic", "shop": 7, "Month": 2}
    response = server.post("churn:predict", {"instances": [ROW, row]})
    assert response.status_code == 400
    assert response.json()["error"] == "Input 'months' is missing. Is 'Month' a misspelling of it?"


def test_extra_fields_are_ignored_and_counted(server):
    assert score(server, new={"any": ["thing"]}) == score(server)
    assert 'nightgate_ignored_fields_total{model="churn"} 4\n' in server.get("/metrics").text


def test_a_long_request_gives_each_row_its_own_answer(server):
    rows = [ROW | {"months": n % 40, "plan": ("pro", "süd", None)[n % 3]} for n in range(1500)]
    alone = [server.predict("churn", [row])[0]["probabilities"] for row in rows[:120]]
    together = [answer["probabilities"] for answer in server.predict("churn", rows)]
    np.testing.assert_allclose(together, (alone * 13)[:1500], atol=1e-6)


def test_classify_needs_no_signature_name_or_decimal_point(server):
    (result,) = server.post("churn:classify", {"examples": [ROW]}).json()["results"]
    assert dict(result)["yes"] == pytest.approx(score(server))


def test_a_useful_column_is_added_and_removed_under_traffic(tmp_path):
    train(base := tmp_path / "churn", "shop")
    rows, seen, stopping = shop_table().drop("churned").to_dicts(), [], threading.Event()
    with Server(base) as server:

        def call():
            while not stopping.wait(0.02):
                body = {"instances": [rows[len(seen) % len(rows)]]}
                response = server.post("churn:predict", json.dumps(body).encode())
                seen.append(response.headers.get("X-Model-Version", response.text))

        (caller := threading.Thread(target=call)).start()
        try:
            for version, ignored in (("2", []), ("3", ["shop"])):
                train(base, *ignored)
                eventually(lambda version=version: version in seen, seconds=60)
        finally:
            stopping.set()
            caller.join()
    assert list(dict.fromkeys(seen)) == ["1", "2", "3"]
