"""A log that nobody reads, a stop with streams open, and secrets that change under a server."""

import fcntl
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
import pytest
import requests
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from nightgate_proto import gate_pb2
from tests.support import models
from tests.support.command import NIGHTGATE, eventually
from tests.support.server import Server, free_ports
from tests.support.upstream import Stubs, predict_request

ROWS = models.rows(1)

_CHATTER = """
import sys
from nightgate_serving.telemetry import logs
logs.configure(as_json=True)
for number in range(50_000):
    logs.info("x" * 100)
print("done", flush=True)
sys.stdin.readline()
logs.flush(60)
logs.info("last")
"""


def test_lines_that_are_not_read_are_dropped_and_counted():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", _CHATTER], text=True, **pipes) as process:
        assert process.stdout.readline() == "done\n"
        *lines, last = map(json.loads, process.communicate("\n", 60)[1].splitlines())
    # The queue may fill before the pipe does, and each spell of losses has its own notice.
    dropped = [int(line["message"].split()[1]) for line in lines if "event" in line]
    assert dropped and sum(dropped) + len(lines) - len(dropped) == 50_000
    assert last["message"] == "last"


@pytest.mark.skipif(sys.platform != "linux", reason="sets the size of a pipe")
def test_a_server_whose_log_is_full_answers_and_stops(base):
    unread, log = os.pipe()
    os.write(log, bytes(fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, 4096)))
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/v1/models/m:predict"
    command = [NIGHTGATE, "serve", base, "--workers=1", "--port=0", f"--rest_api_port={port}"]

    def status(rows):
        try:
            return requests.post(url, json={"instances": rows}, timeout=30).status_code
        except requests.ConnectionError:
            return None

    with subprocess.Popen(command, stderr=log) as process:
        try:
            eventually(lambda: status(ROWS) == 200, 90)
            assert {status(1) for _ in range(50)} == {400} and status(ROWS) == 200
        finally:
            process.terminate()
        assert process.wait(60) == 0
    os.close(unread), os.close(log)


def test_a_stop_ends_watches_and_streams_without_waiting_for_their_callers(zoo):
    with Server(zoo / "slow", "--drain-timeout=300") as server, Stubs(server.grpc_address) as stubs:
        watch = health_pb2_grpc.HealthStub(stubs.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        stream = stubs.channel.stream_stream(
            "/nightgate.Gate/PredictStream", None, gate_pb2.PredictReply.FromString
        )
        sources = [queue.SimpleQueue(), queue.SimpleQueue()]
        for source, count in zip(sources, (1, 200), strict=True):
            for _ in range(count):
                source.put(predict_request("slow", x=[2e5]).SerializeToString())
        quiet, busy = (stream(iter(source.get, None)) for source in sources)
        replies = [next(quiet), next(busy)]
        eventually(sources[1].empty)
        replies.append(next(busy))  # A run takes far longer than reading the last message does.
        server.process.terminate()

        assert [change.status for change in watch] == [health_pb2.HealthCheckResponse.NOT_SERVING]
        for call in (quiet, busy):
            with pytest.raises(grpc.RpcError, match="The server is stopping"):
                for reply in call:
                    replies.append(reply)
        assert len(replies) == 201 and replies[-1].HasField("error")
        assert server.process.wait(30) == 0
        for source in sources:
            source.put(None)


def test_counts_outlive_a_tmp_cleaner_and_their_worker(base):
    counted = 'nightgate_rows_total{model="m"} %d\n'
    with tempfile.TemporaryDirectory() as short, Server(base, env={"TMPDIR": short}) as server:
        server.predict("m", ROWS)
        for folder in Path(short).iterdir():
            shutil.rmtree(folder, ignore_errors=True)
        server.predict("m", ROWS)
        assert counted % 2 in server.get("/metrics").text
        os.kill(old := server.pids("worker")[0], signal.SIGKILL)
        eventually(lambda: old not in server.pids("worker"))
        server.session.close()
        server.predict("m", ROWS)
        assert counted % 3 in server.get("/metrics").text


def test_tokens_overlap_and_are_replaced_without_a_restart(base, tmp_path):
    (file := tmp_path / "token").write_text("old")
    with Server(base, "--token-file", file, "--public-metrics") as server:

        def admitted():
            found = set()
            for token in ("old", "new"):
                header = {"authorization": f"Bearer {token}"}
                is_ok = server.post("m:predict", {"instances": ROWS}, headers=header).ok
                with Stubs(server.grpc_address) as stubs:
                    message, metadata = predict_request("m", x=ROWS), list(header.items())
                    code = stubs.prediction.Predict.future(message, 30, metadata).code()
                found.add((token, is_ok, code == grpc.StatusCode.OK))
            return found

        assert admitted() == {("old", True, True), ("new", False, False)}
        assert server.get("/metrics").ok and not server.get("/").ok
        file.write_text("old\nnew\n")
        eventually(lambda: admitted() == {("old", True, True), ("new", True, True)})
        file.write_text("new")
        eventually(lambda: admitted() == {("old", False, False), ("new", True, True)})
        file.write_text("")
        eventually(lambda: server.events("rotation_failed"))
        assert admitted() == {("old", False, False), ("new", True, True)}


def test_a_certificate_is_replaced_on_both_ports_without_a_restart(base, tmp_path):
    def issue(name):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(tmp_path / name)
        return authority.issue_cert("127.0.0.1")

    def grpc_code(name):
        credentials = grpc.ssl_channel_credentials((tmp_path / name).read_bytes())
        with Stubs(server.grpc_address, credentials) as stubs:
            return stubs.prediction.Predict.future(predict_request("m", x=ROWS), 30).code().name

    old, new, certificate, key = issue("old"), issue("new"), tmp_path / "cert", tmp_path / "key"
    old.cert_chain_pems[0].write_to_path(certificate)
    old.private_key_pem.write_to_path(key)
    server = Server(base, "--tls-cert", certificate, "--tls-key", key, scheme="https")
    server.session.verify = str(tmp_path / "old")
    with server:
        new.cert_chain_pems[0].write_to_path(certificate)  # Its key is yet to come.
        eventually(lambda: server.events("rotation_failed"))
        assert grpc_code("old") == "OK"
        new.private_key_pem.write_to_path(key)
        eventually(lambda: server.events("rotated"))
        assert (grpc_code("old"), grpc_code("new")) == ("UNAVAILABLE", "OK")
        assert requests.get(f"{server.url}/healthz", verify=tmp_path / "new").ok
        assert len(server.predict("m", models.rows(50_000))) == 50_000  # On the open connection.


def test_servers_that_share_a_prediction_log_keep_to_their_own_files(base, tmp_path):
    flags = ("--prediction-log", folder := tmp_path / "log")
    with Server(base, *flags) as first, Server(base, *flags) as second:
        trace = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
        for server in (first, second):
            server.post("m:predict", {"instances": ROWS}, headers=trace)
    texts = [file.read_text() for file in folder.glob("*.jsonl")]
    assert [text.count(f'"trace_id":"{"ab" * 16}"') for text in texts] == [1, 1]
