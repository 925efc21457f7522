import json
import os
import signal

import numpy as np
import pytest

from nightgate_core.data import tfrecord
from nightgate_proto import gate_pb2, inference_pb2
from tests.support import models
from tests.support.command import eventually, nightgate
from tests.support.hook import Hook
from tests.support.load import Load
from tests.support.models import tf
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

MATRIX = {"x": tf.TensorSpec([None, 4], tf.float32)}


def refused_checks(entry):
    return {found["check"] for found in entry["findings"] if found["status"] == "refused"}


def test_a_collapsed_version_never_answers_and_everyone_is_told(base):
    with Hook(failures=1) as hook, Server(base, "--workers=2", "--webhook", hook.url) as server:
        with Load(server, "m") as load:
            eventually(lambda: len(load.answers) > 50)
            models.place(models.collapsed(), base, 2)
            entry = server.wait_for_verdict("m", 2, "refused")
        assert (load.versions, load.failures) == ({1}, [])
        assert "3.04e-05" in entry["reason"] and "collapse" in refused_checks(entry)

        assert (
            'nightgate_verdict{model="m",version="2",verdict="refused"} 1'
            in server.get("/metrics").text
        )
        assert eventually(lambda: server.events("refused"))[0]["level"] == "warning"
        assert (
            eventually(lambda: hook.posts)[0].items() >= {"event": "refused", "version": 2}.items()
        )
        with Stubs(server.grpc_address) as stubs:
            call = stubs.channel.unary_unary("/nightgate.Gate/GetSanity")

            def newest_over_grpc():
                answer = call(gate_pb2.SanityRequest(model_name="m").SerializeToString())
                report = json.loads(gate_pb2.SanityResponse.FromString(answer).report_json)
                return report["versions"][0]

            eventually(lambda: newest_over_grpc() == server.sanity("m")["versions"][0])

        models.place(models.logistic(bias=0.25), base, 3)
        server.wait_until_live("m", 3)
        assert "distinct rows" in server.wait_for_verdict("m", 3, "passed")["reason"]
        assert "secret" not in server.log


def test_each_kind_of_fault_is_refused_on_rows_that_came_earlier(base):
    faults = {
        "shift": models.logistic(bias=-5.0),
        "relation": models.logistic(scale=-1.0),
        "saturation": models.logistic(scale=1000.0),
        "finite": models.logistic(fault="nan"),
        "failures": models.logistic(fault="error"),
    }
    with Server(base) as server:
        server.predict("m", models.rows(300) + models.rows(2, unusual=True))
        for version, source in enumerate(faults.values(), start=2):
            models.place(source, base, version)
        for version, check in enumerate(faults, start=2):
            assert check in refused_checks(server.wait_for_verdict("m", version, "refused"))
        assert server.sanity("m")["live_version"] == 1


def other_kinds():
    """For each kind of model: its inputs, a request, a sound retrain and a broken one."""
    random = np.random.default_rng(0)
    first, second = (random.normal(size=(4, 16)).astype(np.float32) for _ in range(2))
    rows = {"instances": models.rows(200)}

    def label(x, shift):
        return {"label": tf.where(x[:, 0] + shift > 0, "yes", "no"), "rank": tf.argmax(x, 1)}

    def parse(inputs, scale):
        value = tf.io.parse_example(inputs, {"a": tf.io.FixedLenFeature([], tf.float32)})["a"]
        return {"outputs": scale * (value + 100)}

    return {
        "classes": (MATRIX, [rows], lambda x, k: {"p": tf.nn.softmax(x * k)}, (1, 1.3, -1)),
        "embedding": (MATRIX, [rows], lambda x, w: {"e": x @ w}, (first, second, first * 1e-5)),
        "labels": (MATRIX, [rows], label, (0, 0.2, 50)),
        "scalar": (
            {"x": tf.TensorSpec([], tf.float32)},
            [{"inputs": value} for value in range(40)],
            lambda x, k: {"y": k * x},
            (2.0, 2.1, 200.0),
        ),
        "examples": (
            {"inputs": tf.TensorSpec([None], tf.string)},
            [{"examples": [{"a": float(value)} for value in range(40)]}],
            parse,
            (1.0, 1.02, 100.0),
        ),
        "sequences": (
            {"x": tf.TensorSpec([None, None], tf.float32)},
            [{"instances": random.normal(size=(5, width)).tolist()} for width in range(2, 12)],
            lambda x, k: {"y": k * x},
            (1.0, 1.1, 0.0),
        ),
    }


def test_other_kinds_of_model_pass_when_sound_and_are_refused_when_broken(tmp_path):
    kinds = other_kinds()

    def place(name, version):
        specs, _, body, settings = kinds[name]
        serve = lambda **inputs: body(*inputs.values(), settings[version - 1])  # noqa: E731
        models.place(models.export(serving_default=(serve, specs)), tmp_path / name, version)

    for name in kinds:
        place(name, 1)
    with Server(tmp_path) as server:
        for name, (_, requests, _, _) in kinds.items():
            for request in requests:
                assert server.post(
                    f"{name}:{'regress' if name == 'examples' else 'predict'}", request
                ).ok
            place(name, 2)
        for name in kinds:
            server.wait_for_verdict(name, 2, "passed")
            place(name, 3)
        for name in kinds:
            server.wait_for_verdict(name, 3, "refused")


def test_a_version_that_takes_single_rows_but_not_a_batch_is_refused(base):
    def place(version, finish):
        def serve(x):
            return {"y": finish(tf.sigmoid(tf.linalg.matvec(x, models.WEIGHTS)))}

        models.place(models.export(serving_default=(serve, MATRIX)), base, version)

    with Server(base) as server:
        server.predict("m", models.rows(50))
        # A reshape to [1] would not do: TensorFlow optimises it away, and batches then work.
        place(2, lambda y: tf.gather(y[:1], tf.range(tf.size(y))))
        place(3, lambda y: y[:1])
        assert "fails on 1 of" in server.wait_for_verdict("m", 2, "refused")["reason"]
        assert "one answer for each row" in server.wait_for_verdict("m", 3, "refused")["reason"]


def test_a_replica_replays_its_own_rows_although_another_accepted_the_version(base):
    with Server(base) as quiet, Server(base) as busy:
        quiet.predict("m", models.rows(50))
        busy.predict("m", models.rows(50) + models.rows(5, unusual=True))
        (manager,) = busy.pids("manager")
        os.kill(manager, signal.SIGSTOP)
        try:
            models.place(models.logistic(fault="nan"), base, 2)
            quiet.wait_until_live("m", 2)
        finally:
            os.kill(manager, signal.SIGCONT)

        assert "NaN" in busy.wait_for_verdict("m", 2, "refused")["reason"]
        assert [event["version"] for event in busy.events("live")] == [1]
        quiet.wait_until_live("m", 1)


def test_a_random_model_is_not_blamed_for_differing(tmp_path):
    noisy = models.export(
        serving_default=(lambda x: {"y": tf.random.uniform(tf.shape(x)[:1])}, MATRIX)
    )
    models.place(noisy, tmp_path / "m", 1)
    with Server(tmp_path / "m") as server:
        server.predict("m", models.rows(200))
        models.place(noisy, tmp_path / "m", 2)
        server.wait_until_live("m", 2)


def test_a_repair_of_a_collapsed_version_passes(tmp_path):
    models.place(models.collapsed(), tmp_path / "m", 1)
    with Server(tmp_path / "m") as server:
        server.predict("m", models.rows(600))
        assert "one value" in eventually(lambda: server.alerts("m").get("collapse"))
        models.place(models.logistic(), tmp_path / "m", 2)
        server.wait_for_verdict("m", 2, "passed")


def test_with_no_traffic_a_version_goes_live_and_is_judged_as_rows_arrive(base):
    with Server(base) as server:
        models.place(models.logistic(bias=0.25), base, 2)
        server.wait_until_live("m", 2)
        for _ in range(100):
            server.predict("m", models.rows(3))
        eventually(
            lambda: (
                "3 distinct rows are too few"
                in server.wait_for_verdict("m", 2, "unverified")["reason"]
            )
        )
        assert server.sanity("m")["drift"]["status"] == "too_little_data"

        server.predict("m", models.rows(100))
        server.wait_for_verdict("m", 2, "passed")


def test_warm_up_rows_stand_in_for_traffic_even_at_start_up(base, tmp_path):
    request = predict_request("m", x=models.rows(40)).SerializeToString()
    log = inference_pb2.PredictionLog()
    log.predict_log.request.ParseFromString(request)
    (base / "1/assets.extra").mkdir()
    (base / "1/assets.extra/tf_serving_warmup_requests").write_bytes(
        tfrecord.frame(log.SerializeToString())
    )
    models.place(models.collapsed(), base, 2)

    with Server(base) as server:
        assert server.states("m") == {2: "END", 1: "AVAILABLE"}


def test_a_changed_signature_is_held_until_it_is_promoted(base):
    with Server(base) as server:
        server.predict("m", [{"x": row} for row in models.rows(50)])
        models.place(models.logistic(name="features"), base, 2)
        reason = server.wait_for_verdict("m", 2, "held")["reason"]
        assert "'features' is new" in reason and "'x' is gone" in reason

    with Server(base) as server:
        assert server.sanity("m")["live_version"] == 1
        nightgate("promote", base, 2, "--reason", "Callers are ready.")
        server.wait_until_live("m", 2)
        assert "Callers are ready." in server.wait_for_verdict("m", 2, "promoted")["reason"]


def test_a_renamed_input_passes_if_no_caller_names_it(base):
    with Server(base) as server:
        server.predict("m", models.rows(50))
        models.place(models.logistic(name="features"), base, 2)
        server.wait_for_verdict("m", 2, "passed")


@pytest.mark.parametrize(("mode", "verdict"), [("warn", "warned"), ("off", "unverified")])
def test_the_gate_can_be_told_to_let_everything_through(base, mode, verdict):
    with Server(base, "--sanity", mode) as server:
        server.predict("m", models.rows(50))
        models.place(models.collapsed(), base, 2)
        server.wait_until_live("m", 2)
        server.wait_for_verdict("m", 2, verdict)
    assert not (base / ".nightgate/decisions").exists()


def test_a_models_own_bounds_apply_and_a_misspelt_limit_stops_start_up(base):
    (base / "gate.toml").write_text("[bounds.y]\nmax_mean = 0.6\n")
    with Server(base) as server:
        server.predict("m", models.rows(500))
        models.place(models.logistic(bias=0.9), base, 2)
        assert "max_mean = 0.6" in server.wait_for_verdict("m", 2, "refused")["reason"]

        (base / "gate.toml").write_text("max_logit_shfit = 1\n")
        assert "max_logit_shfit" in eventually(lambda: server.alerts("m").get("limits"))
    assert "max_logit_shfit" in nightgate("serve", base, expect=2).stderr
