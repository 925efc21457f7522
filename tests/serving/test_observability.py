import json
import re

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from jsonschema import validate
from prometheus_client.parser import text_string_to_metric_families

from tests.support import models
from tests.support.command import eventually
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

ROWS = models.rows(2)


def test_grpc_health_turns_to_serving_when_a_model_arrives(tmp_path):
    (base := tmp_path / "m").mkdir()
    with Server(base, ready=False) as server, Stubs(server.grpc_address) as stubs:
        changes = health_pb2_grpc.HealthStub(stubs.channel).Watch(
            health_pb2.HealthCheckRequest(), timeout=60
        )
        assert next(changes).status == health_pb2.HealthCheckResponse.NOT_SERVING
        models.place(models.logistic(), base, 1)
        assert next(changes).status == health_pb2.HealthCheckResponse.SERVING


def test_reflection_describes_every_service(usual_server):
    with Stubs(usual_server.grpc_address) as stubs:
        database = ProtoReflectionDescriptorDatabase(stubs.channel)
        services = database.get_services()
        assert {"tensorflow.serving.PredictionService", "nightgate.Gate"} <= set(services)
        for name in services:
            assert database.FindFileContainingSymbol(name).service


def test_real_answers_fit_the_openapi_description(usual_server):
    api, body = usual_server.get("/openapi.json").json(), {"instances": ROWS}
    for ending in (":predict", "", "/metadata", "/sanity"):
        ((method, operation),) = api["paths"]["/v1/models/{name}" + ending].items()
        url = f"{usual_server.url}/v1/models/logistic{ending}"
        answer = usual_server.session.request(method, url, json=body if method == "post" else None)
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        validate(answer.json(), schema | {"components": api["components"]})


def test_metrics_parse_and_keep_a_strange_name_as_text(tmp_path):
    name = 'a"b\\c'
    models.place(models.logistic(), tmp_path / name, 7)
    with Server(tmp_path) as server, Stubs(server.grpc_address) as stubs:
        stubs.predict(predict_request(name, x=ROWS))
        for number in range(50):
            server.post(f"unknown{number}:predict", {"instances": ROWS})
        families = text_string_to_metric_families(server.get("/metrics").text)
        values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["nightgate_live_version", name] == 7
    assert values["nightgate_rows_total", name] == 2
    assert values[":tensorflow:serving:request_latency_count", name, "Predict", "GRPC"] == 1
    assert not any("unknown" in str(key) for key in values)


def test_every_output_is_counted_though_few_inputs_are_sampled(base):
    rows = models.rows(5000)
    with Server(base) as server, Stubs(server.grpc_address) as stubs:
        message = predict_request("m", x=rows)
        for _ in range(40):
            stubs.predict(message)
        for row in rows[:1000]:
            server.predict("m", [row])
        eventually(lambda: server.sanity("m")["outputs"]["y"]["live"]["count"] == 201_000)
        live, expected = (
            server.sanity("m")["outputs"]["y"]["live"],
            models.expected(rows * 40 + rows[:1000]),
        )
    assert (live["mean"], live["variance"]) == pytest.approx((expected.mean(), expected.var()))


def test_a_failure_is_logged_by_its_id_without_what_was_sent(base):
    body, headers = {"instances": [{"confidential": 1}]}, {"X-Request-Id": "find-me"}
    with Server(base) as server, Stubs(server.grpc_address) as stubs:
        assert server.post("m:predict", body, headers=headers).status_code == 400
        with pytest.raises(grpc.RpcError) as failure:
            stubs.predict(predict_request("m", confidential=[1.0]))
        given = dict(failure.value.trailing_metadata())["x-request-id"]
        eventually(lambda: given in server.log)
        assert [e["request_id"] for e in server.events("request_failed")] == ["find-me", given]
        assert "confidential" not in server.log


def test_the_prediction_log_is_sampled_and_rotated_and_its_failure_fails_no_request(base, tmp_path):
    folder = tmp_path / "log"
    flags = (
        "--prediction-log",
        folder,
        "--prediction-log-rate=0.5",
        "--prediction-log-bytes=40000",
    )
    with Server(base, *flags) as server:

        def records():
            """Nothing until the last few are being written, or if a file was rotated meanwhile."""
            first, second = ({f: f.read_text() for f in folder.iterdir()} for _ in range(2))
            found = [json.loads(line) for text in first.values() for line in text.split("\n")[:-1]]
            return first == second and any(int(r["request_id"]) > 950 for r in found) and found

        for number in range(1000):
            server.post("m:predict", {"instances": ROWS}, headers={"X-Request-Id": str(number)})
        found = eventually(records, despite=FileNotFoundError)
        # The server draws its own sample. These bounds are over six standard deviations out.
        assert 375 < len(found) < 600 and len(list(folder.glob("predictions-*"))) > 1
        assert found[0]["version"] == 1 and found[0]["inputs"] == {"x": ROWS}
        assert found[0]["outputs"]["y"] == pytest.approx(models.expected(ROWS), rel=1e-5)

        folder.rename(tmp_path / "gone")
        for _ in range(600):
            server.predict("m", ROWS)
        eventually(lambda: re.search('"write_failed"} [1-9]', server.get("/metrics").text))
