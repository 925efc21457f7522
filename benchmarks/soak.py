"""Swaps versions and sends bad requests under load, and checks every answer.

Each round of ten swaps also has one fault, in turn: a killed worker, an overload, a hung mount, a
cleaner that empties TMPDIR, and answers that nobody reads.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np

from benchmarks.serving.contenders import private_megabytes
from tests.support import models
from tests.support.command import eventually
from tests.support.flood import flood_grpc, flood_http
from tests.support.load import Load
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request
from tests.support.wire import Wire, request

_SWAPS_A_ROUND = 10
_CALLERS = 2  # On each protocol.
_BAD_BODIES = (b"{", b'{"instances": [[1]]}', b'{"instances": [["a"]]}', b"[" * 100_000)
_DEADLINE_SECONDS = 2
_FLOOD = {"rate": 100, "seconds": 5}  # On each protocol. The model answers some tens a second.


def bias_of(version):
    return version % 7 * 0.03


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--swaps", type=int, default=200)
    parser.add_argument("--seconds-a-swap", type=float, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        exports = [models.logistic(bias_of(version)) for version in range(7)]
        Path(folder, "models").mkdir()
        models.place(exports[1], base := Path(folder, "models/m"), 1)
        models.place(models.slow(), base.with_name("slow"), 1)
        models.place(models.wide(), base.with_name("wide"), 1)
        (scratch := Path(folder, "tmp")).mkdir()
        flags = ("--workers=2", "--enable_batching", f"--max-unsent-bytes={32 << 20}")
        timeout = f"--rest_api_timeout_in_ms={_DEADLINE_SECONDS * 1000}"
        with Server(base.parent, *flags, timeout, env={"TMPDIR": str(scratch)}) as server:
            soak = Soak(server, base, scratch, exports, options)
            for first in range(2, options.swaps + 2, _SWAPS_A_ROUND):
                soak.run_round(range(first, min(first + _SWAPS_A_ROUND, options.swaps + 2)))
    print(soak.summary())
    return bool(soak.wrong or soak.unexplained)


class Soak:
    """Runs the rounds, and keeps the totals."""

    def __init__(self, server, base, scratch, exports, options):
        self._scratch, self._flooded, self._faults = scratch, Counter(), Counter()
        self._server, self._base, self._exports, self._options = server, base, exports, options
        self.answers = self.wrong = self.unexplained = self.on_killed = self.bad = 0
        self._waits, self._memory, self._started = [], [], time.monotonic()

    def run_round(self, versions):
        """Callers connect afresh in each round, so that both workers have some."""
        faults = (self._kill, self._overload, self._hang_mount, self._clean_tmp, self._leave_unread)
        fault = faults[self._faults.total() % len(faults)]
        self._faults[fault.__name__.strip("_")] += 1
        with Load(self._server, "m", callers=_CALLERS) as load:
            explained = 0
            for version in versions:
                self._swap(version, load)
                if version == versions[0]:
                    explained = fault(load) or 0
            self._memory.append(self._megabytes())
        self.on_killed += explained
        self.unexplained += len(load.failures) - explained
        self.answers += len(load.answers)
        for version, rows, outputs in load.answers:
            self.wrong += not np.allclose(outputs, models.expected(rows, bias_of(version)), 1e-4)
        print(self.summary(), load.failures, file=sys.stderr)

    def summary(self):
        memory = " ".join(f"{size:.0f}" for size in self._memory)
        return (
            f"{time.monotonic() - self._started:.0f} s, {len(self._waits)} swaps, live within "
            f"{np.median(self._waits):.2f} s (median) and {max(self._waits):.2f} s (most). "
            f"{self.answers:,} answers, {self.wrong} wrong. {self.bad} bad requests refused. "
            f"Faults: {dict(self._faults)}. Calls in floods: {dict(self._flooded)}. "
            f"{self.on_killed} failures at kills, and {self.unexplained} otherwise. "
            f"MB after each round: {memory}."
        )

    def _swap(self, version, load):
        models.place(self._exports[version % 7], self._base, version)
        placed = time.monotonic()
        eventually(lambda: load.answers and load.answers[-1][0] == version, seconds=60)
        self._waits.append(time.monotonic() - placed)
        with Wire(self._server) as wire, Stubs(self._server.grpc_address) as stubs:
            statuses = [wire.ask(request(body, model="m")).status for body in _BAD_BODIES]
            code = stubs.prediction.Predict.future(predict_request("m", x=[[1.0]]), 30).code()
        refusals = [status == 400 for status in statuses]
        refusals.append(code == grpc.StatusCode.INVALID_ARGUMENT)
        self.bad += sum(refusals)
        self.wrong += refusals.count(False)
        time.sleep(max(placed + self._options.seconds_a_swap - time.monotonic(), 0))

    def _kill(self, load):
        """Always the second, so that the first one's memory shows any growth.

        Returns the failures that this explains, which is at most one for each connection.
        """
        before = len(load.failures)
        os.kill(victim := self._server.pids("worker")[1], signal.SIGKILL)
        eventually(lambda: victim not in self._server.pids("worker"))
        time.sleep(0.5)
        return min(len(load.failures) - before, 2 * _CALLERS)

    def _overload(self, _):
        """Floods another model. Each call must be answered in time, or refused."""
        # Two requests of this many rows do not fit in one batch, so each costs a run.
        server, rows = self._server, [10_000] + [0] * 600
        body = request(json.dumps({"instances": rows}).encode(), model="slow")
        message = predict_request("slow", x=rows).SerializeToString()
        with ThreadPoolExecutor() as pool:
            over_http = pool.submit(flood_http, server.http_port, body, **_FLOOD, timeout=30)
            over_grpc = flood_grpc(
                server.grpc_address, message, **_FLOOD, timeout=_DEADLINE_SECONDS
            )
        self._flooded += (counts := over_http.result().counts + over_grpc.counts)
        self.unexplained += counts.total() - counts["answered"] - counts["refused"]

    def _hang_mount(self, _):
        """Reading a FIFO blocks as a lost NFS server does. The server must notice, and recover."""
        os.mkfifo(fifo := self._base / "gate.toml")
        eventually(lambda: self._server.sanity("m")["storage"] == "degraded", 90)
        writer = os.open(fifo, os.O_RDWR)
        fifo.unlink()
        os.close(writer)
        eventually(lambda: self._server.sanity("m")["storage"] == "ok", 90)

    def _clean_tmp(self, _):
        for folder in self._scratch.iterdir():
            shutil.rmtree(folder, ignore_errors=True)
        self.wrong += 'nightgate_rows_total{model="m"}' not in self._server.get("/metrics").text

    def _leave_unread(self, _):
        with contextlib.ExitStack() as stack:
            for _ in range(60):  # Five megabytes each.
                wire = stack.enter_context(Wire(self._server))
                wire.send(request(b'{"instances": [0.1234567, 0.1234567]}', model="wide"))
                time.sleep(0.1)

    def _megabytes(self):
        lasting = [
            self._server.pids("worker")[0],
            *self._server.pids("manager"),
            *self._server.pids("checker"),
        ]
        return sum(map(private_megabytes, lasting))


if __name__ == "__main__":
    sys.exit(main())
