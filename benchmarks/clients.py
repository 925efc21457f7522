"""Times the Python client beside `requests` and TensorFlow Serving's own stubs.

    python -m benchmarks.clients

Each caller starts from the same columns and ends with an array. They take turns on one server.
"""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.files import generate, train
from nightgate_client import Client
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

ROW_COUNTS = (1, 100, 10_000)
ROUNDS = 7
TURN_SECONDS = 0.25


def callers(server, stack):
    http, grpc = map(Client, (server.url, f"grpc://{server.grpc_address}"))
    stubs = Stubs(server.grpc_address)
    for resource in (http, grpc, stubs):
        stack.enter_context(resource)

    def with_requests(columns):
        body = {"inputs": {name: cells.tolist() for name, cells in columns.items()}}
        return np.array(server.post("model:predict", body).json()["outputs"]["probabilities"])

    def with_stubs(columns):
        return stubs.predict(predict_request("model", **columns))[1]["probabilities"]

    return {
        "Client, HTTP": lambda columns: http.predict("model", columns)["probabilities"],
        "requests and json": with_requests,
        "Client, gRPC": lambda columns: grpc.predict("model", columns)["probabilities"],
        "tensorflow-serving-api": with_stubs,
    }


def turn(call, columns):
    """The median time of a call, and the CPU time that it costs the caller, in ms."""
    moments, cpu = [time.perf_counter()], time.process_time()
    while moments[-1] - moments[0] < TURN_SECONDS:
        call(columns)
        moments.append(time.perf_counter())
    times = np.diff(moments)
    return 1000 * np.median(times), 1000 * (time.process_time() - cpu) / len(times)


def compare(calls, table):
    columns = {cells.name: cells.to_numpy() for cells in table}
    first, *others = (call(columns) for call in calls.values())
    for answer in others:
        np.testing.assert_allclose(answer, first, atol=1e-6)
    rounds = np.array([[turn(call, columns) for call in calls.values()] for _ in range(ROUNDS)])
    return [
        f"{len(table):>6} rows, {name}: {np.median(times):.2f} ms "
        f"({times.min():.2f} to {times.max():.2f}), {np.median(cpu):.2f} ms of the caller's CPU"
        for name, (times, cpu) in zip(calls, rounds.transpose(1, 2, 0), strict=True)
    ]


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        generate(folder, max(ROW_COUNTS))
        train(folder)
        table = pl.read_csv(folder / "data.csv").drop("label").cast({pl.Float64: pl.Float32})
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))  # For the server's log.
        server = Server(folder / "model", start_new_session=False)  # So it shares our priority.
        calls = callers(stack.enter_context(server), stack)
        lines = [line for rows in ROW_COUNTS for line in compare(calls, table.head(rows))]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
