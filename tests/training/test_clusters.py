"""Healthy clusters agree with one worker, and every task exits 0."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.training.support import (
    customers,
    free_addresses,
    predict,
    record_of,
    saved,
    tf_config,
    train,
    versions,
)

FRESH = customers(2000, seed=9)


@pytest.fixture(scope="module")
def sorted_files(tmp_path_factory):
    """Fewer files than workers, of very different sizes, sorted by label."""
    folder, frame = tmp_path_factory.mktemp("sorted"), customers(10_010).sort("churned")
    parts = {"small.csv": frame[:10], "large.csv": frame[10:]}
    return [saved(part.drop("spend"), folder / name) for name, part in parts.items()]


@pytest.fixture(scope="module")
def alone(sorted_files):
    return predict(train(sorted_files, sorted_files[0].with_name("alone")), FRESH)


@pytest.mark.parametrize("flags", [("--workers", 3), ("--workers", 2, "--strategy", "ps")])
def test_a_local_cluster_agrees_with_one_worker(sorted_files, alone, base, flags):
    result = train(sorted_files, base, *flags)
    assert versions(base) == ["1"]
    assert record_of(result)["workers"] == flags[1]
    assert np.abs(predict(result, FRESH) - alone).mean() < 0.01
    assert b"/job:" not in (base / "1" / "saved_model.pb").read_bytes()


def test_flags_place_a_chief_a_worker_and_two_parameter_servers(start, base):
    chief, worker, *servers = free_addresses(4)
    hosts = ("--chief_host", chief, "--worker_hosts", worker, "--ps_hosts", ",".join(servers))
    places = [("ps", 0), ("ps", 1), ("worker", 0), ("chief", 0)]
    flags = (*hosts, "--optimizer", "ftrl", "--epochs", 30)
    jobs = [start(*flags, "--job_name", job, "--task_index", index) for job, index in places]
    results = [job.finish() for job in jobs]
    assert results[-1]["metrics"]["auc"] > 0.8
    assert versions(base) == ["1"]

    jobs = [start(*flags, "--job_name", job, "--task_index", index) for job, index in places]
    assert [job.finish().get("skipped") for job in jobs] == [None, None, None, True]


@pytest.fixture
def hosts():
    """Two network namespaces, as command prefixes. Neither can reach anything else."""
    names = [f"nightgate-{os.getpid()}-{index}" for index in range(2)]

    def ip(*words):
        subprocess.run(["ip", *words], check=True, capture_output=True)

    try:
        try:
            for name in names:
                ip("netns", "add", name)
                ip("-n", name, "link", "set", "lo", "up")
            ip(
                "-n",
                names[0],
                "link",
                "add",
                "net",
                "type",
                "veth",
                "peer",
                "net",
                "netns",
                names[1],
            )
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("making network namespaces needs Linux and the privilege")
        for index, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"192.0.2.{index}/24", "dev", "net")
            ip("-n", name, "link", "set", "net", "up")
        yield [("ip", "netns", "exec", name) for name in names]
    finally:
        for name in names if shutil.which("ip") else ():
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_tasks_on_separate_networks_need_no_shared_files(hosts, start, base, tmp_path):
    cluster = {"worker": ["192.0.2.1:2222", "192.0.2.2:2222"]}
    other = start(
        data=tmp_path / "absent.csv", env=tf_config(cluster, "worker", 1), prefix=hosts[1]
    )
    result = start(env=tf_config(cluster, "worker", 0), prefix=hosts[0]).finish()
    other.finish()
    assert result["metrics"]["auc"] > 0.8
    assert versions(base) == ["1"]


@pytest.mark.parametrize("strategy", ["allreduce", "ps"])
def test_a_local_cluster_cannot_be_reached_from_another_host(hosts, start, base, strategy):
    flags = ("--workers", 2, "--strategy", strategy, "--max-steps", 10**9)
    job = start(*flags, "--checkpoint-seconds", 0, prefix=hosts[0])
    job.until((base / ".nightgate/training/checkpoint.npz").exists)
    listing = subprocess.check_output([*hosts[0], "ss", "-Hltn"], text=True)
    ports = [line.split()[3].rpartition(":")[2] for line in listing.splitlines()]
    assert len(ports) >= 2

    def accepted(host, address):
        code = (
            "import socket, sys\n"
            "_, host, *ports = sys.argv\n"
            "print(sum(not socket.socket().connect_ex((host, int(p))) for p in ports))"
        )
        return int(subprocess.check_output([*host, sys.executable, "-c", code, address, *ports]))

    assert accepted(hosts[0], "127.0.0.1") == len(ports)
    assert accepted(hosts[1], "192.0.2.1") == 0
