"""Measures what a server costs while nobody calls it, with many models or many versions."""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path

from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import content_digest
from tests.support import models
from tests.support.server import Server


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.idle", description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    seconds = parser.parse_args().seconds
    for model_count, version_count in ((1, 1), (100, 1), (1, 1000)):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
            for model in range(model_count):
                _fill(Path(folder, f"model{model}"), version_count)
            with Server(folder, "--workers=2") as server:
                for model in range(model_count):
                    server.predict(f"model{model}", models.rows(10))
                time.sleep(5)
                pids = [server.process.pid, *(e["pid"] for e in server.events("started"))]
                before = sum(map(_cpu_seconds, pids))
                time.sleep(seconds)
                share = (sum(map(_cpu_seconds, pids)) - before) / seconds
        print(f"{model_count} model(s) of {version_count} version(s): {share:.1%} of a core")


def _fill(base, version_count):
    """Each version has a decision, as it would after so many nights."""
    store, digest = open_store(base), content_digest(models.logistic())
    for version in range(1, version_count + 1):
        models.place(models.logistic(), base, version)
        store.record(Decision(action="accepted", version=version, digest=digest, reason=""))


def _cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    main()
