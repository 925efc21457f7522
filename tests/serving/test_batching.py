import asyncio
import contextlib
import hashlib
import json
import math
import os
import signal
import tempfile
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from nightgate_core.runtime.feed import Feed
from nightgate_proto import gate_pb2
from nightgate_serving.config.settings import Settings
from nightgate_serving.inference.batch_queue import BatchQueue
from nightgate_serving.inference.call import Call, Decoded, Source
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.telemetry.counters import Counters
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request
from tests.support.wire import Wire, request


@pytest.fixture(scope="module")
def batching(zoo, tmp_path_factory):
    file = tmp_path_factory.mktemp("batching") / "parameters"
    file.write_text("max_batch_size { value: 32 } batch_timeout_micros { value: 600000000 }")
    flags = ("--enable_batching", f"--batching_parameters_file={file}")
    with Server(zoo / "batch_size", *flags) as server:
        yield server


def together(server, bodies):
    """The worker is paused while they are sent, so that all arrive at once."""
    (pid,) = server.pids("worker")
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in bodies]
        for wire in wires:
            wire.ask(request(json.dumps(bodies[0]).encode(), model="batch_size"))
        os.kill(pid, signal.SIGSTOP)
        for wire, body in zip(wires, bodies, strict=True):
            wire.send(request(json.dumps(body).encode(), model="batch_size"))
        os.kill(pid, signal.SIGCONT)
        return [wire.answer().json() for wire in wires]


def test_requests_that_arrive_together_are_merged_and_each_gets_its_own_rows(batching):
    rows = [[n] * (1 + n % 2) for n in range(10)]
    answers = [a["predictions"] for a in together(batching, [{"instances": r} for r in rows])]
    assert [[row["x"] for row in answer] for answer in answers] == rows
    assert max(answer[0]["size"] for answer in answers) > 2

    answers = [a["outputs"] for a in together(batching, [{"inputs": [n]} for n in range(10)])]
    assert [answer["x"] for answer in answers] == [[n] for n in range(10)]
    assert max(answer["size"][0] for answer in answers) > 1


def test_another_trainers_model_is_not_merged_unless_asked(usual_server):
    answers = together(usual_server, [{"instances": [n]} for n in range(10)])
    assert {answer["predictions"][0]["size"] for answer in answers} == {1}


def test_a_bad_request_in_a_batch_fails_alone(batching):
    answers = together(batching, [{"instances": [n]} for n in (1, 2, -1, 4)])
    assert [list(answer) for answer in answers] == [
        ["predictions"], ["predictions"], ["error"], ["predictions"],
    ]  # fmt: skip


def test_a_large_request_is_split_and_a_lone_one_is_not_held(batching):
    answer = batching.predict("batch_size", list(range(33)))
    assert [row["size"] for row in answer] == [32] * 32 + [1]
    assert [row["x"] for row in answer] == list(range(33))
    assert batching.predict("batch_size", [5]) == [{"size": 1, "x": 5}]


def test_batches_are_padded_to_an_allowed_size(zoo, tmp_path):
    (file := tmp_path / "p").write_text("max_batch_size {value: 8} allowed_batch_sizes: [4, 8]")
    with Server(zoo / "batch_size", "--enable_batching", "--batching_parameters_file", file) as s:
        assert [row["size"] for row in s.predict("batch_size", [1] * 9)] == [8] * 8 + [4]


def test_a_stream_answers_in_order_and_a_bad_message_fails_alone(batching):
    values = [-1.0 if n % 50 == 7 else float(n) for n in range(600)]
    messages = [predict_request("batch_size", x=[value]).SerializeToString() for value in values]
    with Stubs(batching.grpc_address) as stubs:
        stream = stubs.channel.stream_stream(
            "/nightgate.Gate/PredictStream", response_deserializer=gate_pb2.PredictReply.FromString
        )
        garbled, *replies = stream(iter([b"\xff", *messages]), 60)
    assert garbled.error.error_code == grpc.StatusCode.INVALID_ARGUMENT.value[0]
    assert [
        -1 if reply.HasField("error") else reply.response.outputs["x"].float_val[0]
        for reply in replies
    ] == values


@pytest.mark.parametrize(("cores", "shares"), [(1, [512]), (2, [256, 256])])
def test_heavy_calls_on_one_worker_are_shared_out_over_its_cores(cores, shares):
    runs = []

    def run(feed, wanted):
        runs.append(feed.rows)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 200 * feed.rows)  # Some milliseconds of work.
        return feed.inputs()

    async def serve(counters):
        shared = WorkerContext(Settings(model_threads=cores), counters, [], counters)
        cell, answered = counters.counter("unread"), asyncio.Queue()
        endpoint = SimpleNamespace(run=run, merges=True, max_rows=1000, has_steady_cost=True)
        queue = BatchQueue(Source("m", 1, "s", None, cell, cell, cell), endpoint, shared)
        caller = SimpleNamespace(states_deadline=True, respond=answered.put_nowait)
        for _ in range(2):  # The first round shows the queue how heavy the model is.
            runs.clear()
            for _ in range(16):
                call = Call(caller, shared.hook, shared.meters.get("", "", ""), "", 0, 0, math.inf)
                queue.submit(
                    call, Decoded(Feed({"x": np.zeros(32)}), lambda _: b"", RequestShape())
                )
            assert [(await answered.get()).outcome for _ in range(16)] == [b""] * 16

    with tempfile.TemporaryFile() as file:
        asyncio.run(serve(Counters(file.fileno())))
    assert runs == shares
