"""No wait on storage, a worker, the checker or another model holds up a rollback."""

import contextlib
import functools
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
import requests

from tests.serving.test_gate_after_switch import go_live, send_unusual_rows
from tests.support import models
from tests.support.command import eventually, nightgate
from tests.support.load import Load
from tests.support.server import Server

# Well under the minute after which a silent process is replaced, which would hide a wait for it.
PROMPTLY = 25


def answerer(server, model="m"):
    """On a new connection, which a frozen worker cannot accept."""
    with contextlib.suppress(requests.RequestException):
        body = {"instances": models.rows(1)}
        answer = requests.post(f"{server.url}/v1/models/{model}:predict", json=body, timeout=2)
        return int(answer.headers.get("X-Model-Version", 0))
    return None


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def kill(server, role):
    victim = server.pids(role)[0]
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: victim not in server.pids(role))
    server.session.close()


@pytest.mark.parametrize("role", ["worker", "checker"])
def test_a_frozen_process_does_not_hold_up_a_rollback(base, role):
    models.place(models.logistic(0.1), base, 2)
    with Server(base, "--workers=2") as server, frozen(server.pids(role)[0]):
        nightgate("rollback", base)
        eventually(lambda: answerer(server) == 1, PROMPTLY)


def test_a_hung_read_is_reported_and_stops_no_rollback(base):
    with Server(base) as server:
        go_live(server, base, models.logistic(fault="nan"))
        os.mkfifo(base / "gate.toml")
        assert "has not answered" in eventually(lambda: server.alerts("m").get("storage"))
        assert server.sanity("m")["storage"] == "degraded"
        send_unusual_rows(server, 1000)
        eventually(lambda: answerer(server) == 1, PROMPTLY)


def test_a_load_that_never_ends_delays_no_rollback_and_is_cut_off(base):
    models.place(models.logistic(0.1), base, 2)
    models.place(models.logistic(), base.parent / "other", 1)
    with Server(base.parent, "--load-timeout=20", "--max_num_load_retries=0") as server:
        for model in ("m", "other"):
            models.place(models.endless_warm_up(), base.parent / model, 3)
            server.wait_for_verdict(model, 3, "waiting")
        assert "Name the one" in nightgate("rollback", base, expect=2).stderr
        nightgate("rollback", base, 2)
        eventually(lambda: answerer(server) == 1)
        assert server.wait_for_verdict("m", 3, "waiting")
        assert "--load-timeout" in server.wait_for_verdict("m", 3, "failed")["reason"]


def test_a_worker_that_dies_during_a_rollback_comes_back_on_the_right_version(base):
    with Server(base, "--workers=2") as server:
        go_live(server, base, models.logistic(0.1))
        victim = server.pids("worker")[0]
        with frozen(victim):
            nightgate("rollback", base)
            eventually(lambda: answerer(server) == 1, PROMPTLY)
            kill(server, "worker")
        with frozen(server.pids("worker")[1]):
            eventually(lambda: answerer(server) == 1)
        server.predict("m", models.rows(300, seed=3))
        assert "beside version 1" not in server.wait_for_verdict("m", 1, "unverified")["reason"]


def test_a_tmp_cleaner_does_no_harm_even_if_every_process_then_dies(base):
    with tempfile.TemporaryDirectory() as tmp, Server(base, env={"TMPDIR": tmp}) as server:
        server.predict("m", models.rows(100))
        shutil.rmtree(next(Path(tmp).iterdir()), ignore_errors=True)  # The server may be writing.
        models.place(models.logistic(0.1), base, 2)
        server.wait_for_verdict("m", 2, "passed")
        server.wait_until_live("m", 2)

        shutil.rmtree(next(Path(tmp).iterdir()), ignore_errors=True)
        for role in ("worker", "checker", "manager"):
            kill(server, role)
        eventually(lambda: answerer(server) == 2)


def test_a_new_manager_that_can_copy_nothing_unloads_nothing(base):
    with tempfile.TemporaryDirectory() as tmp, Server(base, env={"TMPDIR": tmp}) as server:
        # A file in the place of the folder fails every copy, as a full disk does.
        (snapshots,) = Path(tmp).glob("*/snapshots")
        shutil.rmtree(snapshots)
        snapshots.touch()
        with Load(server, "m") as load:
            kill(server, "manager")
            models.place(models.logistic(0.1), base, 2)
            server.wait_for_verdict("m", 2, "failed")
            snapshots.unlink()
            eventually(lambda: 2 in load.versions)
        assert (load.versions, load.failures) == ({1, 2}, [])


def test_metrics_answer_while_the_manager_is_stopped(base):
    with Server(base) as server, frozen(server.pids("manager")[0]):
        scrape = functools.partial(requests.get, f"{server.url}/metrics", timeout=4)
        assert "nightgate_manager_up 0" in eventually(scrape, PROMPTLY, requests.Timeout).text


def test_a_model_with_nothing_to_serve_is_named_and_keeps_no_other_out_of_service(base):
    (broken := base.parent / "broken/1").mkdir(parents=True)
    with Server(base.parent) as server:
        assert list(server.get("/readyz").json()["unavailable"]) == ["broken"]
    with Server(broken.parent, ready=False) as server:
        answer = server.get("/readyz")
        assert answer.status_code == 503
        assert "'broken'" in answer.text and "saved_model.pb is missing" in answer.text


def test_a_deleted_version_leaves_the_report_and_a_pin_hides_no_newer_one(base):
    def listed():
        return [entry["version"] for entry in server.sanity("m")["versions"]]

    with Server(base) as server:
        server.predict("m", models.rows(100))
        models.place(models.collapsed(), base, 2)
        server.wait_for_verdict("m", 2, "refused")
        shutil.rmtree(base / "2")
        eventually(lambda: listed() == [1])
        assert 'nightgate_newest_version_blocked{model="m"} 0' in server.get("/metrics").text

        nightgate("pin", base, 1)
        eventually(lambda: server.sanity("m")["pinned_version"] == 1)
        models.place(models.logistic(0.1), base, 3)
        eventually(lambda: listed() == [3, 1])


def test_losing_the_live_version_from_the_disk_raises_an_alert(base):
    with Server(base) as server:
        server.predict("m", models.rows(100))
        models.place(models.collapsed(), base, 2)
        server.wait_for_verdict("m", 2, "refused")
        shutil.rmtree(base / "1")
        assert "Version 1 is gone" in eventually(lambda: server.alerts("m").get("storage"))
        assert eventually(lambda: answerer(server)) == 1


def test_a_model_whose_storage_hangs_at_start_up_keeps_no_other_from_serving(base):
    models.place(models.logistic(), base.parent / "other", 1)
    os.mkfifo(base / "gate.toml")
    with Server(base.parent) as server:
        assert eventually(lambda: answerer(server, "other")) == 1
        assert "has not answered" in eventually(lambda: server.alerts("m").get("storage"))
