"""What many callers can make one worker hold, each tried under a cap on its memory."""

import contextlib
import queue
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

import grpc
import pytest

from nightgate_serving.config.workers import usable_memory, workers_that_fit
from tests.support import models
from tests.support.command import eventually
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request
from tests.support.wire import Wire, request

MEBIBYTE = 1 << 20
BODY = b'{"instances": [1.5]}'
_FREEZES = """
import grpc, os, signal, sys, time
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
grpc.channel_ready_future(channel).result()
predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
calls = [predict.future(bytes.fromhex(sys.argv[2])) for _ in range(100)]
time.sleep(0.05)
os.kill(os.getpid(), signal.SIGSTOP)
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("wide", "echo", "slow"):
        models.place(getattr(models, name)(), folder / name, 1)
    return folder


@contextlib.contextmanager
def capped(folder, *flags):
    """A server whose worker may grow by no more than 400 MiB, and must never be replaced."""
    with Server(folder, *flags) as server, contextlib.ExitStack() as stack:
        server.predict("echo", [1.5])
        (pid,) = server.pids("worker")
        used = int(Path(f"/proc/{pid}/statm").read_text().split()[5]) * resource.getpagesize()
        resource.prlimit(pid, resource.RLIMIT_DATA, (used + 400 * MEBIBYTE,) * 2)
        yield server, stack
        stack.close()
        server.session.close()
        eventually(lambda: server.post("echo:predict", BODY).ok)
        assert server.pids("worker") == [pid]
        assert "RESOURCE_EXHAUSTED" not in server.get("/metrics").text


def test_http_answers_that_nobody_reads_are_dropped(folder):
    with capped(folder, f"--max-unsent-bytes={32 * MEBIBYTE}") as (server, stack):
        wires, body = (
            [],
            request(b'{"instances": [%b]}' % b",".join([b"0.1234567"] * 4), model="wide"),
        )
        for _ in range(70):  # Ten megabytes each.
            wires.append(wire := stack.enter_context(Wire(server)))
            wire.send(body)
            assert server.predict("echo", [1.5]) == [1.5]
        answer = eventually(lambda: server.post("wide:predict", {"instances": [0.5] * 4}))
        assert answer.json() == {"predictions": [[0.5] * 2**18] * 4}
        with contextlib.suppress(ConnectionResetError):
            first = wires[0].answer()
            assert len(first.body) < int(first.headers["Content-Length"])


def test_replies_on_a_stream_that_nobody_reads_are_dropped(folder):
    with capped(folder, f"--max-unsent-bytes={32 * MEBIBYTE}") as (server, stack):
        stubs, messages = stack.enter_context(Stubs(server.grpc_address)), queue.SimpleQueue()
        stack.callback(messages.put, None)
        for _ in range(200):  # Four megabytes each.
            messages.put(predict_request("wide", x=[0.5] * 4).SerializeToString())
        replies = stubs.channel.stream_stream("/nightgate.Gate/PredictStream")(
            iter(messages.get, None)
        )
        eventually(lambda: 'status="UNAVAILABLE"' in server.get("/metrics").text)
        eventually(lambda: server.post("wide:predict", {"instances": [0.5]}).ok)
        with pytest.raises(grpc.RpcError):
            list(replies)


def test_grpc_answers_to_a_caller_that_has_frozen_are_dropped(folder):
    message = predict_request("wide", x=[0.5] * 8).SerializeToString()  # Eight megabytes back.
    with capped(folder, f"--max-unsent-bytes={32 * MEBIBYTE}") as (server, stack):
        command = [sys.executable, "-c", _FREEZES, server.grpc_address, message.hex()]
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        eventually(lambda: 'status="UNAVAILABLE"' in server.get("/metrics").text)
        eventually(lambda: server.post("wide:predict", {"instances": [0.5]}).ok)


def test_bodies_that_are_still_arriving_are_bounded(folder):
    with capped(folder, f"--max-request-bytes={8 * MEBIBYTE}") as (server, stack):
        most = request(bytes(7 * MEBIBYTE), f"Content-Length: {8 * MEBIBYTE}")
        for _ in range(80):
            (wire := stack.enter_context(Wire(server))).send(most)
        assert b"--max-request-bytes" in wire.answer().body
        assert server.predict("echo", [1.5]) == [1.5]


def test_queued_requests_are_bounded(folder):
    with capped(folder, f"--max-request-bytes={4 * MEBIBYTE}") as (server, stack):
        stubs = stack.enter_context(Stubs(server.grpc_address))
        message, calls = predict_request("slow", x=[3e5] * (MEBIBYTE // 2)), []
        for _ in range(250):
            calls.append(stubs.prediction.Predict.future(message))
            time.sleep(0.004)
        eventually(calls[-1].done)
        details = [call.details() for call in calls if call.done() and call.exception()]
        assert details and all("--max-request-bytes" in text for text in details)
        for call in calls:
            call.cancel()


def test_idle_connections_make_way_for_callers_and_health_checks(folder):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 <= hard < 6000:
        pytest.skip("cannot open enough sockets")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(hard, 6000), hard))
    with capped(folder) as (server, stack):
        address = ("127.0.0.1", server.http_port)
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(4400)]
        with Wire(server) as probe, Wire(server) as caller:
            assert probe.ask(b"GET /healthz HTTP/1.1\r\n\r\n").status == 200
            assert caller.ask(request(BODY)).status == 200
        with contextlib.suppress(ConnectionResetError):
            assert idle[0].recv(1) == b""
        idle[-1].sendall(request(BODY))
        assert idle[-1].recv(12) == b"HTTP/1.1 200"


def test_grpc_connections_and_headers_are_bounded(folder):
    with capped(folder, "--max-connections=8", "--read-timeout=1") as (server, stack):
        message, address = predict_request("echo", x=[1.5]), ("127.0.0.1", server.grpc_port)
        silent = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(40)]
        for connection in silent:  # Each is closed: at once, or when it has said nothing for long.
            with contextlib.suppress(ConnectionResetError):
                while connection.recv(4096):
                    pass
        stubs = stack.enter_context(Stubs(server.grpc_address))
        assert stubs.predict(message, wait_for_ready=True)[1]["y"] == [1.5]
        large = stubs.prediction.Predict.future(message, 30, [("a", "b" * 100_000)])
        assert large.code() != grpc.StatusCode.OK


@pytest.mark.parametrize(
    ("gibibytes", "model_mebibytes", "workers"),
    [
        (64, [[1]], 16),
        (2, [[1]], 8),
        (8, [[586]], 3),
        (4, [[586]], 1),
        (1, [[586]], 1),
        (8, [], 16),
    ],
)
def test_the_default_workers_fit_the_memory(gibibytes, model_mebibytes, workers):
    sizes = [[size * MEBIBYTE for size in versions] for versions in model_mebibytes]
    assert workers_that_fit(16, gibibytes << 30, sizes) == workers


def test_a_containers_memory_limit_counts(tmp_path):
    (group := tmp_path / "sys/fs/cgroup/pod/server").mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/pod/server\n")
    (group / "memory.max").write_text("max\n")
    (group.parent / "memory.max").write_text("500000000\n")
    assert usable_memory(tmp_path) == 500_000_000
