"""Measures what recording answers adds to a worker's CPU time for each call.

One worker serves two copies of one small model, of which only one knows its id column. Both get the
same requests, in short turns, so that whatever else the machine does weighs on both alike.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import polars as pl

from nightgate_core.versions.manifest import MANIFEST_FILE
from tests.support.server import Server
from tests.training.support import customers, saved, train

IDS = {"numbers": lambda row: 10**9 + row, "text": lambda row: f"order-{row:012}"}
# Rows in a call, connections, and calls in a turn.
LOADS = ((1, 1, 300), (1, 32, 2000), (100, 4, 410))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.answers", description=__doc__)
    parser.add_argument("--turns", type=int, default=60)
    turns, table = parser.parse_args().turns, customers().drop("spend")
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        _make_models(table.with_columns(id=pl.int_range(len(table))), folder)
        server = stack.enter_context(_quietly(Server(folder / "models")))
        for kind, spell in IDS.items():
            for rows, connections, calls in LOADS:
                given = table.drop("churned")[:rows].to_dicts()
                body = {"instances": [row | {"id": spell(n)} for n, row in enumerate(given)]}
                (folder / "body").write_text(json.dumps(body))
                pairs = []
                for turn in range(turns):
                    order = ("plain", "recorded")[:: 1 if turn % 2 else -1]
                    cost = {m: _cost(server, m, folder / "body", connections, calls) for m in order}
                    pairs.append((cost["plain"], cost["recorded"] / cost["plain"] - 1))
                plain, added = (statistics.quantiles(each) for each in zip(*pairs, strict=True))
                print(
                    f"Ids as {kind}, {rows} row(s), {connections} caller(s): {plain[1]:.0f} µs, "
                    f"{added[1]:+.1%} (quartiles {added[0]:+.1%} and {added[2]:+.1%})"
                )


@contextlib.contextmanager
def _quietly(server):
    """A server prints its log when it stops."""
    with contextlib.ExitStack() as silence, server:
        yield server
        silence.enter_context(contextlib.redirect_stdout(None))


def _make_models(table, folder):
    train(saved(table, folder / "table.csv"), folder / "models/recorded", "--id-column", "id")
    path = shutil.copytree(folder / "models/recorded/1", folder / "models/plain/1") / MANIFEST_FILE
    manifest = json.loads(path.read_text())
    del manifest["training"]["tracking"]
    path.write_text(json.dumps(manifest))


def _cost(server, model, body, connections, calls):
    """In microseconds, over all of the worker's threads."""
    (pid,) = server.pids("worker")
    url = f"{server.url}/v1/models/{model}:predict"
    before = _cpu_seconds(pid)
    command = ["h2load", "--h1", f"-n{calls}", f"-c{connections}", "-d", body, url]
    assert f"{calls} 2xx" in subprocess.check_output(command, text=True)
    return (_cpu_seconds(pid) - before) / calls * 1e6


def _cpu_seconds(pid):
    """From Linux's clock for that process, which also counts its threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)


if __name__ == "__main__":
    main()
