"""The images' scripts, run directly with the arguments that the manifests give them."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import yaml

from nightgate_client import Client
from tests.support.churn import churn_table
from tests.support.command import eventually
from tests.support.server import free_ports

DOCKER = Path(__file__).resolve().parents[2] / "docker"
TRAINING = DOCKER / "training/nightgate-training"
QUICK = ("--model=linear", "--epochs=5")


def environment(**settings):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path} | {name: str(value) for name, value in settings.items()}


@contextlib.contextmanager
def started(*command, **settings):
    with subprocess.Popen(command, env=environment(**settings)) as process:
        try:
            yield process
        finally:
            process.terminate()


def is_healthy(image, **settings):
    script = DOCKER / image / f"nightgate-{image}-health"
    return subprocess.run(script, env=environment(**settings)).returncode == 0


def with_volumes(text, folder):
    return re.sub(r"/(data|models|config)\b", rf"{folder}/\1", text)


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    """After one night of the Kubernetes job."""
    folder = tmp_path_factory.mktemp("volumes")
    for name in ("data", "config"):
        (folder / name).mkdir()
    churn_table().write_csv(folder / "data/today.csv")
    config = (DOCKER / "kubernetes/job.toml").read_text()
    (folder / "config/job.toml").write_text(with_volumes(config, folder))
    job = next(yaml.safe_load_all((DOCKER / "kubernetes/trainer.yaml").read_text()))
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    line, ports = with_volumes("\n".join(container["args"]), folder), free_ports(2)
    line = re.sub(r"\$\(JOB\)-(\d)[^,]*", lambda host: f"127.0.0.1:{ports[int(host[1])]}", line)
    first, second = (line.replace("$(INDEX)", index).splitlines() for index in "01")
    with started(TRAINING, *first, *QUICK) as chief, started(TRAINING, *second, *QUICK) as worker:
        assert (chief.wait(300), worker.wait(60)) == (0, 0)
    return folder


@pytest.mark.parametrize("name", ["churn", ""])
def test_the_server_has_the_model_and_every_metric_that_alerts_use(volumes, tmp_path, name):
    (volumes / "models/churn/gate.toml").write_text("max_age_hours = 1e-6")  # Raises an alert.
    grpc_port, http_port = free_ports(2)
    url = f"http://127.0.0.1:{http_port}"
    flags = ("--host=127.0.0.1", f"--port={grpc_port}", f"--rest_api_port={http_port}")
    settings = {
        "MODEL_NAME": name,
        "MODEL_BASE_PATH": volumes / "models",
        "XDG_STATE_HOME": tmp_path,
    }
    rules = (DOCKER / "prometheus/alerts.yaml").read_text()
    metrics = set(re.findall(r"nightgate_\w+|:tensorflow:[\w:]+", rules))

    assert not is_healthy("serving", HEALTH_URL=f"{url}/healthz")
    with started(
        DOCKER / "serving/tf_serving_entrypoint.sh", *flags, "--workers=1", **settings
    ) as server:
        eventually(lambda: is_healthy("serving", HEALTH_URL=f"{url}/readyz"), 120)
        with Client(f"grpc://127.0.0.1:{grpc_port}") as client:
            assert client.predict("churn", {"plan": "pro", "months": 2}).version == 1
        eventually(
            lambda: metrics <= set(re.findall(r"(?m)^[\w:]+", requests.get(f"{url}/metrics").text))
        )
    assert server.returncode == 0


def test_the_compose_trainer_runs_at_once_and_stops_when_told(volumes, tmp_path):
    command = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]["trainer"][
        "command"
    ]
    line = re.sub(r"\$\{LABEL.*?\}", "churned", "\n".join(command))
    words = with_volumes(re.sub(r"\$\{.*?\}", "other", line), tmp_path).splitlines()
    (tmp_path / "data").symlink_to(volumes / "data")
    with started(TRAINING, *words, *QUICK, TRAIN_AT="02:30", TMPDIR=tmp_path) as scheduler:
        eventually((tmp_path / "nightgate-last-exit").exists, 300)
        assert (tmp_path / "models/other/1").is_dir()
        assert is_healthy("training", TMPDIR=tmp_path)
    assert scheduler.returncode == 0


@pytest.mark.parametrize(
    ("train_at", "seconds", "code"), [("08:09", 7 * 3600 + 9 * 60, 3), ("01:00", 86400, 1)]
)
def test_the_schedule_outlives_a_bad_night(tmp_path, train_at, seconds, code):
    """With stand-ins for the clock, which says 01:00, and for the trainer."""
    naps = tmp_path / "naps"
    scripts = {
        "date": f"echo {20_000 * 86400 + 3600}",
        "sleep": f'echo "$1" >>"{naps}"; [ $(wc -l <"{naps}") = 1 ] || exec /bin/sleep 600',
        "nightgate": f"exit {code}",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    with started(TRAINING, TRAIN_AT=train_at, TMPDIR=tmp_path, PATH=path):
        eventually(lambda: naps.exists() and naps.read_text().split() == [str(seconds)] * 2)
    assert is_healthy("training", TMPDIR=tmp_path) == (code == 3)


def test_a_misspelt_time_is_refused():
    with started(TRAINING, TRAIN_AT="2am") as scheduler:
        assert scheduler.wait(60) == 2


_BOTH_FAMILIES = """
import sys
from tests.support.command import eventually
from tests.docker.test_entry_points import DOCKER, is_healthy, started

script = DOCKER / "serving/tf_serving_entrypoint.sh"
with started(script, "--workers=1", MODEL_BASE_PATH=sys.argv[1]):
    for host in ("127.0.0.1", "[::1]"):
        eventually(lambda: is_healthy("serving", HEALTH_URL=f"http://{host}:8501/healthz"))
"""


def test_the_image_listens_on_ipv4_and_ipv6(tmp_path):
    """It runs in a network of its own, so that listening on every address exposes nothing."""
    isolate = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    has_ipv6 = ["grep", "-q", "lo", "/proc/net/if_inet6"]
    if not shutil.which("unshare") or subprocess.run([*isolate, *has_ipv6]).returncode:
        pytest.skip("cannot make a network namespace with IPv6")
    command = [*isolate, sys.executable, "-c", _BOTH_FAMILIES, tmp_path]
    subprocess.run(command, cwd=DOCKER.parent, check=True)
