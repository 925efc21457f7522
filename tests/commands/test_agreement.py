"""`status`, `rollback`, `predict`, retention and the trainer mean the version that is served."""

import json
import os
import shutil

import pytest

from nightgate_core.versions.current import CurrentVersions
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.retention import remove_old_versions
from tests.support import models
from tests.support.command import eventually, nightgate
from tests.support.server import Server


@pytest.fixture
def base(tmp_path):
    for number in (1, 2):
        models.place(models.logistic(0.1 * number), tmp_path / "m", number)
    return tmp_path / "m"


def add_unloadable(base, number):
    broken = shutil.copytree(models.logistic(), base.parent / "broken")
    os.truncate(broken / "saved_model.pb", 3000)
    broken.rename(base / str(number))


def status(base):
    found = json.loads(nightgate("status", base, "--json").stdout)
    return found["live_version"], {each["version"]: each["verdict"] for each in found["versions"]}


def configured(base, policy):
    (file := base.parent / "models.config").write_text(
        f'model_config_list {{ config {{ name: "m" base_path: "{base}" '
        f'model_platform: "tensorflow" {policy} }} }}'
    )
    return f"--model_config_file={file}"


def test_with_no_server_an_unloadable_version_is_passed_over(base):
    add_unloadable(base, 3)
    assert status(base) == (2, {3: "failed", 2: "unverified", 1: "unverified"})
    assert CurrentVersions(open_store(base)).incumbent().number == 2
    assert "does not load" in nightgate("pin", base, 3, expect=2).stderr
    assert (
        "Rolled back version 2. Servers will serve version 1" in nightgate("rollback", base).stdout
    )
    assert "no earlier sound version" in nightgate("rollback", base, expect=2).stderr


def test_commands_go_by_what_a_server_could_not_load(base):
    # Only a server runs the warm-up requests, so only it can find this fault.
    (extra := models.place(models.logistic(), base, 3) / "assets.extra").mkdir()
    (extra / "tf_serving_warmup_requests").write_bytes(b"not records at all")
    with Server(base) as server:
        eventually(lambda: status(base) == (2, {3: "failed", 2: "unverified", 1: "unverified"}))
        nightgate("rollback", base)
        server.wait_until_live("m", 1)


def test_commands_follow_a_servers_mode_while_it_runs(base):
    with Server(base) as server:
        server.predict("m", models.rows(100))
        models.place(models.collapsed(), base, 3)
        server.wait_for_verdict("m", 3, "refused")
    with Server(base, "--sanity=warn") as server:
        assert server.sanity("m")["live_version"] == 3
        eventually(lambda: status(base)[0] == 3)
        assert status(base)[1][3] == "warned"
    assert status(base)[0] == 2


def test_a_version_that_a_config_names_is_spared_and_cannot_be_rolled_back(base):
    store = open_store(base)
    with Server(configured(base, "model_version_policy { specific { versions: 1 } }")):
        eventually(lambda: status(base)[0] == 1)
        assert "by its number" in nightgate("rollback", base, expect=2).stderr
    for number in range(3, 7):
        models.place(models.logistic(), base, number)
    assert remove_old_versions(store, 3) == [2, 3]


def test_a_rollback_can_name_its_version(base):
    models.place(models.logistic(), base, 3)
    assert "Servers will serve version 3" in nightgate("rollback", base, 2).stdout
    assert "Servers will serve version 1" in nightgate("rollback", base).stdout


def test_a_pin_does_not_carry_over_to_other_files(base):
    nightgate("pin", base, 1)
    shutil.rmtree(base / "1")
    models.place(models.collapsed(), base, 1)
    assert status(base)[0] == 2
    with Server(base) as server:
        assert server.sanity("m")["live_version"] == 2
        assert "now holds other files" in server.alerts("m")["pin"]
