"""`stored/format-1` was written by the first release. Add a folder for a new format; edit none."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from nightgate_core.runtime.model import Model
from nightgate_core.runtime.probes import judge_probes
from nightgate_core.versions.decisions import Decision, Decisions
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import MANIFEST_FILE, read_manifest
from tests.support.command import NIGHTGATE, nightgate

STORED = Path(__file__).with_name("stored") / "format-1"


@pytest.fixture
def base(tmp_path):
    return shutil.copytree(STORED / "model", tmp_path / "m")


def holds(found, stored):
    """A later release may add keys, but must lose or change none."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def make_newer(path):
    path.write_text(json.dumps({"format": 2, "renamed": json.loads(path.read_text())}))


def test_a_manifest_opens_whole_and_its_probes_still_hold(base):
    manifest = read_manifest(base / "1")
    assert holds(as_json(manifest), json.loads((base / "1" / MANIFEST_FILE).read_text()))
    assert judge_probes(Model(base / "1").signature(), manifest.probes).status == "passed"


def test_decisions_open_whole(base):
    folder = base / ".nightgate/decisions"
    stored = [json.loads(path.read_text()) for path in folder.iterdir()]
    assert len(stored) == 5
    assert holds(
        as_json(list(open_store(base).scan().decisions)), sorted(stored, key=lambda d: d["time"])
    )


def test_the_history_reads_as_it_did(base):
    found = json.loads(nightgate("status", base, "--json").stdout)
    assert holds(found, json.loads((STORED / "status.json").read_text()))


def test_a_version_with_a_newer_manifest_is_passed_over_with_the_reason(base):
    make_newer(base / "3" / MANIFEST_FILE)
    found = json.loads(nightgate("status", base, "--json").stdout)
    (entry,) = (entry for entry in found["versions"] if entry["version"] == 3)
    assert found["live_version"] == 1
    assert "has format 2" in entry["reason"] and "Upgrade nightgate" in entry["reason"]


def test_a_newer_or_damaged_decision_is_never_ignored(base):
    (path,) = base.glob(".nightgate/decisions/*-rolled_back-*")
    make_newer(path)
    assert "Upgrade nightgate" in nightgate("status", base, expect=1).stderr
    path.write_text("{")
    shown = nightgate("status", base).stdout
    assert "version 4, was rolled back" in shown and f"{path.name} is damaged" in shown


def test_a_damaged_record_of_a_deleted_version_blocks_nothing(base):
    (base / ".nightgate/decisions/2-abcdef-accepted-1700000000.000000.json").touch()
    assert "Version 3 is live" in nightgate("status", base).stdout


def test_decisions_that_cannot_be_read_are_never_ignored(base):
    # Root reads anything until it gives that right up.
    launcher = [] if os.getuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    if launcher and not (shutil.which("setpriv") and not subprocess.call([*launcher, "true"])):
        pytest.skip("needs to run without root's right to read")
    (folder := base / ".nightgate/decisions").chmod(0)
    done = subprocess.run([*launcher, NIGHTGATE, "status", base], capture_output=True, text=True)
    folder.chmod(0o755)
    assert done.returncode == 1 and "Permission denied" in done.stderr


def test_status_loads_no_numerical_library(base):
    done = nightgate("status", base, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "nightgate_core.versions.history" in done.stderr and "numpy" not in done.stderr


def test_a_persons_word_stands_unless_a_server_knew_of_it():
    def decided(action, time, **more):
        return Decision(action=action, version=2, digest="d", reason="", time=time, **more)

    def standing(decisions, version, digest):
        return Decisions(decisions).standing(version, digest)

    refused, accepted = decided("refused", 9), decided("accepted", 10)
    promoted, broke = decided("promoted", 5, person="root"), decided("rolled_back", 1, despite=5)
    assert standing([refused, accepted], 2, "d") == refused
    assert standing([refused, accepted, promoted], 2, "d") == promoted
    assert standing([refused, promoted, broke], 2, "d") == broke
    assert standing([refused], 2, "other content") is None
