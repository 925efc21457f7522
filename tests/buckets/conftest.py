"""Tests that use a store run only inside the namespace that `test_isolated.py` makes for them."""

import shutil
import uuid

import pytest

from nightgate_core.buckets import connections
from nightgate_core.buckets.paths import BucketPath
from nightgate_core.versions import leases
from tests.support import buckets


def pytest_collection_modifyitems(items):
    def needs_store(item):
        kind = getattr(item, "callspec", None) and item.callspec.params.get("kind")
        return kind in buckets.BUCKETS or {"s3", "seaweed"} & set(item.fixturenames)

    own = [item for item in items if item.path.parent.name == "buckets"]
    dropped = {item for item in own if bool(needs_store(item)) != buckets.is_isolated()}
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.3)
    monkeypatch.setattr(connections, "RETRY_SECONDS", 0.1)
    monkeypatch.setattr(connections, "PATIENT_RETRY_SECONDS", 2)


@pytest.fixture(scope="session")
def seaweed():
    with buckets.seaweed() as client:
        yield client


@pytest.fixture(scope="session")
def azurite():
    if not shutil.which("azurite-blob"):
        pytest.skip("Azurite is not installed")
    with buckets.azurite():
        yield


@pytest.fixture(scope="session")
def relays():
    return {scheme: buckets.Relay(scheme) for scheme in buckets.BUCKETS}


def new_base(scheme, relays):
    relays[scheme].reset()
    return BucketPath(scheme, buckets.BUCKETS[scheme], f"{uuid.uuid4().hex[:8]}/m")


@pytest.fixture
def kind():
    return "s3"


@pytest.fixture
def base(kind, request, tmp_path):
    """An empty place for a model, in each `kind` of store that the test is given."""
    if kind == "directory":
        return tmp_path / "m"
    request.getfixturevalue("azurite" if kind == "az" else "seaweed")
    return new_base(kind, request.getfixturevalue("relays"))


@pytest.fixture
def s3(seaweed, relays):
    return new_base("s3", relays)


@pytest.fixture
def relay(kind, relays):
    yield relays[kind]
    relays[kind].reset()
