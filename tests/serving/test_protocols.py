"""The parts of TensorFlow Serving's protocol that are less used, and the routes around it."""

import gzip
import importlib.util
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from wsgiref.validate import validator

import flask
import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import inference_pb2, model_management_pb2

from nightgate_core.errors import NightgateError
from nightgate_core.runtime import libtensorflow
from nightgate_serving.config.settings import Settings
from nightgate_serving.http.heads import HeadReader
from nightgate_serving.http.wsgi import WsgiBridge
from tests.support import models
from tests.support.command import eventually
from tests.support.models import tf
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

EXAMPLES = {"inputs": tf.TensorSpec([None], tf.string)}


def feature(inputs):
    return tf.io.parse_example(inputs, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("models"), {"x": tf.TensorSpec([None], tf.int32)}
    tasks = models.export(
        half=(lambda inputs: {"outputs": feature(inputs) / 2}, EXAMPLES),
        twice=(lambda inputs: {"scores": feature(inputs) * 2}, EXAMPLES),
    )
    # As in TensorFlow Serving's own half_plus_three, the signature has the wrong type.
    saved = saved_model_pb2.SavedModel.FromString((tasks / "saved_model.pb").read_bytes())
    saved.meta_graphs[0].signature_def["half"].inputs["inputs"].dtype = tf.float32.as_datatype_enum
    (tasks / "saved_model.pb").write_bytes(saved.SerializeToString())
    odd = models.export(
        ragged=(lambda x: {"y": tf.ragged.range(x)}, rows),
        sparse=(lambda x: {"y": tf.sparse.from_dense(x)}, rows),
        top=(lambda x, k: {"y": tf.math.top_k(x, k)[0]}, rows | {"k": tf.TensorSpec([], tf.int32)}),
    )
    for name, path in {"tasks": tasks, "odd": odd, "echo": models.echo()}.items():
        models.place(path, folder / name, 1)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder) as server:
        yield server


@pytest.fixture
def stubs(server):
    with Stubs(server.grpc_address) as stubs:
        yield stubs


def test_the_models_are_listed(server):
    assert server.get("/v1/models").json() == {"models": ["echo", "odd", "tasks"]}


def test_a_signature_that_declares_the_wrong_type_still_regresses(server):
    body = {"signature_name": "half", "examples": [{"x": 1.0}, {"x": 3.0}]}
    assert server.post("tasks:regress", body).json() == {"results": [0.5, 1.5]}


def test_multi_inference_keeps_the_order_of_its_tasks_and_fails_as_a_whole(server, stubs):
    def counts():
        found = re.findall(r'request_count{model_name="tasks",status="(\w+)"} (.+)', metrics())
        return Counter({status: float(count) for status, count in found})

    def metrics():
        return server.get("/metrics").text

    before = counts()
    request = inference_pb2.MultiInferenceRequest()
    for signature, method in (("twice", "classify"), ("half", "regress")):
        spec = {"name": "tasks", "signature_name": signature}
        request.tasks.add(model_spec=spec, method_name=f"tensorflow/serving/{method}")
    for value in (1, 3):
        request.input.example_list.examples.add().features.feature["x"].float_list.value.append(
            value
        )
    first, second = stubs.prediction.MultiInference(request, 30).results
    assert [c.classes[0].score for c in first.classification_result.classifications] == [2, 6]
    assert [r.value for r in second.regression_result.regressions] == [0.5, 1.5]
    assert (second.model_spec.signature_name, second.model_spec.version.value) == ("half", 1)

    request.input.example_list.examples.add()
    failed = stubs.prediction.MultiInference.future(request, 30)
    assert failed.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert counts() - before == {"OK": 1, "INVALID_ARGUMENT": 1}
    assert re.search(r'request_latency_count{.*"MultiInference".*} 1(\.0)?\n', metrics())


def test_a_reload_replaces_the_models_and_a_bad_one_changes_nothing(folder):
    def reload(*names):
        request = model_management_pb2.ReloadConfigRequest()
        for name in names:
            request.config.model_config_list.config.add(
                name=name, base_path=str(folder / "echo"), model_platform="tensorflow"
            )
        return stubs.models.HandleReloadConfigRequest.future(request, 60).code().name

    with Server(folder / "echo") as server, Stubs(server.grpc_address) as stubs:
        assert server.predict("echo", [1.5]) == [1.5]
        assert reload("a", "b") == "OK" and server.predict("b", [1.5]) == [1.5]
        eventually(lambda: server.post("echo:predict", {"instances": [1.5]}).status_code == 404)
        assert reload("c", "c") == "INVALID_ARGUMENT"
        assert server.get("/v1/models").json() == {"models": ["a", "b"]}


def test_what_tensorflow_accepts_is_accepted(server, stubs):
    texts = [b"", b"a" * 200, b"\xff"]
    message = predict_request("echo", "string")
    message.inputs["x"].ParseFromString(tf.io.serialize_tensor(texts).numpy())
    message.inputs["x"].ClearField("string_val")
    message.inputs["x"].tensor_content = b"\x00\xc8\x01\x01" + b"".join(texts)
    assert list(tf.io.parse_tensor(message.inputs["x"].SerializeToString(), tf.string)) == texts
    assert list(stubs.predict(message)[1]["y"]) == texts
    message.inputs["x"].tensor_content += b"a"
    assert stubs.prediction.Predict.future(message, 30).code().name == "INVALID_ARGUMENT"

    message = predict_request("echo", x=[1.0])
    message.inputs["x"].float_val.append(2)
    assert list(tf.io.parse_tensor(message.inputs["x"].SerializeToString(), tf.float32)) == [1]
    assert list(stubs.predict(message)[1]["y"]) == [1]
    assert server.post("echo:predict", {"inputs": 1}, headers={"Content-Encoding": "UTF-8"}).ok


def test_ragged_and_sparse_outputs_come_as_their_parts(server):
    def answer(signature, key="inputs"):
        return server.post("odd:predict", {"signature_name": signature, key: [2, 0, 1]}).json()

    assert answer("ragged")["outputs"] == {"y.values": [0, 1, 0], "y.row_splits": [0, 2, 2, 3]}
    parts = {"y.indices": [[0], [2]], "y.values": [2, 1], "y.dense_shape": [3]}
    assert answer("sparse")["outputs"] == parts
    assert 'Send "inputs"' in answer("ragged", "instances")["error"]


def test_a_scalar_among_instances_is_explained(server):
    body = {"signature_name": "top", "instances": [{"x": 1, "k": 1}, {"x": 2, "k": 1}]}
    assert "Input 'k' has shape [2]" in server.post("odd:predict", body).json()["error"]


def test_probes_take_options_and_a_wrong_method_is_told_the_right_ones(server):
    assert server.session.options(f"{server.url}/readyz").json() == {"status": "ready"}
    refused = server.session.post(f"{server.url}/metrics")
    assert refused.status_code == 405 and "GET" in refused.headers["Allow"]


def test_reflection_has_version_1(stubs):
    reflect = stubs.channel.stream_stream(
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    )
    question = reflection_pb2.ServerReflectionRequest(list_services="").SerializeToString()
    assert b"tensorflow.serving.PredictionService" in next(reflect(iter([question]), 30))


def test_a_long_error_outside_ascii_keeps_its_code(stubs):
    calls = [stubs.prediction.Predict.future(predict_request("😀" * 3000), 30) for _ in range(10)]
    assert {call.code() for call in calls} == {grpc.StatusCode.NOT_FOUND}


@pytest.mark.filterwarnings("error")
def test_a_wsgi_application_gets_the_body():
    application = flask.Flask(__name__)
    application.post("/é")(lambda: {"got": flask.request.json, "n": flask.request.args["n"]})
    lines = [
        b"POST /%C3%A9?n=1 HTTP/1.1",
        b"Content-Type: application/json",
        b"Content-Encoding: gzip",
    ]
    head = HeadReader(Settings(), bool, bool).read(b"\r\n".join([*lines, b"\r\n"]))
    reply = WsgiBridge(validator(application), Settings(), None, 1).run(head, gzip.compress(b"[1]"))
    assert (reply.status, json.loads(reply.body)) == (b"200 OK", {"got": [1], "n": "1"})


def test_another_layout_of_strings_is_noticed():
    real = libtensorflow.api()
    libtensorflow.check_string_layout(real)
    with pytest.raises(NightgateError, match="stores strings"):
        other = SimpleNamespace(**vars(real) | {"StringCopy": real.StringAssignView})
        libtensorflow.check_string_layout(other)


_TEXT_MODEL = """
import sys, tensorflow as tf, tensorflow_text as text
spec = tf.TensorSpec([None], tf.string, "x")
count = lambda x: {"y": text.WhitespaceTokenizer().tokenize(text.case_fold_utf8(x)).row_lengths()}
tf.saved_model.save(tf.Module(), sys.argv[1], tf.function(count).get_concrete_function(spec))
"""


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow_text"), reason="TF Text is absent")
def test_text_ops_load_by_themselves_and_others_by_flag(tmp_path):
    subprocess.run([sys.executable, "-c", _TEXT_MODEL, tmp_path / "m/1"], check=True)
    with Server(tmp_path / "m") as server, Stubs(server.grpc_address) as stubs:
        assert server.predict("m", ["a B c", "d"]) == [3, 1]
        message = predict_request("m", x=tf.constant(["a b"]).numpy())
        assert stubs.predict(message)[1]["y"] == [2]

    # With the package hidden, its libraries are like anybody else's.
    (tmp_path / "tensorflow_text.py").touch()
    ops = Path(importlib.util.find_spec("tensorflow_text").origin).parent / "python/ops"
    hidden, second = (
        {"PYTHONPATH": str(tmp_path)},
        shutil.copytree(tmp_path / "m/1", tmp_path / "n/1"),
    )
    with Server(second.parent, env=hidden, ready=False) as server:
        assert "--op-library" in server.wait_for_verdict("n", 1, "failed")["reason"]
    flags = [
        f"--op-library={ops}/_{name}.so" for name in ("normalize_ops", "whitespace_tokenizer_v2")
    ]
    with Server(second.parent, *flags, env=hidden) as server:
        assert server.predict("n", ["a B c"]) == [3]
