import contextlib
import gzip
import os
import resource
import select
import signal
import sys
import zlib

import grpc
import numpy as np
import pytest

from tests.support.command import eventually
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request
from tests.support.wire import Wire, request

BODY = b'{"instances": [1.5]}'
MEBIBYTE = 1 << 20
_PIN = "import os, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
ONE_CPU = (sys.executable, "-c", f"{_PIN}; os.execv(sys.argv[1], sys.argv[1:])")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="pins a process to a CPU")


@pytest.fixture(scope="module")
def capped(zoo):
    """The default limits, in a worker that may grow by no more than 512 MiB."""
    with Server(zoo) as server:
        server.predict("echo", [1.5])
        if sys.platform == "linux":
            (pid,) = server.pids("worker")
            with open(f"/proc/{pid}/statm") as sizes:  # noqa: PTH123
                used = int(sizes.read().split()[5]) * resource.getpagesize()
            resource.prlimit(pid, resource.RLIMIT_DATA, (used + 512 * MEBIBYTE,) * 2)
        yield server
        assert server.predict("echo", [1.5]) == [1.5]
        assert len([e for e in server.events("started") if e["role"] == "worker"]) == 1


def gzip_bomb():
    packer = zlib.compressobj(wbits=31)
    part = packer.compress(bytes(32 * MEBIBYTE)) + packer.flush()
    return request(part * 64, "Content-Encoding: gzip")


@pytest.mark.parametrize(
    ("make", "status", "words"),
    [
        (lambda: request(b"", f"Content-Length: {10**12}"), 413, "--max-request-bytes"),
        (gzip_bomb, 413, "--max-request-bytes"),
        (
            lambda: request(b"fffffffff\r\n" + bytes(65 * MEBIBYTE), "Transfer-Encoding: chunked"),
            413,
            "--max-request-bytes",
        ),
        (lambda: request(b'{"inputs":[%b[]]}' % (b"[]," * 20_000_000)), 413, "--max-tensor-bytes"),
        (lambda: request(b'{"inputs":' + b"[" * 1_000_000), 400, "nested too deeply"),
        (lambda: request(b'{"inputs":%b1%b}' % (b"[" * 40, b"]" * 40)), 400, "nested too deeply"),
        (lambda: request(BODY, *["A: " + "b" * 1000] * 40), 431, "--max-header-bytes"),
    ],
)
def test_too_much_over_http_is_refused_by_name(capped, make, status, words):
    with Wire(capped) as wire:
        answer = wire.ask(make())
    assert answer.status == status and words in answer.json()["error"]


@pytest.mark.parametrize("sizes", [[2**40], [2**31, 2**31], [0, 2**62, 4]])
def test_a_tiny_message_cannot_declare_a_huge_tensor(capped, sizes):
    message = predict_request("echo", x=1.0)
    for size in sizes:
        message.inputs["x"].tensor_shape.dim.add(size=size)
    with Stubs(capped.grpc_address) as stubs, pytest.raises(grpc.RpcError) as failure:
        stubs.predict(message)
    assert failure.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "--max-tensor-bytes" in failure.value.details()


def test_ten_megabytes_go_both_ways_and_the_limit_is_stated(capped):
    values = np.arange(2_600_000, dtype=np.float32)
    with Stubs(capped.grpc_address) as stubs:
        assert (stubs.predict(predict_request("echo", x=values))[1]["y"] == values).all()
        with pytest.raises(grpc.RpcError, match=r"67,108,864\. See --max-request-bytes"):
            stubs.predict(predict_request("echo", x=np.zeros(17_000_000, np.float32)))
    body = gzip.compress(b'{"inputs": [%b0]}' % (b"1234.125, " * 1_000_000), 1)
    answer = capped.post("echo:predict", body, headers={"Content-Encoding": "gzip"})
    assert len(answer.json()["outputs"]) == 1_000_001


def test_slow_senders_and_surplus_connections_are_turned_away(zoo):
    flags = ("--max-connections=5", "--read-timeout=5")
    with Server(zoo / "echo", *flags) as server, contextlib.ExitStack() as stack:
        server.session.close()
        slow = stack.enter_context(Wire(server)).ask(request(BODY)[:-5])
        assert slow.status == 408 and b"--read-timeout" in slow.body

        busy = [stack.enter_context(Wire(server)) for _ in range(5)]
        for wire in busy:
            assert wire.ask(request(b"", "Expect: 100-continue", "Content-Length: 9")).status == 100
        surplus = stack.enter_context(Wire(server)).ask(request(BODY))
        assert surplus.status == 503 and b"--max-connections" in surplus.body
        assert server.get("/healthz").ok
        stack.close()
        eventually(lambda: server.get("/readyz").ok)


def test_overload_is_shed_spares_other_models_and_passes(zoo):
    with Server(zoo, "--max-queue=4") as server, Stubs(server.grpc_address) as stubs:
        stubs.predict(predict_request("logistic", x=[[0.0] * 4]))
        message = predict_request("slow", x=[5e5])
        calls = [stubs.prediction.Predict.future(message, 100) for _ in range(200)]
        eventually(lambda: any(call.done() for call in calls))
        assert server.predict("echo", [1.5]) == [1.5] and server.get("/healthz").ok
        assert not all(call.done() for call in calls)

        shed = [call for call in calls if call.code() != grpc.StatusCode.OK]
        assert {call.code() for call in shed} == {grpc.StatusCode.UNAVAILABLE}
        assert "--max-queue" in shed[0].details() and len(shed) < 200
        assert server.predict("slow", [1]) == [1]


def test_expired_requests_are_not_run(zoo):
    with (
        Server(zoo / "slow", "--rest_api_timeout_in_ms=100") as server,
        Stubs(server.grpc_address) as stubs,
    ):
        stubs.predict(predict_request("slow", x=[1.0]))
        message = predict_request("slow", x=[5e5])
        calls = [stubs.prediction.Predict.future(message, 0.1) for _ in range(900)]
        assert {call.code().name for call in calls} <= {"DEADLINE_EXCEEDED", "UNAVAILABLE"}
        assert server.post("slow:predict", {"instances": [5e5]}).status_code in (503, 504)

        # Running them all would take minutes.
        assert stubs.predict(predict_request("slow", x=[2.0]), timeout=30)[1]["y"] == [2]


def test_calls_whose_http_callers_have_gone_are_not_run(zoo):
    with Server(zoo / "slow") as server:
        for _ in range(300):
            with Wire(server) as impatient:
                impatient.send(request(b'{"instances": [500000]}', model="slow"))
        assert server.predict("slow", [2]) == [2]


def test_a_stalled_upload_is_dropped_however_much_it_sent(zoo):
    with Server(zoo / "echo", "--read-timeout=1") as server, Wire(server) as wire:
        answer = wire.ask(request(bytes(8 * MEBIBYTE), f"Content-Length: {9 * MEBIBYTE}"))
        assert answer.status == 408
        (logged,) = eventually(lambda: server.events("request_failed"))
        assert (logged["request_id"], logged["model"]) == (answer.headers["X-Request-Id"], "echo")


@on_linux
def test_the_queue_is_one_for_every_way_of_spelling_a_request(zoo):
    bodies = [b'{"instances": [%d]}', b'{"inputs": [%d]}', b'{"inputs": {"x": [%d]}}']
    with Server(zoo / "slow", "--max-queue=1", launcher=ONE_CPU) as server:
        for body in bodies:
            server.post("slow:predict", body % 50_000)
        with Wire(server) as running, Wire(server) as waiting, Wire(server) as surplus:
            for wire in (running, waiting, surplus):  # One not yet accepted could be overtaken.
                wire.ask(b"GET /healthz HTTP/1.1\r\n\r\n")
            for wire, body in zip((running, waiting, surplus), bodies, strict=True):
                wire.send(request(body % 2e9, model="slow"))
                server.get("/healthz")
            assert surplus.answer().status == 503
            os.killpg(server.process.pid, signal.SIGKILL)


@on_linux
def test_a_worker_stuck_on_abandoned_calls_is_replaced(zoo):
    flags = ("--drain-timeout=0.5", "--rest_api_timeout_in_ms=1000")
    with Server(zoo / "slow", *flags, launcher=ONE_CPU) as server:
        assert server.post("slow:predict", {"instances": [2e9]}).status_code == 504

        def ask():
            with Wire(server) as wire:
                answer = wire.ask(request(b'{"instances": [1]}', model="slow"))
            return answer and answer.status == 200

        eventually(ask, seconds=60, despite=ConnectionError)
        eventually(lambda: server.events("stuck"))


def test_a_large_request_is_decoded_while_others_are_answered(capped):
    body = gzip.compress(BODY) + bytes(4 * MEBIBYTE)  # Padding is slow to skip.

    def answered_meanwhile():
        with Wire(capped) as large:
            large.send(request(body, "Content-Encoding: gzip"))
            answered = 0
            while not select.select([large.socket], [], [], 0)[0]:
                answered += capped.get("/healthz").ok
            assert large.answer().status == 200
        return answered

    eventually(lambda: answered_meanwhile() > 3)  # This process may get no turn during one try.
