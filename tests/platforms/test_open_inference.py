"""The Open Inference Protocol, in every wire form, through a real server."""

import base64
import gzip
import json
import zlib

import grpc
import numpy as np
import polars as pl
import pytest

from nightgate_proto import open_inference_pb2 as pb
from tests.platforms import open_inference as oip
from tests.platforms import tables
from tests.support import models
from tests.support.command import eventually, nightgate
from tests.support.server import Server
from tests.support.wire import Wire

every_form = pytest.mark.parametrize("form", oip.FORMS)
X = {"x": tables.MEASUREMENTS.to_numpy().astype(np.float32)}


def columns(shape=(-1,)):
    """Each column in the type that a data frame gives it, which is never the model's own."""
    table = tables.new_customers().fill_null("")
    return {column.name: column.to_numpy().reshape(shape) for column in table}


def signature(name):
    return {"parameters": {"signature_name": name}}


@every_form
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_table_export_answers_as_predict_does(server, predicted, form, shape):
    outputs = oip.infer(server, form, "churn", columns(shape))
    np.testing.assert_allclose(outputs["probabilities"][:, 1], predicted["churn"], atol=1e-6)
    assert outputs["class"].tolist() == ["yes" if p > 0.5 else "no" for p in predicted["churn"]]


@every_form
def test_another_trainers_model_answers_as_predict_does(server, predicted, form):
    frame = {column.name: column.to_numpy()[:, None] for column in tables.MEASUREMENTS}
    for inputs, content_type in (X, ""), (frame, "pd"), ({"input-1": X["x"].astype(float)}, "np"):
        parameters = {"content_type": content_type}
        outputs = oip.infer(server, form, "logistic", inputs, parameters=parameters)
        np.testing.assert_allclose(outputs["y"], predicted["logistic"], atol=1e-6)


@every_form
def test_columns_are_fitted_to_the_types_and_shapes_of_named_inputs(server, predicted, form):
    outputs = oip.infer(server, form, "orders", {c.name: c.to_numpy() for c in tables.ORDERS})
    np.testing.assert_allclose(outputs["y"], predicted["orders"], atol=1e-6)


def test_gaps_may_be_null_or_wrapped_as_mlserver_does(server, predicted):
    tensors = [
        oip.heading(name, array) | {"data": tables.new_customers()[name].to_list()}
        for name, array in columns((-1, 1)).items()
    ]
    wrapped = [
        tensor
        | {"datatype": "BYTES", "data": list(map(json.dumps, tensor["data"]))}
        | {"parameters": {"content_type": "pd_json", "headers": None}}
        for tensor in tensors
    ]
    for inputs in (tensors, wrapped):
        body = json.dumps({"id": None, "parameters": None, "inputs": inputs, "outputs": None})
        _, outputs = oip.read_response(oip.post(server, "churn", body))
        np.testing.assert_allclose(outputs["probabilities"][:, 1], predicted["churn"], atol=1e-6)


@every_form
@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (1500,)])
def test_every_datatype_comes_back_as_it_went(server, form, shape):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 100
    for datatype, code in oip.DATATYPES.items():
        if (form, datatype) == ("typed", "FP16") or (form, shape) == ("nested", ()):
            continue
        is_text = datatype == "BYTES"
        x = np.array(
            np.array(["", "é", "a b", "long" * 9], object)[numbers % 4] if is_text else numbers,
            code,
        )
        name = {"BYTES": "string", "FP32": ""}.get(datatype, x.dtype.name)
        y = oip.infer(server, form, "echo", {"x": x}, **signature(name))["y"]
        np.testing.assert_array_equal(y, x, strict=True)


def test_what_is_not_finite_is_null_in_json_and_exact_in_binary(server):
    x = {"x": np.array([np.nan, np.inf, 0.1], np.float32)}
    answer, _ = oip.read_response(oip.post(server, "echo", *oip.json_body(x)))
    assert answer["outputs"][0]["data"] == [None, None, 0.1]
    np.testing.assert_array_equal(oip.infer(server, "binary", "echo", x)["y"], x["x"])


def test_bytes_that_are_not_text_need_binary_data(server):
    tensor = oip.heading("x", np.array([b""], object)) | {"parameters": {"content_type": "base64"}}
    request = {"inputs": [tensor | {"data": [base64.b64encode(b"\xff\0").decode()]}]}
    request |= signature("string")
    assert "as binary data" in oip.post(server, "echo", json.dumps(request)).json()["error"]
    request["parameters"]["binary_data_output"] = True
    assert oip.post(server, "echo", json.dumps(request)).content.endswith(b"}\2\0\0\0\xff\0")


@every_form
def test_only_the_requested_outputs_come_and_in_that_order(server, form):
    for names in (["class"], ["probabilities", "class"]):
        outputs = [{"name": name} for name in names]
        assert list(oip.infer(server, form, "churn", columns(), outputs=outputs)) == names


def test_each_output_chooses_binary_or_json_and_the_id_and_version_come_back(server):
    outputs = [{"name": "class", "parameters": {"binary_data": False}}, {"name": "probabilities"}]
    body = oip.binary_body(columns(), outputs=outputs, id='a "%d" é')
    answer, _ = oip.read_response(response := oip.post(server, "churn/versions/1", *body))
    assert ["data" in output for output in answer["outputs"]] == [True, False]
    about = answer["id"], answer["model_name"], answer["model_version"]
    assert about == ('a "%d" é', "churn", "1")
    assert response.headers["X-Model-Version"] == "1"
    assert response.headers["Content-Type"] == "application/octet-stream"
    reply = oip.call(server, "ModelInfer", oip.message("logistic", X, id="7", model_version="1"))
    assert (reply.id, reply.model_name, reply.model_version) == ("7", "logistic", "1")


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_bodies(server, predicted, name, pack):
    body, headers = oip.binary_body(X)
    headers["Content-Encoding"] = name
    _, outputs = oip.read_response(oip.post(server, "logistic", pack(body), headers))
    np.testing.assert_allclose(outputs["y"], predicted["logistic"], atol=1e-6)
    assert f"not valid {name}" in oip.post(server, "logistic", pack(body)[:-9], headers).text
    assert oip.post(server, "logistic", pack(bytes(65 << 20), 1), headers).status_code == 413


def test_requests_are_merged_and_a_bad_one_fails_alone(server):
    def send(wire, data):
        tensor = {"name": "x", "datatype": "FP32", "shape": [len(data)], "data": data}
        body = json.dumps({"inputs": [tensor], "id": str(data)}).encode()
        head = b"POST /v2/models/batch_size/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n"
        wire.send(head % len(body) + body)

    def merged_rows(second):
        send(wires[0], [1.0]), send(wires[1], second), send(wires[2], [4.0, 5.0])
        first, middle, last = (wire.answer() for wire in wires)
        assert middle.status == (200 if second == [2.0] else 400)
        answer, outputs = oip.read_answer(last.body)
        assert (answer["id"], outputs["x"].tolist()) == ("[4.0, 5.0]", [4, 5])
        assert oip.read_answer(first.body)[1]["x"].tolist() == [1]
        return outputs["size"][0]

    with Wire(server) as one, Wire(server) as two, Wire(server) as three:
        wires = one, two, three
        eventually(lambda: merged_rows([2.0]) > 2)
        assert {merged_rows(["two"]) for _ in range(20)} <= {2, 3}


def x_with(**changes):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]} | changes]}


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ([], 400, "must be a JSON object"),
        ({"instances": [1]}, 400, "missing required field `inputs`"),
        ({"inputs": []}, 400, "Input 'x' is missing"),
        (x_with(name="X"), 400, "Is 'X' a misspelling"),
        ({"inputs": x_with()["inputs"] * 2}, 400, "given twice"),
        ({"inputs": x_with()["inputs"] * 20_001}, 400, "at most 20,000 inputs"),
        (x_with(datatype="FLOAT"), 400, "datatype 'FLOAT'"),
        (x_with(shape=[-1]), 400, "from 0 to"),
        (x_with(shape=[10**4000] * 2), 400, "from 0 to"),
        (x_with(shape=[1] * 33), 400, "at most 32"),
        (x_with(shape=[0, 2**62, 2**62], data=[]), 413, "--max-tensor-bytes"),
        (x_with(shape=[2]), 400, "has 1 values, and its shape needs 2"),
        (x_with(shape=[3], data=[[1], [2, 3]]), 400, "ragged"),
        (x_with(data=["1"]), 400, "takes numbers"),
        (x_with(data=[True]), 400, "takes numbers"),
        (x_with(data=None), 400, "either data or a binary_data_size"),
        (x_with(data=None, parameters={"binary_data_size": 4}), 400, "add up to"),
        (x_with(data=None, parameters={"shared_memory_region": "r"}), 501, "shared_memory"),
        (x_with(data=[300], datatype="INT64") | signature("int8"), 400, "range of int8"),
        (x_with() | signature("complex64"), 501, "no datatype"),
        (x_with() | signature("none"), 400, "'none'"),
        (x_with() | {"outputs": [{"name": "z"}]}, 400, "The outputs are: y"),
        (x_with() | {"outputs": [{"name": "y"}] * 2}, 400, "twice"),
        (x_with() | {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}, 501, "cla"),
    ],
)
def test_a_bad_request_is_told_why(server, request_, status, words):
    response = oip.post(server, "echo", json.dumps(request_))
    assert (response.status_code, words in response.json()["error"]) == (status, True)


@pytest.mark.parametrize(
    "length", ["0", "-1", "x", "9" * 5000, "100000"], ids=lambda text: text[:6]
)
def test_a_wrong_header_length_is_named(server, length):
    response = oip.post(server, "echo", oip.binary_body(X)[0], {oip.LENGTH: length})
    assert response.status_code == 400 and oip.LENGTH in response.json()["error"]


def test_a_bad_message_is_told_why(server):
    short, both, few = (oip.message("logistic", X) for _ in range(3))
    short.raw_input_contents[0] = b"abc"
    both.inputs[0].contents.fp32_contents.append(1)
    few.inputs.add(name="z")
    uneven = columns() | {"months": np.array([1])}
    for request, code, words in (
        (b"\xff", "INVALID_ARGUMENT", "not a valid"),
        (short, "INVALID_ARGUMENT", "has 3 bytes, and its shape needs 80"),
        (both, "INVALID_ARGUMENT", "beside raw_input_contents"),
        (few, "INVALID_ARGUMENT", "2 inputs and 1 raw_input_contents"),
        (oip.message("churn", uneven), "INVALID_ARGUMENT", "has shape [1], and needs [4]"),
        (oip.message("echo", X, **signature("int8")), "INVALID_ARGUMENT", "takes whole numbers"),
        (oip.message("echo", X, **signature("bool")), "INVALID_ARGUMENT", "model takes BOOL"),
        (oip.message("none", X), "NOT_FOUND", "The models:"),
        (oip.message("logistic", X, model_version="2"), "NOT_FOUND", "Version 2"),
    ):
        with pytest.raises(grpc.RpcError) as raised:
            oip.call(server, "ModelInfer", request)
        assert (raised.value.code().name, words in raised.value.details()) == (code, True), words


def test_metadata_is_the_same_on_both_ports(server):
    assert server.get("/v2").json() == server.get("/v2/").json()
    about_server = oip.call(server, "ServerMetadata", b"")
    assert "binary_tensor_data" in set(about_server.extensions) & {
        *server.get("/v2").json()["extensions"]
    }
    about, named = server.get("/v2/models/churn").json(), pb.ModelReadyRequest(name="churn")
    assert {"name": "plan", "datatype": "BYTES", "shape": [-1]} in about["inputs"]
    assert {"name": "probabilities", "datatype": "FP32", "shape": [-1, 2]} in about["outputs"]
    assert (about["versions"], json.loads(about["properties"]["classes"])) == (["1"], ["no", "yes"])
    assert oip.call(server, "ModelMetadata", named) == pb.ModelMetadataResponse(**about)
    config = server.get("/v2/models/churn/config").json()
    assert {"name": "plan", "data_type": "TYPE_STRING", "dims": [-1]} in config["input"]
    assert oip.call(server, "ModelConfig", named).config == pb.ModelConfig(**config)
    assert server.get("/v2/models/churn/ready").json() == {"name": "churn", "ready": True}
    assert oip.call(server, "ModelReady", named).ready
    assert server.get("/v2/models/none/ready").status_code == 404
    assert "/v2/models/NAME/infer" in server.get("/v2/model").json()["error"]


def test_calls_are_counted_watched_logged_and_recorded(server, folder):
    def counts():
        lines = dict(line.rsplit(" ", 1) for line in server.get("/metrics").text.splitlines())
        live = server.sanity("churn")["outputs"]
        seen = max([(output["live"] or {}).get("count", 0) for output in live.values()], default=0)
        return np.array([float(lines.get('nightgate_rows_total{model="churn"}', 0)), seen])

    ids, before = np.arange(5000, 5020), counts()
    for form, own in zip(oip.FORMS, ids.reshape(5, 4), strict=True):
        inputs, outputs = columns() | {"customer": own}, [{"name": "class"}]
        oip.infer(server, form, "churn", inputs, id=f"by-{form}", outputs=outputs)
    eventually(lambda: (counts() - before == 20).all())
    log = folder / "log/predictions-0.jsonl"
    eventually(log.exists)
    eventually(lambda: all(f'"request_id":"by-{form}"' in log.read_text() for form in oip.FORMS))
    file = folder / "labels.csv"
    pl.DataFrame({"customer": ids, "churned": ["yes", "no"] * 10}).write_csv(file)
    words = ("outcomes", folder / "models/churn", file, "--json")
    eventually(lambda: '"matched_rows":20' in nightgate(*words, expect=None).stdout, seconds=60)


def test_readiness_and_the_token(tmp_path):
    (base := tmp_path / "m").mkdir()
    with Server(base, ready=False, env={"NIGHTGATE_TOKEN": "secret-token"}) as server:
        token = {"Authorization": "Bearer secret-token"}
        assert server.get("/v2/health/live").json() == {"live": True}
        assert oip.call(server, "ServerLive", b"").live
        assert server.get("/v2/health/ready").status_code == 503
        assert server.get("/v2/models/m/ready", headers=token).status_code == 503
        assert not oip.call(server, "ServerReady", b"").ready
        models.place(models.logistic(), base, 1)
        eventually(lambda: server.get("/v2/health/ready").json() == {"live": True, "ready": True})
        assert oip.call(server, "ServerReady", b"").ready

        body, request = oip.json_body(X)[0], oip.message("m", X)
        assert oip.post(server, "m", body).status_code == 401
        assert server.get("/v2/models/m").status_code == 401
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            oip.call(server, "ModelInfer", request)
        metadata = [("authorization", token["Authorization"])]
        assert oip.call(server, "ModelInfer", request, metadata=metadata).model_version == "1"
        models.place(models.logistic(bias=0.1), base, 2)
        eventually(lambda: oip.post(server, "m", body, token).json()["model_version"] == "2")
        assert oip.call(server, "ModelInfer", request, metadata=metadata).model_version == "2"
