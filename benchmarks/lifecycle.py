"""Times start-up, swaps and the quick commands, for the default export of a table."""

import argparse
import http.client
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.serving.contenders import nightgate
from benchmarks.serving.dialects import Json, Predict
from benchmarks.serving.report import print_table
from benchmarks.serving.subjects import Subject
from benchmarks.timing import NIGHTGATE, measure

_RUNS, _SWAPS = 7, 20
_REQUESTS_A_SECOND = 200
_RETIRING_SECONDS = 0.6  # The old version is unloaded half a second after the switch.


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.lifecycle", description=__doc__)
    parser.add_argument("--work", type=Path, default=".bench", help="keeps the model")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.work.mkdir(exist_ok=True)
    subject = Subject("table", options.work.absolute() / f"table-{options.seed}", options.seed)
    starts, sizes = zip(*(start(subject) for _ in range(_RUNS)), strict=True)
    steady, swapping = latencies(subject)
    figures = {
        "Start to first answer (s)": starts,
        "Private memory of the largest process (MB)": list(map(max, sizes)),
        "Private memory of the whole server (MB)": list(map(sum, sizes)),
        "`--help` (s)": [measure(NIGHTGATE, "--help").seconds for _ in range(_RUNS)],
        "`status` (s)": [measure(NIGHTGATE, "status", subject.base).seconds for _ in range(_RUNS)],
    }
    rows = [
        [name, *map("{:.3g}".format, np.percentile(v, [50, 0, 100]))] for name, v in figures.items()
    ]
    print_table(["", "Median", "Least", "Most"], rows)
    rows = [
        [name, len(values), *map("{:.2f}".format, np.percentile(values, [50, 99, 100]) * 1000)]
        for name, values in (("Steady", steady), ("During a swap", swapping))
    ]
    print_table(["", "Requests", "p50 (ms)", "p99", "Most"], rows)


def server_for(base, *flags):
    return nightgate(base, "--workers=1", *flags, cores=tuple(os.sched_getaffinity(0)))


def wait_for_an_answer(server, columns):
    for dialect in (Json(), Predict()):
        server.wait_for_an_answer(dialect, *dialect.encode([columns]))


def start(subject):
    server, columns, started = server_for(subject.base), subject.columns(1, 0), time.perf_counter()
    with server:
        wait_for_an_answer(server, columns)
        return time.perf_counter() - started, server.megabytes()


def latencies(subject):
    """Of single rows. Polling is quick, so that a swap's time is nearly all work."""
    steady, swapping = [], []
    with tempfile.TemporaryDirectory() as folder:
        for version in range(1, _SWAPS + 2):
            shutil.copytree(subject.base / "1", Path(folder, f".{version}"))
        Path(folder, ".1").rename(Path(folder, "1"))
        with server_for(folder, "--file_system_poll_wait_seconds=0.1") as server:
            wait_for_an_answer(server, subject.columns(1, 0))
            calls = paced_calls(server, subject)
            for version in range(2, _SWAPS + 2):
                steady += [next(calls)[0] for _ in range(_REQUESTS_A_SECOND)]
                Path(folder, f".{version}").rename(Path(folder, str(version)))
                since_switch = 0
                while since_switch < _RETIRING_SECONDS * _REQUESTS_A_SECOND:
                    seconds, answerer = next(calls)
                    swapping.append(seconds)
                    since_switch += answerer == version
    return steady, swapping


def paced_calls(server, subject):
    bodies = [Json().body(subject.columns(1, seed)) for seed in range(10_000)]
    connection = http.client.HTTPConnection(server.http_url.removeprefix("http://"))
    while True:
        for body in bodies:
            started = time.perf_counter()
            connection.request("POST", Json.path, body)
            response = connection.getresponse()
            response.read()
            seconds = time.perf_counter() - started
            yield seconds, int(response.headers["X-Model-Version"])
            time.sleep(max(1 / _REQUESTS_A_SECOND - seconds, 0))


if __name__ == "__main__":
    main()
