import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.support import models
from tests.support.command import eventually, nightgate
from tests.support.server import Server

NOBODY = 65534


def go_live(server, base, source, version=2):
    server.predict("m", models.rows(500))
    models.place(source, base, version)
    server.wait_until_live("m", version)


def send_unusual_rows(server, count):
    for seed in range(1, 1 + count // 50):
        server.post("m:predict", {"instances": models.rows(50, seed, unusual=True)})
        server.predict("m", models.rows(100, 1000 + seed))


def wait_until_replayed(server, rows):
    eventually(lambda: f"on {rows:,} distinct" in server.sanity("m")["versions"][0]["reason"])


@pytest.mark.parametrize("fault", ["nan", "stuck", "error"])
def test_a_fault_in_later_traffic_is_rolled_back_for_good(base, fault):
    with Server(base) as server:
        go_live(server, base, models.logistic(fault=fault))
        send_unusual_rows(server, 1000)
        server.wait_until_live("m", 1)
        reason = server.wait_for_verdict("m", 2, "rolled_back")["reason"]

    status = json.loads(nightgate("status", base, "--json").stdout)
    assert (status["live_version"], status["versions"][0]["reason"]) == (1, reason)
    if fault == "nan":
        with Server(base) as server:
            assert server.states("m") == {2: "END", 1: "AVAILABLE"}


def test_repeated_rows_and_a_few_odd_ones_roll_nothing_back(base):
    with Server(base) as server:
        go_live(server, base, models.logistic(fault="nan"))
        for _ in range(20):
            server.predict("m", models.rows(10, unusual=True) * 20)
        server.predict("m", models.rows(1000, seed=1))

        wait_until_replayed(server, 1510)
        assert server.sanity("m")["live_version"] == 2
        assert server.sanity("m")["outputs"]["y"]["live"]["non_finite"] == 4000
        eventually(lambda: "non_finite" in server.alerts("m"))


def test_traffic_that_moves_both_versions_only_alerts(base):
    with Server(base) as server:
        go_live(server, base, models.logistic(bias=0.25))
        server.predict("m", models.rows(2500, seed=1))
        wait_until_replayed(server, 3000)
        server.predict("m", [[a, b + 30, c, d] for a, b, c, d in models.rows(2000, seed=2)])

        wait_until_replayed(server, 5000)
        assert "output 'y'" in eventually(lambda: server.alerts("m").get("drift"))
        assert server.sanity("m")["live_version"] == 2


def test_a_collapsed_version_found_at_start_up_gives_way_once_rows_arrive(base):
    models.place(models.collapsed(), base, 2)
    with Server(base) as server:
        server.wait_for_verdict("m", 2, "unverified")
        server.predict("m", models.rows(50))
        server.wait_until_live("m", 1)


def test_a_promotion_waives_what_it_overrode_and_nothing_else(base):
    with Server(base) as server:
        server.predict("m", models.rows(500))
        models.place(models.logistic(bias=-4.0, fault="nan"), base, 2)
        server.wait_for_verdict("m", 2, "refused")
        nightgate("promote", base, 2)
        server.wait_until_live("m", 2)
        server.predict("m", models.rows(1000, seed=5))
        send_unusual_rows(server, 1000)
        findings = server.wait_for_verdict("m", 2, "rolled_back")["findings"]
        assert {found["check"] for found in findings if found["status"] == "refused"} == {"finite"}
        server.wait_until_live("m", 1)

        nightgate("promote", base, 2)
        server.wait_until_live("m", 2)


def test_a_pinned_version_alerts_and_is_never_replaced(base):
    with Server(base) as server:
        go_live(server, base, models.logistic(fault="nan"))
        nightgate("pin", base, 2)
        eventually(lambda: server.sanity("m")["pinned_version"] == 2)
        models.place(models.logistic(bias=0.25), base, 3)
        send_unusual_rows(server, 1000)
        assert "NaN" in eventually(lambda: server.alerts("m").get("broken"))
        assert server.sanity("m")["live_version"] == 2
        server.wait_for_verdict("m", 2, "warned")

        nightgate("unpin", base)
        server.wait_until_live("m", 3)
        server.wait_for_verdict("m", 2, "rolled_back")
        nightgate("rollback", base)
        server.wait_until_live("m", 1)


def test_a_rollback_needs_no_directory(base, tmp_path):
    with Server(base) as server:
        go_live(server, base, models.logistic(fault="nan"))
        base.rename(tmp_path / "away")
        eventually(lambda: "storage" in server.alerts("m"))
        send_unusual_rows(server, 1000)
        server.wait_until_live("m", 1)
        assert not base.exists()


def test_an_old_model_is_reported_as_stale(base):
    (base / "gate.toml").write_text("max_age_hours = 30\n")
    for path in (base / "1").rglob("*"):
        os.utime(path, (0, time.time() - 72 * 3600))
    with Server(base) as server:
        assert "72 hours old" in server.alerts("m")["stale"]
        assert 'nightgate_model_age_seconds{model="m"} 2592' in server.get("/metrics").text


@pytest.fixture
def as_nobody():
    """It may read anything, so that it can start Python, and may write only what is its own."""
    ids = (f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
    launcher = ("setpriv", *ids, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    if not shutil.which("setpriv") or subprocess.run([*launcher, sys.executable, "-V"]).returncode:
        pytest.skip("needs the privilege to run as another user")
    return launcher


def test_a_read_only_replica_under_another_user_follows_and_keeps_decisions(as_nobody):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        base, state = Path(scratch, "m"), Path(scratch, "state")
        models.place(models.logistic(), base, 1)
        state.mkdir()
        os.chown(state, NOBODY, NOBODY)
        with (
            Server(base) as first,
            Server(base, "--state-dir", state, launcher=as_nobody) as second,
        ):
            go_live(first, base, models.logistic(fault="nan"))
            second.wait_until_live("m", 2)
            send_unusual_rows(first, 1000)
            second.wait_for_verdict("m", 2, "rolled_back")
            second.wait_until_live("m", 1)

            first.process.terminate()
            first.process.wait()
            second.predict("m", models.rows(100))
            models.place(models.collapsed(), base, 3)
            second.wait_for_verdict("m", 3, "refused")
            eventually(lambda: list(state.glob("*/3-*-refused-*.json")))

        with Server(base, "--state-dir", state, launcher=as_nobody) as second:
            assert second.states("m") == {3: "END", 2: "END", 1: "AVAILABLE"}
