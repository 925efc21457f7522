"""Runs the tests that need an object store, in a network namespace with loopback only."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import buckets


def test_everything_that_needs_an_object_store():
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    if not buckets.can_isolate():
        pytest.skip("a network namespace cannot be made")
    folder = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", folder]
    done = buckets.run_isolated(command, cwd=folder.parents[1], capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stdout + done.stderr
