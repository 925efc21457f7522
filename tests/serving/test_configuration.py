"""TensorFlow Serving's flags and files, where its conformance checker does not reach."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from tests.support import models
from tests.support.command import NIGHTGATE, SHARED, eventually, needs_shared, nightgate
from tests.support.models import tf
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

ROWS = models.rows(2)


@needs_shared
def test_the_conformance_checker_passes_with_default_settings():
    checker = SHARED / "tf-serving/conformance.py"
    command = [sys.executable, checker, "--command", shlex.join([NIGHTGATE, "serve"])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def config(base, stable):
    return f"""model_config_list {{ config {{
        name: "m" base_path: "{base}" model_platform: "tensorflow"
        model_version_policy {{ specific {{ versions: 1 versions: 2 }} }}
        version_labels {{ key: "stable" value: {stable} }}
    }} }}"""


def test_labels_work_from_the_start_and_follow_the_polled_file(base, tmp_path):
    models.place(models.logistic(0.1), base, 2)
    (file := tmp_path / "models.config").write_text(config(base, 1))
    flags = (f"--model_config_file={file}", "--model_config_file_poll_wait_seconds=0.1")
    with (
        Server(*flags, "--model_name=unused", "--model_base_path=/unused") as server,
        Stubs(server.grpc_address) as stubs,
    ):

        def stable():
            response = server.post("m/labels/stable:predict", {"instances": ROWS})
            version, _ = stubs.predict(predict_request("m", label="stable", x=ROWS))
            return int(response.headers["X-Model-Version"]), version

        def replace_file(text):
            """In one step, or a poll could find it empty."""
            (tmp_path / "new").write_text(text)
            (tmp_path / "new").replace(file)

        assert stable() == (1, 1)
        replace_file("model_config_list { broken")
        eventually(lambda: "broken" in server.log)
        assert stable() == (1, 1)
        replace_file(config(base, 2))
        eventually(lambda: stable() == (2, 2))


def test_the_usual_flags_work_together(base, tmp_path):
    (monitoring := tmp_path / "monitoring").write_text("prometheus_config { enable: true }")
    with tempfile.TemporaryDirectory() as short:  # A socket's path has at most about 100 bytes.
        flags = f"""--model_name=named --model_base_path={base} --rest_api_num_threads=8
            --grpc_max_threads=8 --file_system_poll_wait_seconds=1 --enable_batching=false
            --tensorflow_intra_op_parallelism=2 --tensorflow_inter_op_parallelism=2
            --monitoring_config_file={monitoring} --rest_api_enable_cors_support=true
            --enable_model_warmup=true --max_num_load_retries=5 --grpc_socket_path={short}/s
            --grpc_channel_arguments=grpc.max_connection_age_ms=600000
            --per_process_gpu_memory_fraction=0.5 --enable_serialization_as_tensor_content"""
        with Server(*flags.split()) as server, Stubs(f"unix:{short}/s") as stubs:
            response = server.post("named:predict", {"instances": ROWS})
            assert response.headers["Access-Control-Allow-Origin"] == "*"
            origin = {"Origin": "https://example.com"}
            assert server.session.options(response.url, headers=origin).status_code == 200
            content = stubs.prediction.Predict(predict_request("named", x=ROWS)).outputs["y"]
            scores = np.frombuffer(content.tensor_content, np.float32)
            np.testing.assert_allclose(scores, models.expected(ROWS), rtol=1e-5)
            counted = ':tensorflow:serving:request_count{model_name="named",status="OK"} 2'
            assert counted in server.get("/monitoring/prometheus/metrics").text
            eventually(lambda: "no effect" in server.log)
            assert server.log.count("no effect in nightgate: --rest_api_num_threads, --grpc") == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--no_such_flag=1", "no_such_flag"),
        ("--use_alts_credentials", "not supported"),
        ("--port=70000", "from 0 to 65535"),
        ("--port=9000 --rest_api_port=9000", "must differ"),
        ("--batching_parameters_file=x", "needs --enable_batching"),
        ("--token-file=/absent", "Cannot read /absent"),
        ("--tls-cert=x", "needs both"),
        ("--token-file=~/absent", f"Cannot read {Path.home()}/absent"),
        (f"--grpc_socket_path={sys.executable}", "is not a socket"),
    ],
)
def test_bad_flags_stop_the_start(base, flags, words):
    assert words in nightgate("serve", base, *flags.split(), expect=2).stderr


def test_mistakes_in_the_set_up_are_explained(base, tmp_path):
    (file := tmp_path / "ssl").write_text('server_key: "/key.pem" server_cert: "/cert.pem"')
    assert "not as paths" in nightgate("serve", base, "--ssl_config_file", file, expect=2).stderr
    flags = (f"--model_base_path={base}", "--enable_batching", "true")
    assert "--flag=true" in nightgate("serve", *flags, expect=2).stderr
    with Server(f"--model_base_path={tmp_path}", ready=False) as server:
        eventually(lambda: f"Did you mean to serve {base}?" in server.log)


def test_a_model_whose_first_version_is_yet_to_come_does_not_keep_the_server_unready(base):
    (base.parent / "fresh/.nightgate").mkdir(parents=True)
    with Server(base.parent) as server:
        assert server.post("fresh:predict", {"instances": ROWS}).status_code == 404


def test_a_missing_custom_op_is_named(base, tmp_path):
    custom = models.place(models.logistic(0.1), tmp_path / "other", 1)
    saved = saved_model_pb2.SavedModel.FromString((custom / "saved_model.pb").read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            node.op = "FancyTokenize" if node.op == "Sigmoid" else node.op
    (custom / "saved_model.pb").write_bytes(saved.SerializeToString())
    with Server(base) as server:
        models.place(custom, base, 2)
        assert "FancyTokenize" in server.wait_for_verdict("m", 2, "failed")["reason"]
        assert server.states("m")[1] == "AVAILABLE"


def test_a_failing_warm_up_fails_the_load_unless_turned_off(base):
    (extra := models.place(models.logistic(0.1), base, 2) / "assets.extra").mkdir()
    message = predict_request("m", x=[[1.0]])
    record = prediction_log_pb2.PredictionLog(predict_log={"request": message})
    with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as writer:
        writer.write(record.SerializeToString())
    with Server(base) as server:
        assert server.states("m") == {1: "AVAILABLE", 2: "END"}
    with Server(base, "--enable_model_warmup=false") as server:
        assert server.states("m")[2] == "AVAILABLE"
