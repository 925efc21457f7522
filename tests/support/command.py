"""Runs the installed command, and finds the optional outside data."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import pytest

NIGHTGATE = str(Path(sys.executable).with_name("nightgate"))
SHARED = Path(__file__).resolve().parents[3] / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")


def nightgate(*words, expect=0, timeout=180, **options):
    """`expect` is the exit code, or None for any."""
    done = subprocess.run(
        [NIGHTGATE, *map(str, words)], capture_output=True, text=True, timeout=timeout, **options
    )
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    assert "Traceback" not in done.stderr, done.stderr
    return done


def eventually(condition, seconds=30, despite=()):
    """Returns the first true value of `condition()`. An exception in `despite` counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(despite):
            if value := condition():
                return value
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
