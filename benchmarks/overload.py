"""Offers a server 2 and 10 times what it can answer, and counts the answers that come in time."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.support import models
from tests.support.flood import flood_grpc, flood_http
from tests.support.models import tf
from tests.support.server import Server
from tests.support.upstream import predict_request
from tests.support.wire import Wire, request

_SIDES = {"quick": 620, "slow": 900}  # One runs on the event loop, and the other on threads.


def heavy(side):
    """Multiplies two square matrices for each call."""

    def serve(x):
        square = tf.fill([side, side], x[0] / side)
        return {"y": x + tf.reduce_mean(square @ square)}

    return models.export(serving_default=(serve, {"x": tf.TensorSpec([None], tf.float32)}))


def capacity(server, body, seconds=2):
    """Calls a second, from four callers who wait for each answer."""

    def call_until(end):
        with Wire(server) as wire:
            return sum(wire.ask(body).status == 200 for _ in iter(lambda: time.time() < end, False))

    started = time.time()
    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(call_until, [started + seconds] * 4)) / (time.time() - started)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.overload", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--deadline", type=float, default=0.25)
    options = parser.parse_args()
    print("| Model | Capacity | Protocol | Offered | In time | Late | Refused within (p90) |")
    print("|---|---|---|---|---|---|---|")
    for name, side in _SIDES.items():
        with tempfile.TemporaryDirectory() as folder:
            models.place(heavy(side), Path(folder, "m"), 1)
            for protocol in ("HTTP", "gRPC"):
                for times in (2, 10):
                    row = _measure(Path(folder, "m"), protocol, times, options)
                    print(f"| {name} | {row} |", flush=True)


def _measure(base, protocol, times, options):
    """The server has one core, and the callers have another. Shares are of the capacity."""
    body = request(b'{"instances": [1.5]}', model="m")
    message = predict_request("m", x=[1.5]).SerializeToString()
    os.sched_setaffinity(0, [1])
    with contextlib.redirect_stdout(None), Server(base, launcher=("taskset", "-c", "0")) as server:
        before = capacity(server, body)
        load = (times * before, options.seconds, options.deadline)
        if protocol == "HTTP":
            found = flood_http(server.http_port, body, *load)
        else:
            found = flood_grpc(server.grpc_address, message, *load)
        rate = (before + capacity(server, body)) / 2
    answered, late = (found.counts[k] / rate / options.seconds for k in ("answered", "late"))
    refusal = np.quantile(found.refusal_seconds or [np.nan], 0.9) * 1000
    return f"{rate:.0f}/s | {protocol} | {times}x | {answered:.0%} | {late:.0%} | {refusal:.0f} ms"


if __name__ == "__main__":
    sys.exit(main())
