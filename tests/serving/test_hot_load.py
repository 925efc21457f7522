import os
import shutil
import signal
import time

import numpy as np
import pytest
from tensorflow.core.protobuf import saved_model_pb2

from tests.support import models
from tests.support.command import eventually, nightgate
from tests.support.load import Load
from tests.support.server import Server

ROWS = models.rows(3)
WEIGHTS_FILE = "variables/variables.data-00000-of-00001"


def edited_graph(tmp_path, edit):
    path = shutil.copytree(models.logistic(bias=0.25), tmp_path / "edited")
    saved = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes())
    edit(saved.meta_graphs[0].graph_def)
    (path / "saved_model.pb").write_bytes(saved.SerializeToString())
    return path


def test_swaps_under_load_fail_no_request_and_each_answer_names_its_version(base):
    with Server(base, "--workers=2") as server, Load(server, "m", callers=2) as load:
        for version in range(2, 8):
            models.place(models.logistic(bias=0.25 * (version % 2 == 0)), base, version)
            eventually(lambda version=version: version in load.versions)
        server.wait_until_live("m", 7)
        states = {7: "AVAILABLE"} | dict.fromkeys(range(1, 7), "END")
        eventually(lambda: server.states("m") == states)

    assert load.failures == []
    for version, rows, outputs in load.answers:
        np.testing.assert_allclose(outputs, models.expected(rows, 0.25 * (version % 2 == 0)), 1e-4)


def test_a_half_copied_version_waits_until_it_is_whole(base):
    source = models.logistic(bias=0.25)
    with Server(base) as server:
        (base / "2").mkdir()
        shutil.copy(source / "saved_model.pb", base / "2")
        eventually(
            lambda: "variables.index" in server.wait_for_verdict("m", 2, "waiting")["reason"]
        )

        shutil.copytree(source / "variables", base / "2/.variables")
        os.truncate(base / f"2/.{WEIGHTS_FILE}", 10)
        (base / "2/.variables").rename(base / "2/variables")
        server.wait_for_verdict("m", 2, "failed")
        assert server.predict("m", ROWS) == pytest.approx(models.expected(ROWS), 1e-4)

        shutil.copy(source / WEIGHTS_FILE, base / "2/variables")
        server.wait_until_live("m", 2)


def test_corrupt_versions_are_explained_and_the_old_one_serves_on(base, tmp_path):
    def use_custom_op(graph):
        graph.node.add(name="custom", op="HomeMadeOp")

    with Server(base) as server:
        garbage = shutil.copytree(models.logistic(), tmp_path / "garbage")
        (garbage / "saved_model.pb").write_bytes(np.random.default_rng(0).bytes(5000))
        models.place(garbage, base, 2)
        server.wait_for_verdict("m", 2, "failed")

        models.place(edited_graph(tmp_path, use_custom_op), base, 3)
        assert "custom op 'HomeMadeOp'" in server.wait_for_verdict("m", 3, "failed")["reason"]

        cold = shutil.copytree(models.logistic(), tmp_path / "cold")
        (cold / "assets.extra").mkdir()
        (cold / "assets.extra/tf_serving_warmup_requests").write_bytes(b"not records at all")
        models.place(cold, base, 4)
        assert "warmup" in server.wait_for_verdict("m", 4, "failed")["reason"]

        eventually(lambda: server.states("m") == {4: "END", 3: "END", 2: "END", 1: "AVAILABLE"})
        status = server.get("/v1/models/m/versions/3").json()["model_version_status"][0]["status"]
        assert status["error_code"] != "OK"
        eventually(lambda: len(server.events("failed")) == 3)


def test_a_graph_pinned_to_a_parameter_server_is_served_and_left_as_it_is(base, tmp_path):
    def pin(graph):
        for node in graph.node:
            node.device = "/job:ps/replica:0/task:0/device:CPU:0"

    pinned = models.place(edited_graph(tmp_path, pin), base, 2)
    with Server(base) as server:
        assert server.predict("m", ROWS) == pytest.approx(models.expected(ROWS, 0.25), 1e-4)
    assert b"/job:ps" in (pinned / "saved_model.pb").read_bytes()


def test_serving_goes_on_without_the_directory_even_through_a_new_worker(base, tmp_path):
    with Server(base) as server:
        base.rename(tmp_path / "away")
        eventually(lambda: server.sanity("m")["storage"] == "degraded")
        assert not base.exists()

        base.mkdir()
        eventually(lambda: "no versions" in server.alerts("m").get("storage", ""))
        os.kill(server.pids("worker")[0], signal.SIGKILL)
        server.session.close()
        eventually(lambda: len(server.events("started")) == 4)
        assert server.predict("m", ROWS) == pytest.approx(models.expected(ROWS), 1e-4)
        assert list(base.iterdir()) == []

        base.rmdir()
        (tmp_path / "away").rename(base)
        models.place(models.logistic(bias=0.25), base, 2)
        server.wait_until_live("m", 2)
        eventually(lambda: server.sanity("m")["storage"] == "ok")


def test_deleting_the_newest_version_goes_back_and_overwriting_one_is_reported(base):
    models.place(models.logistic(bias=0.25), base, 2)
    with Server(base) as server:
        shutil.rmtree(base / "2")
        server.wait_until_live("m", 1)

        shutil.copy(models.logistic(bias=0.25) / WEIGHTS_FILE, base / "1" / WEIGHTS_FILE)
        assert "version 1 changed" in eventually(lambda: server.alerts("m").get("changed"))
        assert server.predict("m", ROWS) == pytest.approx(models.expected(ROWS), 1e-4)


def test_a_version_that_could_not_be_read_is_tried_again(base, tmp_path):
    later = tmp_path / "weights"
    unreadable = shutil.copytree(models.logistic(bias=0.25), tmp_path / "unreadable")
    (unreadable / WEIGHTS_FILE).rename(tmp_path / "offline")
    (unreadable / WEIGHTS_FILE).symlink_to(later)
    with Server(base) as server:
        unreadable.rename(base / "2")
        server.wait_for_verdict("m", 2, "failed")
        (tmp_path / "offline").rename(later)
        server.wait_until_live("m", 2)


def test_versions_go_by_number_and_other_names_are_mentioned_once(base):
    for name in ("v1", "0.1", "9", "10"):
        models.place(models.logistic(), base, name)
    (base / "notes.txt").touch()
    with Server(base) as server:
        eventually(lambda: "skipping" in server.log)
        time.sleep(1.2)  # Two more polls.
        assert server.states("m") == {10: "AVAILABLE"}
        assert server.log.count("skipping 0.1, notes.txt, v1") == 1

    assert f"Serve {base} instead" in nightgate("serve", base / "10", expect=2).stderr


def test_an_empty_directory_is_alive_but_not_ready_until_a_model_arrives(tmp_path):
    with Server(tmp_path, ready=False) as server:
        assert server.get("/healthz").status_code == 200
        assert server.get("/readyz").status_code == 503

        models.place(models.logistic(), tmp_path / "first", 1)
        eventually(lambda: server.get("/readyz").ok)
        models.place(models.logistic(), tmp_path / "second", 1)
        server.wait_until_live("second", 1)
        assert server.predict("first", ROWS) == server.predict("second", ROWS)
