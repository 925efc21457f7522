"""Each file, through its own validator."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

DOCKER = Path(__file__).resolve().parents[2] / "docker"


def run(program, *words, **environment):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return subprocess.check_output([program, *words], text=True, env=os.environ | environment)


@pytest.mark.parametrize("name", ["server", "storage", "trainer"])
def test_kubernetes_schemas(name):
    for manifest in yaml.safe_load_all((DOCKER / f"kubernetes/{name}.yaml").read_text()):
        kubernetes_validate.validate(manifest, "1.34", strict=True)


def test_kustomize_names_the_images_and_the_config():
    built = run("kubectl", "kustomize", DOCKER / "kubernetes")
    assert built.count("image: registry.example.com/") == 2
    assert built.count("name: nightgate-job-") == 2


def test_compose_publishes_ports_on_loopback_only():
    words = ("-f", DOCKER / "compose.yaml", "config", "--format=json")
    services = json.loads(run("docker-compose", *words, DATA="/tables", LABEL="y"))["services"]
    assert {port["host_ip"] for port in services["server"]["ports"]} == {"127.0.0.1"}
    assert "--label=y" in services["trainer"]["command"]


def test_each_alert_fires_and_stays_quiet():
    assert "SUCCESS" in run(
        "promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml")
    )


def test_shell_scripts():
    scripts = [*DOCKER.glob("serving/t*"), *DOCKER.glob("training/*")]
    assert run("shellcheck", *scripts, *DOCKER.parent.glob("clients/examples/*.sh")) == ""
