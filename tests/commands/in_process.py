"""Runs a command in this process, which saves loading TensorFlow's library each time."""

import contextlib
import io
from types import SimpleNamespace

from nightgate.cli import main


def nightgate(*words, expect=0):
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        code = main(list(map(str, words)))
    stdout.seek(0)
    done = SimpleNamespace(stdout=stdout.read(), stderr=stderr.getvalue())
    assert code == expect, f"exit {code}\n{done.stdout}{done.stderr}"
    return done
