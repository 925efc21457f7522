"""The serving image's scripts, started as each platform starts them, on that platform's ports.

Each runs in a network of its own, as user 1000, with its model on a read-only mount.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.docker.test_entry_points import DOCKER, environment
from tests.platforms import open_inference as oip
from tests.platforms import tables
from tests.support.buckets import can_isolate

pytestmark = pytest.mark.skipif(not can_isolate(), reason="cannot make namespaces")

ENTRY_POINT = DOCKER / "serving/tf_serving_entrypoint.sh"
_SET_UP = """ip link set lo up && mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" &&
    exec unshare --map-user=1000 --map-group=1000 "$@" """
_CALL = """
import json, os, subprocess, sys, time, requests
job = json.load(sys.stdin)
assert os.getuid() == 1000 and not os.access(job["mount"], os.W_OK)
server, session = subprocess.Popen(job["command"], stdout=sys.stderr), requests.Session()
session.trust_env = False
while server.poll() is None:
    try:
        if session.get(job["health"]).ok:
            break
    except requests.ConnectionError:
        pass
    time.sleep(0.1)
assert server.poll() is not None or not subprocess.call(job["health_check"])
print(session.post(job["url"], job["body"].encode(), headers=job["headers"]).text)
server.terminate()
sys.exit(server.wait())
"""


def answer(tmp_path, mount, command, port, health, route, body, headers=None, **variables):
    url, scratch = f"http://127.0.0.1:{port}", tmp_path / "t"
    job = {"mount": str(mount), "command": [*map(str, command), "--workers=1"], "body": body}
    job |= {"health": url + health, "url": url + route, "headers": headers or {}}
    job["health_check"] = str(DOCKER / "serving/nightgate-serving-health")
    scratch.mkdir()
    isolate = ["unshare", "-rnmp", "--kill-child", "--mount-proc", "sh", "-c", _SET_UP, mount]
    printed = subprocess.check_output(
        [*isolate, sys.executable, "-c", _CALL],
        input=json.dumps(job),
        env=environment(HOME="/nonexistent", TMPDIR=scratch, **{"XDG_STATE_HOME": ""} | variables),
        text=True,
        timeout=120,
    )
    assert not list(scratch.glob("nightgate-*"))
    return json.loads(printed)


def chances(answer):
    return [row["probabilities"][1] for row in answer["predictions"]]


@pytest.mark.parametrize("layout", ["", "export/Servo/1700000000"])
def test_sagemaker(tmp_path, bare_export, predicted, layout):
    shutil.copytree(bare_export, (mount := tmp_path / "model") / layout)
    body, csv = tables.new_customers().drop("customer"), {"Content-Type": "text/csv"}
    port = {"SAGEMAKER_BIND_TO_PORT": 9001} if layout else {}
    found = answer(
        *(tmp_path, mount, [ENTRY_POINT, "serve"], 9001 if port else 8080),
        *("/ping", "/invocations", body.write_csv(include_header=False), csv),
        SM_MODEL_DIR=mount,
        **port,
    )
    np.testing.assert_allclose(chances(found), predicted["churn"], atol=1e-6)


def test_vertex_ai(tmp_path, bare_export, predicted):
    health = "/v1/endpoints/12/deployedModels/34"
    body = json.dumps({"instances": tables.new_customers().to_dicts(), "parameters": None})
    found = answer(
        *(tmp_path, bare_export, [ENTRY_POINT], 7080, health, f"{health}:predict", body),
        **{"AIP_HTTP_PORT": 7080, "AIP_STORAGE_URI": bare_export},
        **{"AIP_HEALTH_ROUTE": health, "AIP_PREDICT_ROUTE": f"{health}:predict"},
    )
    np.testing.assert_allclose(chances(found), predicted["churn"], atol=1e-6)


@pytest.mark.parametrize("layout", ["", "3"])
def test_kserve(tmp_path, folder, predicted, layout):
    shutil.copytree(folder / "models/logistic/1", (mount := tmp_path / "models") / layout)
    runtime = yaml.safe_load((DOCKER.parent / "deploy/kserve/runtime.yaml").read_text())
    (container,) = runtime["spec"]["containers"]
    line = "\n".join(container["args"]).replace("{{.Name}}", "m")
    command = [DOCKER / "serving" / Path(*container["command"]).name]
    command += line.replace("/mnt/models", str(mount)).splitlines()
    probe = container["readinessProbe"]["httpGet"]
    body = oip.json_body({"x": tables.MEASUREMENTS.to_numpy()})[0].decode()
    found = answer(
        *(tmp_path, mount, command, probe["port"], probe["path"], "/v2/models/m/infer", body),
        **{each["name"]: each["value"].replace("/tmp", str(tmp_path)) for each in container["env"]},
    )
    assert found["model_version"] == (layout or "1")
    np.testing.assert_allclose(found["outputs"][0]["data"], predicted["logistic"], atol=1e-6)
