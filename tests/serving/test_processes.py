import os
import signal
import tempfile
from pathlib import Path

import pytest
import requests
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from nightgate_core.cpus import usable_cpus
from tests.support import models
from tests.support.command import eventually, nightgate
from tests.support.load import Load
from tests.support.server import Server, free_ports
from tests.support.upstream import Stubs, predict_request
from tests.support.wire import Wire, request

ROWS = models.rows(2)


def successes(server):
    families = text_string_to_metric_families(server.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if family.name == ":tensorflow:serving:request_count" and sample.labels["status"] == "OK"
    )


def replace(server, role):
    victim = server.pids(role)[0]
    os.kill(victim, signal.SIGKILL)
    eventually(lambda: victim not in server.pids(role))
    server.session.close()


def test_every_scrape_has_every_request_even_after_a_worker_is_killed(base):
    with Server(base, "--workers=3") as server:
        for _ in range(10):
            with Stubs(server.grpc_address) as stubs:
                for _ in range(10):
                    stubs.predict(predict_request("m", x=ROWS))
                    server.predict("m", ROWS)
            server.session.close()
        eventually(lambda: server.sanity("m")["outputs"]["y"]["live"]["count"] == 400)
        live = server.sanity("m")["outputs"]["y"]["live"]
        assert live["mean"] == pytest.approx(models.expected(ROWS).mean(), 1e-4)
        assert live["variance"] == pytest.approx(models.expected(ROWS).var(), 1e-3)

        replace(server, "worker")
        for _ in range(10):
            server.session.close()
            assert successes(server) == 200


def test_a_killed_manager_or_checker_is_replaced_and_callers_notice_nothing(base):
    with Server(base) as server, Load(server, "m") as load:
        eventually(lambda: len(load.answers) > 50)
        models.place(models.collapsed(), base, 2)
        server.wait_for_verdict("m", 2, "refused")

        replace(server, "manager")
        replace(server, "checker")
        server.wait_for_verdict("m", 2, "refused")
        models.place(models.logistic(bias=0.25), base, 3)
        eventually(lambda: 3 in load.versions)
    assert (load.versions, load.failures) == ({1, 3}, [])


def test_a_replacement_worker_serves_the_live_version_on_both_protocols(base):
    with Server(base) as server:
        models.place(models.logistic(bias=0.25), base, 2)
        server.wait_until_live("m", 2)
        replace(server, "worker")

        assert server.post("m:predict", {"instances": ROWS}).headers["X-Model-Version"] == "2"
        with Stubs(server.grpc_address) as stubs:
            assert stubs.predict(predict_request("m", x=ROWS), wait_for_ready=True)[0] == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_finishes_accepted_requests_and_leaves_nothing_behind(tmp_path, number):
    models.place(models.slow(), tmp_path / "slow", 1)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(tmp_path / "slow", env={"TMPDIR": scratch}) as server,
        Stubs(server.grpc_address) as stubs,
        Wire(server, 60) as wire,
    ):
        stubs.predict(predict_request("slow", x=[5e4]))
        assert wire.ask(b"GET /healthz HTTP/1.1\r\n\r\n").status == 200
        over_grpc = stubs.prediction.Predict.future(predict_request("slow", x=[1e6] * 9), 60)
        wire.send(request(b'{"instances": [1000000]}', model="slow"))
        # Answers to later calls show that the server has read those two.
        health_pb2_grpc.HealthStub(stubs.channel).Check(health_pb2.HealthCheckRequest(), 30)
        assert server.get("/healthz").ok
        os.killpg(server.process.pid, number)

        answer = wire.answer()
        assert (answer.status, answer.headers["Connection"], wire.answer()) == (200, "close", None)
        assert over_grpc.result().outputs["y"].float_val[0] == 1e6
        assert server.process.wait(30) == 0
        assert list(Path(scratch).iterdir()) == []


def test_the_workers_do_not_outlive_a_killed_master(base):
    with tempfile.TemporaryDirectory() as scratch, Server(base, env={"TMPDIR": scratch}) as server:
        server.process.kill()

        def is_gone():
            try:
                return not server.get("/healthz").ok
            except requests.ConnectionError:
                return True

        eventually(is_gone)


def test_a_second_server_on_either_port_refuses_to_start(base):
    with Server(base) as server:
        (spare,) = free_ports(1)
        for grpc_port, http_port, flag in (
            (server.grpc_port, spare, "--port"),
            (spare, server.http_port, "--rest_api_port"),
        ):
            done = nightgate(
                "serve", base, "--port", grpc_port, "--rest_api_port", http_port, expect=2
            )
            assert "is in use" in done.stderr and f"with {flag}." in done.stderr


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_the_master_and_the_manager_load_neither_tensorflow_nor_grpc(base):
    with Server(base) as server:
        maps = [
            Path(f"/proc/{pid}/maps").read_text()
            for pid in (server.process.pid, *server.pids("manager"))
        ]
        worker = Path(f"/proc/{server.pids('worker')[0]}/maps").read_text()
    assert "libtensorflow_cc" in worker and "cygrpc" in worker and "_pywrap" not in worker
    assert not any("libtensorflow" in text or "cygrpc" in text for text in maps)


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, None),
        ({"proc/self/cgroup": "0::/pod/app\n", "sys/fs/cgroup/pod/cpu.max": "100000 100000"}, 1),
        (
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            1,
        ),
        (
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            None,
        ),
    ],
)
def test_the_default_worker_count_follows_a_containers_limit(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert usable_cpus(tmp_path) == (limit or 64)
