"""More calls than a model can answer, and calls that are slow because of their values."""

import math
import os
import signal

import grpc
import pytest

from nightgate_core.runtime.model import Model
from nightgate_serving.inference.estimates import Patience, RunTimes, ThreadLimit
from tests.support import models
from tests.support.command import eventually
from tests.support.flood import flood_grpc, flood_http
from tests.support.models import tf
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request
from tests.support.wire import Wire, request

ROUNDS = 30_000  # Some tens of milliseconds of the slow model.


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_flood_is_answered_or_refused_and_not_left_to_time_out(zoo, protocol):
    with Server(zoo / "slow") as server:
        server.predict("slow", [ROUNDS])
        load = {"rate": 300, "seconds": 4, "timeout": 0.5}

        def copes():
            if protocol == "http":
                body = request(b'{"instances": [%d]}' % ROUNDS, model="slow")
                counts = flood_http(server.http_port, body, **load).counts
            else:
                message = predict_request("slow", x=[float(ROUNDS)]).SerializeToString()
                counts = flood_grpc(server.grpc_address, message, **load).counts
            print(counts)
            assert counts.keys() <= {"answered", "refused", "late"}
            return counts["refused"] > 2 * counts["late"] and counts["answered"] > 20

        # A busy host can spoil one flood. A server that refuses nothing spoils them all.
        eventually(copes, 60)
        answer = eventually(lambda: server.post("slow:predict", {"instances": [1]}))
        assert answer.json() == {"predictions": [1]}


def test_patient_callers_are_not_refused(zoo):
    with Server(zoo / "slow") as server, Stubs(server.grpc_address) as stubs:
        message = predict_request("slow", x=[float(ROUNDS)])
        stubs.predict(message)
        calls = [stubs.prediction.Predict.future(message, 120) for _ in range(40)]
        assert {call.code() for call in calls} == {grpc.StatusCode.OK}


def test_a_call_that_is_slow_because_of_its_values_stalls_no_other_model(zoo):
    with Server(zoo) as server, Wire(server) as endless:
        for _ in range(30):  # Requests of this size have always been quick.
            server.predict("slow", [1.0])
        endless.send(request(b'{"instances": [2e9]}', model="slow"))
        for _ in range(20):
            assert server.predict("echo", [1.5]) == [1.5]
        os.killpg(server.process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("body", "is_steady"),
    [
        (lambda x: tf.tile(x, [3]) + tf.fill([tf.size(x) * 3], 1), True),
        (lambda x: tf.one_hot(x, 10), True),
        (lambda x: (tf.debugging.assert_positive(x), x)[1], True),
        (lambda x: tf.range(tf.reduce_max(x)), False),
        (lambda x: tf.zeros(x * 2), False),
        (lambda x: tf.while_loop(lambda i: i < x[0], lambda i: (i + 1,), (0,))[0], False),
    ],
)
def test_a_graph_shows_whether_values_can_make_it_slow(body, is_steady):
    spec = {"x": tf.TensorSpec([None], tf.int32)}
    path = models.export(serving_default=(lambda x: {"y": body(x)}, spec))
    assert Model(path).signature().has_steady_cost == is_steady


def test_run_times_ignore_an_odd_run_try_larger_sizes_and_forget():
    times = RunTimes()
    for seconds in (0.01, 16.0, 0.012):
        times.add(1000, seconds, now=0)
    assert [times.expect(size, now=1) for size in (10, 1000, 10**6)] == [0, 0.012, 0.012]
    assert times.expect(1000, now=100) == 0


@pytest.mark.parametrize(
    ("departures", "answers_each", "seconds"), [(2, 0, math.inf), (50, 20, math.inf), (50, 1, 0.25)]
)
def test_callers_are_impatient_only_if_many_hang_up(departures, answers_each, seconds):
    patience = Patience()
    for number in range(departures):
        patience.add_departure(0.25, now=number * 0.9 / departures)
        patience.answered += answers_each
    assert (patience.seconds(now=1), patience.seconds(now=60)) == (seconds, math.inf)


def test_a_client_that_exits_with_many_calls_in_hand_is_not_impatient():
    patience = Patience()
    for number in range(64):
        patience.add_departure(0.02, now=number / 200)
    assert patience.seconds(now=1) == math.inf


def test_threads_are_halved_and_come_back():
    limit = ThreadLimit(8)
    limit.lower(running=8, run_seconds=0.1, now=100)
    assert [limit.at(now) for now in (100, 102, 200)] == [4, 6, 8]
