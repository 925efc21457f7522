"""A dead, frozen, missing or mistaken task ends the job with its name, and the job resumes."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from nightgate_training.cluster.preflight import await_chief, meet_peers
from nightgate_training.planning.cluster_layout import ClusterLayout, Task
from tests.support.command import eventually
from tests.support.hook import Hook
from tests.training.support import (
    churn_file,
    free_addresses,
    is_running,
    record_of,
    tf_config,
    train,
    versions,
    weights_of,
)

CHECKPOINT = ".nightgate/training/checkpoint.npz"
WATCHFUL = ("--checkpoint-seconds", 0, "--heartbeat-timeout", 5)
ENDLESS = (*WATCHFUL, "--max-steps", 10**9)
PLACES = [("worker", 0), ("worker", 1), ("ps", 0)]


@pytest.fixture
def cluster():
    *workers, server = free_addresses(3)
    return {"worker": workers, "ps": [server]}


def test_a_local_cluster_restarts_and_ends_as_an_unbroken_run_does(start, data, base, tmp_path):
    flags = ("--workers", 2, "--max-steps", 1500, *WATCHFUL)
    job = start(*flags)
    job.until((base / CHECKPOINT).exists)
    os.kill(job.tasks()["worker:1"], signal.SIGSTOP)
    job.until(lambda: "Resuming" in job.log)
    os.kill(job.tasks()["worker:0"], signal.SIGKILL)
    result = job.finish()
    first, second = (line for line in job.log.splitlines() if "Restarting" in line)
    assert "worker 1" in first and "frozen" in first
    assert "worker 0" in second and "killed" in second
    assert weights_of(result) == weights_of(train(data, tmp_path / "unbroken", *flags))
    assert not (base / CHECKPOINT).exists()


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("raise AttributeError('NumPy is too new')", "AttributeError: NumPy is too new"),
        (
            "try:\n import absent_library\nexcept ImportError:\n raise ImportError('See\\nsite')",
            "No module named 'absent_library'",
        ),
        ("import os; os.kill(os.getpid(), 4)", "Illegal instruction"),
    ],
)
def test_a_task_that_cannot_import_tensorflow_says_why_and_is_not_restarted(
    start, tmp_path, fault, named
):
    # TensorFlow imports this package, and the parent process does not.
    (tmp_path / "absl.py").write_text(fault)
    job = start(env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert job.process.wait(60) == 1
    assert "could not import TensorFlow" in job.log and named in job.log
    assert "Restarting" not in job.log and "resumes" not in job.log


def test_a_killed_run_leaves_no_process_or_lock_and_the_same_command_resumes(start, data, base):
    flags = ("--max-steps", 10_000, *WATCHFUL)
    job = start(*flags)
    job.until((base / CHECKPOINT).exists)
    (task,) = job.tasks().values()
    os.kill(job.process.pid, signal.SIGSTOP)
    os.kill(task, signal.SIGSTOP)
    assert "Another run" in train(data, base, expect=1)["log"]
    job.process.kill()
    os.kill(task, signal.SIGCONT)
    eventually(lambda: not is_running(task))
    half_written = (base / CHECKPOINT).with_name(".half.tmp")
    half_written.write_bytes(b"PK")

    result = train(data, base, *flags)
    assert "Resuming from the checkpoint" in result["log"]
    assert (result["version"], record_of(result)["steps"]) == (1, 10_000)
    assert not half_written.exists()


@pytest.mark.parametrize(
    ("victim", "fate"),
    [
        pytest.param(PLACES[0], signal.SIGSTOP, id="frozen chief"),
        pytest.param(PLACES[1], signal.SIGKILL, id="killed worker"),
        pytest.param(PLACES[2], signal.SIGSTOP, id="frozen ps"),
        pytest.param(PLACES[2], signal.SIGKILL, id="killed ps"),
    ],
)
def test_losing_a_host_ends_every_other_task(start, base, cluster, victim, fate):
    """The test of restarts kills a chief and freezes a worker."""
    if victim[0] != "ps":
        del cluster["ps"]
    places = [place for place in PLACES if place[0] in cluster]
    jobs = {place: start(*ENDLESS, env=tf_config(cluster, *place)) for place in places}
    jobs[PLACES[0]].until((base / CHECKPOINT).exists)
    lost = jobs.pop(victim)
    for pid in (lost.process.pid, *lost.tasks().values())[: 1 if fate == signal.SIGKILL else 2]:
        os.kill(pid, fate)
    for job in jobs.values():
        last_line = job.finish(expect=1)["log"].splitlines()[-1]
        assert f"{victim[0]} {victim[1]} ({cluster[victim[0]][victim[1]]})" in last_line
    assert versions(base) == []


@pytest.mark.parametrize("absent", PLACES)
def test_a_task_that_never_comes_is_named(start, base, cluster, absent):
    def launch(place, seconds):
        return start("--startup-timeout", seconds, env=tf_config(cluster, *place))

    others = [launch(p, 2 if absent == PLACES[0] else 99) for p in PLACES[1:] if p != absent]
    if absent != PLACES[0]:
        others[0].until(lambda: "Waiting" in others[0].log)
        others.append(launch(PLACES[0], 6))  # Time enough for the other to find it.
    for job in others:
        last_line = job.finish(expect=1)["log"].splitlines()[-1]
        assert cluster[absent[0]][absent[1]] in last_line and "--startup-timeout" in last_line
    assert not base.exists()


def test_tasks_that_disagree_say_about_what(start, tmp_path):
    addresses = free_addresses(3)
    right, wrong = {"worker": addresses[:2]}, {"worker": [addresses[0], addresses[1], addresses[2]]}
    other = churn_file(tmp_path, seed=1, name="other.csv")
    jobs = [
        start(env=tf_config(right, "worker", 0)),
        start("--seed", 4, data=other, env=tf_config(wrong, "worker", 1)),
    ]
    for job in jobs:
        log = job.finish(expect=2)["log"]
        assert "--seed is 4 there and 0 on the chief" in log
        assert "the cluster is" in log and "checksum of data file 1" in log


def test_a_wrong_address_for_the_chief_is_named(start):
    chief, worker, nobody = free_addresses(3)
    jobs = [
        start("--startup-timeout", seconds, env=tf_config({"worker": [own, worker]}, "worker", n))
        for n, (own, seconds) in enumerate([(chief, 16), (nobody, 8)])  # The worker gives up first.
    ]
    for job in jobs:
        assert f"cannot reach worker 0 ({nobody})" in job.finish(expect=1)["log"]


def test_a_chief_whose_name_is_slow_to_resolve_is_waited_for(monkeypatch):
    tasks = tuple(Task("worker", n, address) for n, address in enumerate(free_addresses(2)))
    layout, connect, lookups = ClusterLayout(tasks, False), socket.create_connection, []

    def lagging(endpoint, *arguments):
        if endpoint == tasks[0].endpoint and len(lookups) < 3:
            lookups.append(endpoint)
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return connect(endpoint, *arguments)

    monkeypatch.setattr(socket, "create_connection", lagging)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(await_chief, layout, tasks[1], {}, 30)
        links = meet_peers(layout, {}, 30)
    assert list(links) == [tasks[1]] and len(lookups) == 3
    for link in (*links.values(), waiting.result()):
        link.close()


def test_a_job_that_is_told_to_stop_posts_that(start, base):
    with Hook() as hook:
        job = start(*ENDLESS, "--webhook", hook.url)
        eventually((base / CHECKPOINT).exists, 120)
        job.process.terminate()
        job.finish(expect=143)
    assert [post["event"] for post in hook.posts] == ["failed"]


def test_a_port_that_a_stale_process_holds_is_named(start):
    with socket.create_server(("127.0.0.1", 0)) as stale:
        port = stale.getsockname()[1]
        cluster = {"worker": [*free_addresses(1), f"127.0.0.1:{port}"]}
        log = start(env=tf_config(cluster, "worker", 1)).finish(expect=1)["log"]
    assert f"port {port}: it is in use" in log


def test_a_job_that_is_alive_but_stuck_is_ended(tmp_path, data, base):
    (tmp_path / "net.py").write_text("import time\ndef build(*_):\n    time.sleep(3600)\n")
    flags = ("--progress-timeout", 2, "--max-restarts", 0)
    result = train(data, base, *flags, model=f"{tmp_path}/net.py:build", expect=1)
    assert "no progress for 2 s" in result["log"]
