"""The directory store: its deadlines, its staging, and file systems that can do less."""

import errno
import os
import stat
import subprocess
import sys
import threading
import time

import pytest

from nightgate_core import files
from nightgate_core.errors import InputError, NightgateError
from nightgate_core.versions import controls
from nightgate_core.versions.deadlines import Deadline, StorageTimeout, note_progress
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.records import ServerRecord
from tests.core.test_stored_formats import base  # noqa: F401
from tests.support.command import eventually


@pytest.fixture
def store(base, tmp_path):  # noqa: F811
    return open_store(base, tmp_path / "state")


def test_a_read_that_hangs_ends_in_an_error_and_holds_up_no_other_call(base, tmp_path):  # noqa: F811
    store = open_store(base, tmp_path / "state", deadline_seconds=0.5)
    os.mkfifo(fifo := tmp_path / "m/gate.toml")  # Reading it never returns, as on a hard mount.
    with pytest.raises(StorageTimeout, match="has not answered"):
        store.limits()
    assert eventually(store.scan, despite=StorageTimeout).versions == (4, 3, 1)

    fifo.write_text("min_rows = 5")
    fifo.unlink()
    fifo.write_text("min_rows = 7")
    eventually(lambda: store.limits().min_rows == 7, despite=StorageTimeout)


def test_a_long_outage_leaves_few_threads_behind():
    deadline, release, started = Deadline("the mount", 0.01), threading.Event(), []
    for _ in range(200):
        with pytest.raises(StorageTimeout):
            deadline.run("read", lambda: started.append(1) or release.wait())
        time.sleep(0.002)
    release.set()
    assert 2 <= len(started) <= 12


def test_the_deadline_counts_only_time_without_progress():
    def copy():
        for _ in range(25):
            time.sleep(0.1)
            note_progress()
        return "done"

    assert Deadline("the mount", 2).run("copy", copy) == "done"


def test_a_scan_is_the_same_object_until_something_changes(store, tmp_path):
    first = store.scan()
    assert store.scan() is first
    (tmp_path / "m/9").symlink_to(tmp_path / "later")
    assert store.scan().versions == (4, 3, 1)
    (tmp_path / "later").mkdir()
    assert store.scan().versions == (9, 4, 3, 1)


def test_the_next_run_removes_what_a_killed_one_staged_and_spares_a_living_one(store, tmp_path):
    script = (
        "import sys\nfrom nightgate_core.versions.locations import open_store\n"
        "with open_store(sys.argv[1]).reserve() as attempt:\n"
        "    attempt.export.mkdir(); print(attempt.export, flush=True); input()"
    )
    command = [sys.executable, "-c", script, tmp_path / "m"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        staged = other.stdout.readline().strip()
        with store.reserve() as attempt:
            assert attempt.number == 6 and os.path.isdir(staged)  # noqa: PTH112
        other.kill()
    with store.lease():
        assert not os.path.exists(staged)  # noqa: PTH110


def test_an_export_that_is_overtaken_gets_a_higher_number(store):
    with store.reserve() as slow, store.reserve() as quick:
        for attempt in (quick, slow):
            store.fetch(1, attempt.export)
            store.commit(attempt)
    assert (quick.number, slow.number, store.scan().versions[:2]) == (6, 7, (7, 6))


def test_only_one_trainer_has_the_lease(store):
    with (
        store.lease(),
        pytest.raises(NightgateError, match=f"process {os.getpid()}"),
        store.lease(),
    ):
        pass


def unsupported(*_):
    raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))


@pytest.mark.parametrize(
    ("call", "step"),
    [
        ("os.rename", "rename a folder"),
        ("os.fsync", "flush a file"),
        ("fcntl.flock", "lock a file"),
    ],
)
def test_a_mount_that_cannot_publish_is_named_before_any_training(store, monkeypatch, call, step):
    monkeypatch.setattr(call, unsupported)
    with pytest.raises(InputError, match=f"Cannot {step} in"), store.lease():
        pass


def test_a_mount_that_cannot_flush_a_directory_still_takes_a_pin(store, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            unsupported()

    monkeypatch.setattr(files.os, "fsync", fsync)
    controls.pin(store, 1, None)
    assert store.scan().decisions.pin.version == 1


def test_a_servers_record_expires_and_is_never_written_to_a_lost_mount(store, tmp_path):
    store.record_server(ServerRecord(server="old", time=time.time() - 8 * 24 * 3600))
    store.record_server(ServerRecord(server="new", time=time.time()))
    assert [record.server for record in store.servers()] == ["new"]

    (tmp_path / "m").rename(tmp_path / "away")
    store.record_server(ServerRecord(server="other", time=time.time()))
    assert not (tmp_path / "m").exists()
