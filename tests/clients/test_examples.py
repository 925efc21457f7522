"""The examples and the manual's programs, against a real server."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nightgate_client import Client

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "clients/examples"
PROGRAMS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)


def run(needs, *command):
    if not shutil.which(needs):
        pytest.skip(f"{needs} is not installed")
    return subprocess.check_output(command, text=True, timeout=120)


def run_python(program):
    return run(sys.executable, sys.executable, "-c", program)


@pytest.fixture(scope="module")
def expected(server):
    with Client(server.url) as client:
        answer = client.predict("churn", {"plan": ["basic", "pro"], "months": [2, None]})
    return pytest.approx(answer["probabilities"].ravel().tolist(), abs=1e-6)


def flat(predictions):
    return [share for row in predictions for share in row["probabilities"]]


def test_curl(server, expected):
    output = run("curl", EXAMPLES / "curl.sh", server.url)
    *headers, answer, report = output.splitlines()
    assert "X-Model-Version: 1" in headers
    assert flat(json.loads(answer)["predictions"]) == expected
    assert json.loads(report)["live_version"] == 1


def test_grpcurl(server, expected):
    output = run("grpcurl", EXAMPLES / "grpcurl.sh", server.grpc_address)
    assert json.loads(output)["outputs"]["probabilities"]["float_val"] == expected


def test_node(server, expected):
    output = run("node", "node", EXAMPLES / "predict.mjs", server.url)
    assert json.loads(output)["version"] == "1"
    assert flat(json.loads(output)["predictions"]) == expected


def test_the_manuals_programs_need_neither_tensorflow_nor_nightgate(server):
    first, second = (p.replace("localhost:8500", server.grpc_address) for p in PROGRAMS)
    blocked = "tensorflow", "nightgate", "nightgate_core", "nightgate_proto"
    alone = f"import sys; sys.modules.update(dict.fromkeys({blocked}))\n"
    assert run_python(alone + first).startswith("1 ['yes'")
    assert run_python(alone + second).splitlines() == ["['yes']", "INVALID_ARGUMENT"]


@pytest.mark.parametrize(
    "stubs", ["tensorflow_serving.apis.prediction_service_pb2_grpc", "nightgate_proto.serving_pb2"]
)
def test_it_works_beside_other_stubs(server, stubs):
    program = PROGRAMS[0].replace("localhost:8500", server.grpc_address)
    assert run_python(f"import {stubs}\n{program}").startswith("1 ['yes'")
