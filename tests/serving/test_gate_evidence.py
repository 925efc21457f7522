"""The ranks of evidence through a real server: sound versions stay, and broken ones do not."""

import contextlib
import json
import re
import shutil

import numpy as np
import pytest
import requests

from nightgate_core.runtime.adapter import open_adapter
from nightgate_serving.checker.comparison import Comparison, Randomness
from nightgate_serving.ipc.messages import SampledRows
from tests.serving.test_gate_after_switch import go_live
from tests.support import models
from tests.support.command import eventually, nightgate
from tests.support.models import tf
from tests.support.server import Server

MATRIX = {"x": tf.TensorSpec([None, 4], tf.float32)}


def finished(finish):
    """The usual logistic model, with something done to its output."""

    def serve(x):
        return {"y": finish(tf.sigmoid(tf.linalg.matvec(x, models.WEIGHTS)), x)}

    return models.export(serving_default=(serve, MATRIX))


def keep_calling(server, until, seeds=iter(range(10**6))):  # noqa: B008
    def call():
        server.predict("m", models.rows(100, 10_000 + next(seeds)))
        return until()

    return eventually(call, 60)


def replayed_rows(server):
    found = re.search(r"on ([\d,]+) distinct", server.sanity("m")["versions"][0]["reason"])
    return int(found[1].replace(",", "")) if found else 0


def test_the_version_found_on_the_first_day_stays_even_after_a_restart(base):
    models.place(models.logistic(scale=-1.0), base, 2)
    with Server(base) as server:
        assert server.sanity("m")["live_version"] == 2
    with Server(base) as server:
        keep_calling(server, lambda: server.sanity("m")["versions"][0]["verdict"] != "unverified")
        assert server.sanity("m")["versions"][0]["verdict"] == "passed"


def test_an_inverted_version_that_came_with_no_traffic_is_rolled_back(base):
    with Server(base) as server:
        models.place(models.logistic(scale=-1.0), base, 2)
        server.wait_until_live("m", 2)
        keep_calling(server, lambda: server.sanity("m")["live_version"] == 1)
        assert "inverted" in server.wait_for_verdict("m", 2, "rolled_back")["reason"]


@pytest.mark.parametrize("factor", [np.nan, 0.0])
def test_after_several_broken_nights_it_falls_back_as_far_as_it_takes(base, factor):
    broken = finished(lambda y, _: y * factor)
    for version in (2, 3, 4):
        models.place(broken, base, version)
    with Server(base) as server:
        keep_calling(server, lambda: server.sanity("m")["live_version"] == 1)
        for version in (2, 3):
            server.wait_for_verdict("m", version, "refused")
        eventually(lambda: len(server.events("live")) > 1)
        eventually(lambda: [event["version"] for event in server.events("live")] == [4, 1])


def test_one_request_that_only_the_new_version_fails_rolls_nothing_back(base):
    with Server(base) as server:
        go_live(server, base, models.logistic(fault="error"))
        assert not server.post("m:predict", {"instances": models.rows(1000, 1, unusual=True)}).ok
        keep_calling(server, lambda: replayed_rows(server) >= 2000)
        assert server.sanity("m")["live_version"] == 2


def test_a_version_that_crashes_workers_is_rolled_back(base):
    def crash_on_unusual_rows(y, x):
        def crash():
            with tf.control_dependencies([tf.raw_ops.Abort()]):
                return tf.identity(y)

        return tf.cond(tf.reduce_max(x) > 5, crash, lambda: y)

    def is_answered():
        body = {"instances": models.rows(1, unusual=True)}
        with contextlib.suppress(requests.ConnectionError):
            return requests.post(f"{server.url}/v1/models/m:predict", json=body, timeout=30).ok

    with Server(base) as server:
        go_live(server, base, finished(crash_on_unusual_rows))
        eventually(is_answered, 90)
        server.session.close()
        assert "crashed a worker 3" in server.wait_for_verdict("m", 2, "rolled_back")["reason"]
    shutil.rmtree(base / "1")
    with Server(base) as server:  # With nothing else left, it is better than no answer.
        server.wait_until_live("m", 2)


def test_a_grossly_slower_version_is_refused_until_it_is_promoted(base):
    def dawdle(y, x):
        rounds = 50_000 + 0 * tf.size(x)
        done = tf.while_loop(lambda i: i < rounds, lambda i: (i + 1,), (0,))[0]
        return y + tf.cast(done - rounds, tf.float32)

    with Server(base) as server:
        server.predict("m", models.rows(100))
        models.place(finished(dawdle), base, 2)
        assert "ms for a batch" in server.wait_for_verdict("m", 2, "refused")["reason"]
        nightgate("promote", base, 2)
        server.wait_until_live("m", 2)


def test_a_slow_model_is_replayed_in_its_callers_batch_sizes():
    def serve(x):
        rounds = 10_000 + 0 * tf.size(x)
        done = tf.while_loop(lambda i: i < rounds, lambda i: (i + 1,), (0,))[0]
        return {"size": tf.fill(tf.shape(x)[:1], tf.shape(x)[0] + done - rounds)}

    slow = open_adapter(models.export(serving_default=(serve, MATRIX)))
    rows = SampledRows("serving_default", {"x": np.float32(models.rows(30))}, batch_rows=3)
    pairs = Comparison("serving_default", slow, slow, Randomness()).period([rows], 60)
    assert pairs.candidate["size"].ravel().tolist() == [3] * 30


def test_a_staging_server_follows_verdicts_and_writes_nothing(base):
    with Server(base, "--sanity=follow") as staging:
        staging.predict("m", models.rows(100))
        models.place(models.collapsed(), base, 2)
        staging.wait_for_verdict("m", 2, "warned")
        assert not (base / ".nightgate").exists()

        with Server(base) as production:
            production.predict("m", models.rows(100))
            staging.wait_until_live("m", 1)
            staging.wait_for_verdict("m", 2, "rolled_back")


def test_the_report_shows_each_role_and_the_limits_can_set_one(base):
    with Server(base) as server:
        server.predict("m", models.rows(100))
        assert server.sanity("m")["roles"] == {"y": "probabilities"}

        (base / "gate.toml").write_text('[outputs.y]\nrole = "embedding"\n')
        models.place(models.logistic(scale=-1.0), base, 2)
        server.wait_for_verdict("m", 2, "passed")
        keep_calling(server, lambda: server.sanity("m")["roles"] == {"y": "embedding"})

    (base / "gate.toml").write_text('[outputs.y]\nrole = "logit"\n')
    assert "The roles are: probabilities, logits" in nightgate("serve", base, expect=2).stderr


def test_varied_ids_of_any_size_raise_no_alert(tmp_path):
    ids = models.export(
        serving_default=(lambda x: {"ids": tf.argmax(x, 1) + 9_000_000}, MATRIX),
    )
    models.place(ids, tmp_path / "m", 1)
    with Server(tmp_path / "m") as server:
        keep_calling(server, lambda: server.sanity("m")["drift"]["distinct_rows"] > 1000)
        assert not server.alerts("m")


def test_an_alert_names_the_input_when_every_request_fails(base):
    def fail():
        server.post("m:predict", {"instances": [{"x": "ann@example.com"}]})
        return server.alerts("m").get("requests")

    with Server(base) as server:
        message = eventually(fail)
        assert "100% of the last minute's requests failed" in message and "input 'x'" in message
        assert "@" not in json.dumps(server.sanity("m"))


def test_a_rollback_takes_out_a_live_version_whose_files_were_overwritten(base):
    models.place(models.logistic(0.1), base, 2)
    with Server(base) as server:
        shutil.copytree(models.logistic(0.2), base / "2", dirs_exist_ok=True)
        eventually(lambda: server.alerts("m").get("changed"))
        nightgate("rollback", base)
        server.wait_until_live("m", 1)
