"""What only a bucket can do wrong: lose answers, ignore conditions, and list odd objects."""

import os
import shutil
import time
from urllib.parse import unquote

import pytest

from nightgate_core.buckets import connections, mirror
from nightgate_core.errors import InputError, NightgateError
from nightgate_core.versions import bucket, bucket_uploads, controls, leases
from nightgate_core.versions.completeness import Incomplete
from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import content_digest
from nightgate_core.versions.retention import remove_old_versions
from tests.buckets.exports import EXPORT, names_under, note_of, publish
from tests.support.buckets import BUCKETS, put_folder
from tests.support.command import eventually


def is_put(request, name):
    return request.command == "PUT" and name in unquote(request.path)


def downloads(relay, name):
    return sum(line.startswith("GET") and line.endswith(name) for line in relay.requests)


@pytest.fixture
def foreign(tmp_path):
    """The files of another trainer's version, which has weights and no manifest."""
    folder = shutil.copytree(EXPORT, tmp_path / "foreign", ignore=lambda *_: ["assets.extra"])
    (folder / "variables").mkdir(exist_ok=True)
    for name in ("index", "data-00000-of-00002", "data-00001-of-00002"):
        (folder / f"variables/variables.{name}").write_text(name)
    return folder


@pytest.mark.parametrize("kind", ["gs"])  # The signature of a request to S3 covers its condition.
@pytest.mark.parametrize("header", ["If-None-Match", "If-Match", "x-amz-meta-nightgate"])
def test_a_store_that_ignores_a_condition_or_a_tag_is_refused_for_publishing(base, relay, header):
    relay.before = lambda request: request.headers.__delitem__(header)
    fault = "metadata" if "meta" in header else "ignores conditional writes"
    with pytest.raises(InputError, match=fault), open_store(base).lease():
        pass
    assert names_under(base) == []


@pytest.mark.parametrize("name", ["claim", "incomplete", "lease", "saved_model.pb"])
def test_a_write_that_lands_though_its_answer_is_lost_does_no_harm(s3, relay, name, monkeypatch):
    for setting in ("RETRY_SECONDS", "PATIENT_RETRY_SECONDS"):  # Or a slow try would be the last.
        monkeypatch.setattr(connections, setting, 8)
    lost = []

    def after(request):
        if is_put(request, name) and request.body not in lost and len(lost) < 6:
            lost.append(request.body)
            return 500
        return None

    relay.after = after
    with open_store(s3).lease():
        number = publish(s3, "whole")
    assert lost and open_store(s3).scan().versions == (number,) and note_of(s3, number) == "whole"


def test_an_upload_rides_out_a_short_outage_and_a_long_one_publishes_nothing(
    s3, relay, monkeypatch
):
    def outage(seconds):
        begun = []

        def before(request):
            begun.extend([time.monotonic()] if is_put(request, "saved_model.pb") else [])
            return 503 if begun and time.monotonic() < begun[0] + seconds else None

        relay.before = before

    outage(0.7)
    with monkeypatch.context() as patch:
        patch.setattr(connections, "PATIENT_RETRY_SECONDS", 8)
        assert publish(s3) == 1
    outage(1000)
    with pytest.raises(NightgateError, match="answered 503"):
        publish(s3)
    relay.reset()
    assert open_store(s3).scan().versions == (1,)


def test_a_replica_of_the_bucket_that_gets_no_deletions_still_shows_each_version(s3, relay):
    relay.before = lambda r: 403 if b"<Key>" in r.body and b"incomplete" in r.body else None
    assert [publish(s3), publish(s3)] == [1, 2] and ".nightgate-incomplete-1" in names_under(s3)
    store = open_store(s3)
    assert store.scan().versions == (2, 1)
    relay.reset()
    store.remove([1])
    assert store.scan().versions == (2,) and names_under(s3 / "1") == []


def test_a_version_that_is_overtaken_during_its_upload_moves_up(s3, relay):
    def before(request):
        if is_put(request, "/1/saved_model.pb"):
            publish(s3, "quick")

    relay.before = before
    assert publish(s3, "slow") == 3
    assert open_store(s3).scan().versions == (3, 2) and names_under(s3 / "1") == []


@pytest.mark.parametrize("skew", [-86_400, 86_400])
def test_a_lease_goes_by_the_stores_clock(s3, monkeypatch, tmp_path, skew):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + skew)
    first, elsewhere = open_store(s3), open_store(s3, tmp_path / "another machine")
    with first.lease(), pytest.raises(NightgateError, match="Another run"), elsewhere.lease():
        pass
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 2)
    (s3 / ".nightgate/training/lease").write_bytes(b'{"holder": "a machine that has died"}')
    with elsewhere.lease():
        assert b"died" not in (s3 / ".nightgate/training/lease").read_bytes()


def test_a_trainer_that_has_lost_its_lease_changes_nothing(s3):
    store, lease = open_store(s3), s3 / ".nightgate/training/lease"
    with store.lease() as folder, store.reserve() as attempt:
        lease.write_bytes(theirs := b'{"holder": "its successor"}')
        (folder / "training/checkpoint.npz").write_text("stale")
        shutil.copytree(EXPORT, attempt.export)
        with pytest.raises(leases.LeaseLost):
            store.commit(attempt)
    assert store.scan().versions == () and lease.read_bytes() == theirs
    assert names_under(lease.parent) == ["lease"]


def contents(folder):
    return {name: (folder / name).read_bytes() for name in names_under(folder)}


@pytest.mark.parametrize("kind", list(BUCKETS))
@pytest.mark.parametrize("moment", ["incomplete-1", "/1/saved_model.pb", "/verified/1.json"])
def test_what_another_tool_uploads_under_the_same_number_stays(base, relay, foreign, moment):
    """It comes before the first of our files, before the last, or as `001` after them all."""
    theirs = base / ("001" if "verified" in moment else "1")
    (foreign / "saved_model.pb").write_bytes(b"theirs")

    def before(request):
        if is_put(request, moment):
            relay.reset()
            put_folder(foreign, theirs)

    relay.before = before
    assert publish(base, "ours") == 2 and note_of(base, 2) == "ours"
    assert open_store(base).scan().versions == (2, 1) and open_store(base).place(1) == theirs
    assert contents(theirs) == contents(foreign)


def test_a_store_that_renames_a_file_is_not_tried_for_ever(s3, relay):
    relay.rewrite = lambda content: content.replace(b"/a note", b"/A note")
    with pytest.raises(NightgateError, match=r"/3/A note.* is not as it was uploaded"):
        publish(s3)


@pytest.mark.parametrize("kind", list(BUCKETS))
def test_a_large_file_is_tagged_and_replaces_none(base, tmp_path):
    (source := tmp_path / "large").write_bytes(bytes(6 << 20))
    (base / "ours").upload(source, tag="tag")
    (base / "theirs").write_bytes(b"theirs")
    with pytest.raises(FileExistsError):
        (base / "theirs").upload(source, tag="tag")
    assert [(base / name).tag() for name in ("ours", "theirs", "absent")] == ["tag", None, None]
    assert (base / "theirs").read_bytes() == b"theirs"


def test_clearing_up_after_an_upload_deletes_only_its_own_files(s3, relay, foreign, monkeypatch):
    def before(request):
        if is_put(request, "/1/saved_model.pb"):
            relay.before = lambda _: 403

    relay.before = before
    with pytest.raises(NightgateError, match="denied"):
        publish(s3)
    relay.reset()
    assert "assets.extra/nightgate.json" in names_under(s3 / "1")
    put_folder(foreign, s3 / "1")
    assert open_store(s3).scan().versions == ()
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", -60)
    assert publish(s3) == 2 and open_store(s3).scan().versions == (2, 1)
    assert contents(s3 / "1") == contents(foreign)


def test_a_deletion_that_was_cut_short_is_finished_but_for_later_files(s3, monkeypatch):
    put_folder(EXPORT, s3 / "1")
    (marker := s3 / ".nightgate-deleting-1").write_bytes(b"{}")

    def is_later():
        (s3 / "1/later").write_bytes(b"later")
        return (s3 / "1/later").entry().modified > marker.entry().modified + 1

    eventually(is_later)  # A store may give times in whole seconds.
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", -60)
    assert open_store(s3).scan().versions == ()
    assert publish(s3) == 2 and names_under(s3 / "1") == ["later"]


def test_clearing_up_spares_a_version_that_was_finished_after_the_listing(s3):
    publish(s3)
    (s3 / ".nightgate-incomplete-1").write_bytes(b"")  # It is released, and its deletion failed.
    uploads, marker = bucket_uploads.Uploads(s3, None), bucket_uploads.Marker(1)
    uploads.remove_abandoned(marker, [s3 / "1"], lambda: time.time() + 60)
    assert open_store(s3).scan().versions == (1,)


def test_a_decision_is_seen_though_its_writer_could_not_announce_it_afterwards(s3, relay):
    publish(s3)
    reader = open_store(s3)

    def before(request):
        if is_put(request, "/decisions/"):
            reader.scan()
            relay.before = lambda later: 503 if is_put(later, "changed") else None

    relay.before = before
    controls.pin(open_store(s3), 1, None)
    assert reader.scan().decisions.pin.version == 1


def test_a_missing_object_that_is_denied_counts_as_missing_and_a_present_one_does_not(s3, relay):
    relay.before = lambda r: 403 if r.command == "GET" and "gate.toml" in r.path else None
    assert open_store(s3).limits() == Limits()
    (s3 / "gate.toml").write_bytes(b"min_rows = 7")
    with pytest.raises(NightgateError, match="access is denied"):
        open_store(s3).limits()


def test_an_idle_scan_is_one_request(s3, relay, monkeypatch):
    monkeypatch.setattr(bucket, "_WRITE_SECONDS", 0)
    controls.pin(store := open_store(s3), publish(s3), None)
    store.scan()
    relay.reset()
    assert store.scan().decisions.pin and len(relay.requests) == 1


def test_a_sync_by_another_trainer_waits_for_each_file_and_downloads_it_once(
    s3, relay, foreign, tmp_path
):
    store = open_store(s3)
    names = ["saved_model.pb", *sorted(f"variables/{p.name}" for p in foreign.glob("variables/*"))]
    for name in (names[-1], *names[:-2]):
        (s3 / f"1/{name}").upload(foreign / name)
        assert isinstance(store.describe(1).fault, Incomplete)
        relay.reset()
        assert store.describe(1).fault and len(relay.requests) == 1
    put_folder(foreign, s3 / "1")
    relay.reset()
    snapshots = [store.fetch(1, tmp_path / name) for name in ("first", "again")]
    (s3 / "1/assets/late").write_bytes(b"late")
    assert (store.fetch(1, tmp_path / "grown").path / "assets/late").exists()
    assert snapshots[1].stored.digest == content_digest(foreign)
    assert downloads(relay, "00000-of-00002") == 1


def test_weights_that_have_been_read_once_are_not_downloaded_to_check_them(s3, relay, foreign):
    put_folder(foreign, s3 / "1")
    digest = (server := open_store(s3)).describe(1, reads_weights=True).digest
    server.record(Decision(action="accepted", version=1, digest=digest, reason=""))
    for _ in range(4):
        publish(s3)
    mirror.remove_folder(s3)
    relay.reset()
    (store := open_store(s3)).scan()
    assert store.describe(1).digest == digest
    store.remove([1])
    assert remove_old_versions(store, 3) == [2]
    assert downloads(relay, "saved_model.pb") == 0


def test_a_server_keeps_copies_of_three_versions_at_most(s3, tmp_path):
    store = open_store(s3)
    for number in range(1, 6):
        put_folder(EXPORT, s3 / str(number))
        store.fetch(number, tmp_path / str(number))
    assert sorted(os.listdir(mirror.path_of(s3))) == ["3", "4", "5"]  # noqa: PTH208
    store.remove_copies()
    assert not mirror.path_of(s3).exists() and (tmp_path / "5/saved_model.pb").is_file()


@pytest.mark.parametrize("kind", list(BUCKETS))
def test_a_large_file_goes_in_parts_and_is_never_a_mix_of_two(base, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "_PART_BYTES", 4 << 20)
    (source := tmp_path / "large").write_bytes(os.urandom(11 << 20))
    (base / "large").upload(source)
    files = base.walk()
    assert (mirror.copy_folder(base, files) / "large").read_bytes() == source.read_bytes()
    mirror.remove_folder(base)
    (base / "large").write_bytes(bytes(11 << 20))
    with pytest.raises(mirror.ObjectChanged):
        mirror.copy_folder(base, files)
    assert list(mirror.path_of(base).iterdir()) == []


def test_the_objects_that_mark_folders_are_no_part_of_a_version(s3, seaweed, foreign, tmp_path):
    for name in ("", "1/", "1/assets/", "1/variables/"):
        seaweed.put_object(Bucket=BUCKETS["s3"], Key=f"{s3.key}/{name}", Body=b"")
    (foreign / "empty").touch()
    put_folder(foreign, s3 / "1")
    assert open_store(s3).scan().skipped == set()
    assert open_store(s3).fetch(1, tmp_path / "copy").stored.digest == content_digest(foreign)


@pytest.mark.parametrize("name", ["../../../escaped", "a//b", "a\tb"])
def test_an_object_whose_name_is_no_path_is_named_and_never_written(s3, relay, tmp_path, name):
    """SeaweedFS tidies such names and S3 does not, so the relay puts one into the listing."""
    put_folder(EXPORT, s3 / "1")
    (s3 / "1/ODD").write_bytes(b"odd")
    relay.rewrite = lambda content: content.replace(b"1/ODD", f"1/{name}".encode())
    with pytest.raises(NightgateError, match=r"holds an object named .*Rename or delete"):
        open_store(s3).fetch(1, tmp_path / "copy")
    assert not mirror.path_of(s3).exists()
