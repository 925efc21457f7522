"""The promises that every version store keeps, tried on a directory and in each kind of bucket."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nightgate_core.errors import InputError, NightgateError
from nightgate_core.versions import controls
from nightgate_core.versions.answers import AnswerBlock
from nightgate_core.versions.completeness import Incomplete
from nightgate_core.versions.current import CurrentVersions
from nightgate_core.versions.deadlines import StorageTimeout
from nightgate_core.versions.history import read_history
from nightgate_core.versions.locations import bases_in, open_store
from nightgate_core.versions.manifest import content_digest
from nightgate_core.versions.records import LastRun, ServerRecord
from nightgate_core.versions.retention import remove_old_versions
from tests.buckets.exports import EXPORT, names_under, note_of, publish, write
from tests.core.test_stored_formats import STORED
from tests.support.buckets import put_folder
from tests.support.command import eventually

pytestmark = pytest.mark.parametrize("kind", ["directory", "s3", "gs", "az"])

# It stops for good at the call that would make the version whole.
STUCK_PUBLISHER = """
import pathlib, shutil, sys
from nightgate_core.buckets.paths import BucketPath
from nightgate_core.versions.locations import open_store
def stuck(*_):
    print("stuck", flush=True), input()
upload = BucketPath.upload
BucketPath.upload = lambda self, *a, **k: stuck() if self.suffix == ".pb" else upload(self, *a, **k)
store = open_store(sys.argv[1])
with store.lease(), store.reserve() as attempt:
    shutil.copytree(sys.argv[2], attempt.export)
    pathlib.Path.rename = stuck
    store.commit(attempt)
"""


def test_a_version_comes_back_as_it_was_published(base, tmp_path):
    store = open_store(base)
    assert store.scan().versions == () and store.last_run() is None
    assert publish(base, "first") == 1
    assert store.scan() is store.scan() and store.scan().versions == (1,)
    snapshot = store.fetch(1, tmp_path / "copy")
    described = store.describe(1, reads_weights=True)
    assert snapshot.stored.digest == described.digest == content_digest(EXPORT)
    assert snapshot.stored.stamp == store.stamp(1)
    assert note_of(base, 1) == "first" and store.place(1) == base / "1"
    assert bases_in(base.parent) == [base] and bases_in(base) == []


def test_what_the_last_release_stored_reads_the_same(base):
    put_folder(STORED / "model", base)
    found, stored = (
        read_history(CurrentVersions(open_store(each)), None) for each in (base, STORED / "model")
    )
    assert found == stored and len(found.versions) == 4


def test_racing_publishers_get_a_number_each(base):
    with ThreadPoolExecutor(5) as threads:
        numbers = list(threads.map(lambda n: publish(base, f"export {n}"), range(5)))
    assert open_store(base).scan().versions == tuple(sorted(set(numbers), reverse=True))
    assert [note_of(base, number) for number in numbers] == [f"export {n}" for n in range(5)]


def test_an_export_that_is_overtaken_gets_a_higher_number(base):
    store = open_store(base)
    with store.reserve() as slow:
        shutil.copytree(EXPORT, slow.export)
        assert publish(base) == 2
        store.commit(slow)
    assert (slow.number, store.scan().versions) == (3, (3, 2))


def test_a_killed_publisher_shows_nothing_and_the_next_clears_up(base):
    publish(base)
    command = [sys.executable, "-c", STUCK_PUBLISHER, str(base), EXPORT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"stuck\n"
        with open_store(base).reserve() as attempt:  # This spares a living publisher's files.
            assert attempt.number == 3
        assert sum(name.endswith("nightgate.json") for name in names_under(base)) == 2
        other.kill()
    assert open_store(base).scan().versions == (1,)
    with open_store(base).lease():
        assert sum(name.endswith("nightgate.json") for name in names_under(base)) == 1
    assert publish(base) == 4 and open_store(base).scan().versions == (4, 1)


def test_an_outage_is_an_error_and_never_an_empty_answer(base, request):
    publish(base)
    write(base / "gate.toml", b"min_rows = 7")
    store = open_store(base, deadline_seconds=0.3)
    with contextlib.ExitStack() as outage:
        if isinstance(base, Path):
            (base / "gate.toml").rename(base.parent / "kept")
            os.mkfifo(base / "gate.toml")  # Reading it never returns, as on a hard mount.
            outage.callback((base.parent / "kept").rename, base / "gate.toml")
            calls = [store.limits]
        else:
            (relay := request.getfixturevalue("relay")).before = lambda _: 503
            outage.callback(relay.reset)
            calls = [store.limits, store.scan, store.servers, store.last_run, store.refused_exports]
        for call in calls:
            with pytest.raises(NightgateError, match=r"not answered|answered 503"):
                call()
    assert eventually(store.limits, despite=StorageTimeout).min_rows == 7
    assert eventually(store.scan, despite=StorageTimeout).versions == (1,)


def test_only_one_trainer_has_the_lease_and_its_files_outlast_it(base):
    publish(base)
    with open_store(base).lease() as folder:
        for name in ("training/checkpoint.npz", "training/done", "logs/1/events", "logs/2/events"):
            write(folder / name, b"kept")
        with (
            pytest.raises(NightgateError, match=f"process {os.getpid()}"),
            open_store(base).lease(),
        ):
            pass
    with open_store(base).lease() as folder:
        assert (folder / "training/checkpoint.npz").read_bytes() == b"kept"
        (folder / "training/done").unlink()
        shutil.rmtree(folder / "logs/1")
    left = {name for name in names_under(base / ".nightgate") if name != "training/lock"}
    assert {name for name in left if name.startswith(("logs", "training"))} == {
        "training/checkpoint.npz",
        "logs/2/events",
    }
    assert (base / ".nightgate/logs/2/events").read_bytes() == b"kept"


def test_decisions_reach_another_reader_at_its_next_scan(base):
    for _ in range(2):
        publish(base)
    assert publish(base, "doubted", is_refused=True) == 3
    reader = open_store(base)
    assert (reader.scan().versions, reader.refused_exports()) == ((2, 1), (3,))
    assert controls.roll_back(open_store(base), None, "why") == 2
    assert CurrentVersions(reader).live_after() == 1
    assert controls.promote(open_store(base), 3, None) == 4
    assert CurrentVersions(reader).live_after() == 4 and note_of(base, 4) == "doubted"


def test_retention_removes_whole_versions_and_frees_no_number(base):
    publish(base, is_refused=True)
    publish(base, is_refused=True)
    for _ in range(5):
        publish(base)
    store = open_store(base)
    assert remove_old_versions(store, 1) == [3, 4]
    assert (store.scan().versions, store.refused_exports()) == ((7, 6, 5), (2,))
    assert sum(name.endswith("saved_model.pb") for name in names_under(base)) == 4
    store.remove([7])
    assert publish(base) == 8 and store.scan().versions == (8, 6, 5)


def test_retention_spares_a_version_that_has_the_number_of_an_old_refused_export(base):
    publish(base)
    for _ in range(2):
        publish(base, is_refused=True)
    put_folder(EXPORT, base / "2")  # Another trainer takes the number after the last that it sees.
    assert remove_old_versions(open_store(base), 1) == []
    assert open_store(base).scan().versions == (2, 1)


def test_a_version_that_is_half_copied_waits_and_a_damaged_one_fails(base, tmp_path):
    manifest = "assets.extra/nightgate.json"
    write(base / f"00001/{manifest}", (EXPORT / manifest).read_bytes())
    write(base / "notes/a", b"a")
    store = open_store(base)
    assert store.scan().skipped == {"notes"}
    assert isinstance(store.describe(1).fault, Incomplete)
    with pytest.raises(Incomplete):
        store.fetch(1, tmp_path / "early")
    put_folder(EXPORT, base / "00001")
    assert store.fetch(1, tmp_path / "whole").stored.fault is None
    write(base / "00001/saved_model.pb", (EXPORT / "saved_model.pb").read_bytes()[::-1])
    assert "checksum" in str(store.describe(1, reads_weights=True).fault)


def test_limits_and_records(base):
    store = open_store(base)
    store.record_run(LastRun(result="failed"))
    assert store.last_run() is None  # There is no model here yet.
    publish(base)
    store.record_run(run := LastRun(result="published"))
    store.record_server(ServerRecord(server="old", time=time.time() - 8 * 24 * 3600))
    store.record_server(ServerRecord(server="new", time=time.time()))
    assert open_store(base).last_run() == run
    assert [record.server for record in open_store(base).servers()] == ["new"]
    write(base / "gate.toml", b"min_rowz = 7")
    with pytest.raises(InputError, match=f"{base}/gate.toml: .*min_rowz"):
        store.limits()


def test_answers_of_several_writers_are_kept_until_they_are_old(base):
    publish(base)
    write(base / f".nightgate/answers/1000-{'0' * 32}.answers", b"old")
    blocks = [AnswerBlock(n, 1, ("y",), (), b"12345678" * 20_000, b"1234") for n in range(6)]
    writers = [open_store(base), open_store(base)]
    for n, block in enumerate(blocks):
        writers[n % 2].record_answers([block])
    reader = open_store(base)
    found = [block for name in reader.answer_files() for block in reader.answers(name)]
    assert sorted(found, key=lambda block: block.time) == blocks
    assert not any("/1000-" in name for name in names_under(base))
