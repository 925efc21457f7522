"""Swaps versions, sends bad requests and kills workers under load, and checks every answer."""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import grpc
import numpy as np

from benchmarks.serving.contenders import private_megabytes
from tests.support import models
from tests.support.command import eventually
from tests.support.load import Load
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request
from tests.support.wire import Wire, request

_SWAPS_A_ROUND = 10
_CALLERS = 2  # On each protocol.
_BAD_BODIES = (b"{", b'{"instances": [[1]]}', b'{"instances": [["a"]]}', b"[" * 100_000)


def bias_of(version):
    return version % 7 * 0.03


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--swaps", type=int, default=200)
    parser.add_argument("--seconds-a-swap", type=float, default=3)
    parser.add_argument("--no-kills", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        exports = [models.logistic(bias_of(version)) for version in range(7)]
        models.place(exports[1], base := Path(folder, "m"), 1)
        with Server(base, "--workers=2", "--enable_batching") as server:
            soak = Soak(server, base, exports, options)
            for first in range(2, options.swaps + 2, _SWAPS_A_ROUND):
                soak.run_round(range(first, min(first + _SWAPS_A_ROUND, options.swaps + 2)))
    print(soak.summary())
    return bool(soak.wrong or soak.unexplained)


class Soak:
    def __init__(self, server, base, exports, options):
        self._server, self._base, self._exports, self._options = server, base, exports, options
        self.answers = self.wrong = self.unexplained = self.on_killed = self.kills = self.bad = 0
        self._waits, self._memory, self._started = [], [], time.monotonic()

    def run_round(self, versions):
        """Callers connect afresh in each round, so that both workers have some."""
        with Load(self._server, "m", callers=_CALLERS) as load:
            explained = 0
            for version in versions:
                self._swap(version, load)
                if version == versions[0] and not self._options.no_kills:
                    explained = self._kill_a_worker(load)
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
            f"{self.on_killed} failures at {self.kills} kills, and {self.unexplained} otherwise. "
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

    def _kill_a_worker(self, load):
        """Always the second, so that the first one's memory shows any growth.

        Returns the failures that this explains, which is at most one for each connection.
        """
        before = len(load.failures)
        os.kill(victim := self._server.pids("worker")[1], signal.SIGKILL)
        self.kills += 1
        eventually(lambda: victim not in self._server.pids("worker"))
        time.sleep(0.5)
        return min(len(load.failures) - before, 2 * _CALLERS)

    def _megabytes(self):
        lasting = [
            self._server.pids("worker")[0],
            *self._server.pids("manager"),
            *self._server.pids("checker"),
        ]
        return sum(map(private_megabytes, lasting))


if __name__ == "__main__":
    sys.exit(main())
