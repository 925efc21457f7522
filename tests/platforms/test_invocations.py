"""`/ping` and `/invocations`, with the bodies that SageMaker's and MLflow's callers send."""

import csv
import gzip
import io
import json

import numpy as np
import polars as pl
import pytest

from tests.platforms import tables
from tests.support import models
from tests.support.command import eventually
from tests.support.server import Server

JSON, CSV, LINES = "application/json", "text/csv", "application/jsonlines"


def invoke(server, model, body, content_type=JSON, **headers):
    headers |= {"Content-Type": content_type}
    headers |= (
        {"X-Amzn-SageMaker-Custom-Attributes": f"a=b,tfs-model-name={model}"} if model else {}
    )
    body = body if isinstance(body, str | bytes) else json.dumps(body)
    content = body.encode() if isinstance(body, str) else body
    return server.session.post(f"{server.url}/invocations", content, headers=headers)


def bodies(table, unnamed=None):
    """The same rows in every form. `unnamed` has just the model's inputs, in their order."""
    frame = table.to_pandas()
    named = [
        ({"dataframe_split": json.loads(frame.to_json(orient="split"))}, JSON),
        ({"dataframe_split": frame.to_dict(orient="split"), "params": {}}, JSON),
        ({"dataframe_records": frame.to_dict(orient="records")}, f"{JSON}; charset=UTF-8"),
        (table.write_csv(), CSV),
        (table.write_csv(include_bom=True, line_terminator="\r\n", quote_style="always"), CSV),
        (frame.to_csv(index=False, na_rep="NA"), CSV),
    ]
    if unnamed is None:
        return named
    headless = unnamed.write_csv(include_header=False)
    return [*named, ({"dataframe_split": {"data": unnamed.rows()}}, JSON), (headless, CSV)]


def test_a_table_export_answers_every_form_as_predict_does(server, predicted):
    table = tables.new_customers()
    own = [
        ({"instances": table.to_dicts()}, JSON),
        ({"inputs": table.to_dicts()}, JSON),
        ({"inputs": table.to_dict(as_series=False)}, JSON),
        (table.to_dicts(), None),
        (table.write_ndjson(), LINES),
        (table.to_pandas().to_csv(), CSV),
    ]
    in_order = table.select(tables.customers().drop("churned", "customer").columns)
    for body, content_type in bodies(table, in_order) + own:
        response = invoke(server, "churn", body, content_type)
        assert (response.status_code, response.headers["X-Model-Version"]) == (200, "1"), body
        chances = [row["probabilities"][1] for row in response.json()["predictions"]]
        np.testing.assert_allclose(chances, predicted["churn"], atol=1e-6, err_msg=str(body))


def test_another_trainers_model_answers_every_form_as_predict_does(server, predicted):
    table = tables.MEASUREMENTS
    own = [
        *(({key: table.rows()}, JSON) for key in ("instances", "inputs")),
        ({"inputs": {"x": table.rows()}}, JSON),
        ({"dataframe_split": {"columns": ["x"], "data": [[row] for row in table.rows()]}}, JSON),
        ("\n".join(map(json.dumps, table.rows())), LINES),
        ("0,1,2,3\n" + table.write_csv(include_header=False), f"{CSV}; header=present"),
    ]
    for body, content_type in bodies(table, table) + own:
        answer = invoke(server, "logistic", body, content_type).json()
        np.testing.assert_allclose(answer["predictions"], predicted["logistic"], atol=1e-6)


def test_columns_are_fitted_to_the_types_and_shapes_of_named_inputs(server, predicted):
    for body, content_type in bodies(tables.ORDERS):
        answer = invoke(server, "orders", body, content_type).json()
        np.testing.assert_allclose(answer["predictions"], predicted["orders"], atol=1e-6)


def test_a_batch_job_gets_one_line_for_each_row(server, predicted):
    body = gzip.compress(tables.new_customers().write_csv().encode())
    headers = {"Content-Encoding": "gzip"}
    as_json = invoke(server, "churn", body, CSV, **headers).json()["predictions"]
    lines = invoke(server, "churn", body, CSV, Accept=LINES, **headers)
    assert list(map(json.loads, lines.text.splitlines())) == as_json
    table = invoke(server, "churn", body, CSV, Accept=f"image/png, {CSV};q=0.5", **headers)
    rows = [[name, *map(float, rest)] for name, *rest in csv.reader(table.text.splitlines())]
    assert rows == [[row["class"], *row["probabilities"]] for row in as_json]
    assert (lines.headers["Content-Type"], table.headers["Content-Type"]) == (LINES, CSV)


HEADER = "plan,months,shop,spend,is_new\n"


@pytest.mark.parametrize(
    ("model", "body", "content_type", "status", "words"),
    [
        (None, [[1]], JSON, 400, "there are: batch_size, churn, echo, logistic"),
        ("none", [[1]], JSON, 404, "There is no model 'none'"),
        ("churn", "a", "image/png", 415, "text/csv"),
        ("churn", "{", JSON, 400, "not valid JSON"),
        ("churn", {"plan": "pro"}, JSON, 400, "exactly one of: dataframe_split"),
        ("churn", {"inputs": [1], "instances": [1]}, JSON, 400, "exactly one of"),
        ("churn", {"dataframe_records": [1]}, JSON, 400, "at least one object"),
        ("churn", {"dataframe_split": {"data": [1]}}, JSON, 400, "a list of rows"),
        ("churn", {"dataframe_split": {"data": []}}, JSON, 400, "no rows"),
        ("churn", "", CSV, 400, "no rows"),
        ("churn", b"\xff", CSV, 400, "UTF-8"),
        ("churn", "pro,2", CSV, 400, "needs 5, as no columns are named: plan, months, shop"),
        ("churn", HEADER + "pro,2,7,1,true\npro,2", CSV, 400, "Row 2 has 2 values"),
        ("churn", HEADER + "pro,two,7,1,true", CSV, 400, "'months' takes numbers, and holds 'two'"),
        ("churn", HEADER.replace("plan", "Plan") + "pro,2,7,1,true", CSV, 400, "misspelling"),
        ("churn", "plan," + HEADER + "a,pro,2,7,1,true", CSV, 400, "'plan' is given twice"),
        ("logistic", "0,1,2,3\n1,1,1,1", CSV, 400, "header=present"),
        pytest.param("logistic", "1\n" * 200_000, CSV, 413, "--max-tensor-bytes", id="long"),
    ],
)
def test_a_bad_body_is_told_why(server, model, body, content_type, status, words):
    response = invoke(server, model, body, content_type)
    assert (response.status_code, words in response.json()["error"]) == (status, True)


def test_one_model_needs_no_name_and_ping_follows_it(tmp_path):
    (base := tmp_path / "m").mkdir()
    routes = {"AIP_HEALTH_ROUTE": "/v1/models/7/versions/8"}
    routes["AIP_PREDICT_ROUTE"] = "/v1/models/7/versions/8:predict"
    body = {"instances": (rows := models.rows(2)), "parameters": {}}
    with Server(base, ready=False, env={"NIGHTGATE_TOKEN": "secret-token"} | routes) as server:
        token = {"Authorization": "Bearer secret-token"}
        probes = ("/ping", routes["AIP_HEALTH_ROUTE"])
        assert [server.get(path).status_code for path in probes] == [503, 503]
        assert invoke(server, None, body, **token).status_code == 503
        models.place(models.logistic(), base, 1)
        eventually(lambda: all(server.get(path).ok for path in probes))
        assert invoke(server, None, body).status_code == 401
        vertex = server.url + routes["AIP_PREDICT_ROUTE"]
        for response in (
            invoke(server, None, body, **token),
            invoke(server, None, {"inputs": rows}, **token),
            server.session.post(vertex, json=body, headers=token),
        ):
            assert response.json()["predictions"] == pytest.approx(models.expected(rows))
            assert response.headers["X-Model-Version"] == "1"
        counted = ':tensorflow:serving:request_count{model_name="m",status="OK"} 3\n'
        assert counted in server.get("/metrics", headers=token).text


def test_an_arrow_table_is_answered_with_one(server, predicted):
    tables.new_customers().write_ipc_stream(sink := io.BytesIO())
    answer = invoke(server, "churn", sink.getvalue(), "application/vnd.apache.arrow.stream")
    chances = [pair[1] for pair in pl.read_ipc_stream(answer.content)["probabilities"]]
    np.testing.assert_allclose(chances, predicted["churn"], atol=1e-6)
