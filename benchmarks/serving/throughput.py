"""Runs nightgate and its peers by turns on the same core, and checks their answers."""

import contextlib
import functools
import os
import sys
import time
from dataclasses import asdict, dataclass

import numpy as np

from benchmarks.serving import drivers
from benchmarks.serving.contenders import BARE, EMPTY, NOT_PEERS, contenders
from nightgate_core.runtime.model import Model

_DISTINCT_ROWS = 60_000  # More than the sanity checks remember, so each one costs them work.
_STREAMED_MESSAGES = 8000
_QUALIFYING_ROUNDS, _NEAR = 2, 0.6
_SETTLE_SECONDS = 0.15  # For a server to finish its queue before the next one is timed.


@dataclass(frozen=True)
class Case:
    interface: str  # rows and columns (both HTTP), grpc or stream.
    rows: int
    clients: int

    @property
    def protocol(self):
        return "http" if self.interface in ("rows", "columns") else self.interface

    def __str__(self):
        return f"{self.interface}/{self.rows}/{self.clients}"


def cases(subject, seed):
    hundreds = int(np.random.default_rng(seed).integers(200, 400))
    if subject.name == "large":
        return [Case(interface, hundreds, 8) for interface in ("rows", "grpc")]
    sizes = [(1, 1), (1, 64), (hundreds, 8), (10_000, 2)]
    return [
        *(Case("rows", *size) for size in sizes),
        *(Case("columns", *size) for size in sizes[1:]),
        *(Case("grpc", *size) for size in sizes),
        Case("stream", 1, 2),
    ]


def measure(subject, options):
    """Gives a record of each run, and each server's memory after the last."""
    chosen = [c for c in contenders(subject, options.work) if options.servers.search(c.name)]
    records = []
    with contextlib.ExitStack() as stack:
        for contender in chosen:
            stack.enter_context(contender).wait_for_an_answer(subject.columns(2, 0))
        for case in cases(subject, options.seed):
            if options.cases.search(f"{subject.name}/{case}"):
                records += _run_case(subject, case, chosen, options)
        memory = {contender.name: sum(contender.megabytes()) for contender in chosen}
    return records, memory


def _run_case(subject, case, contenders, options):
    count = _STREAMED_MESSAGES if case.protocol == "stream" else max(_DISTINCT_ROWS // case.rows, 2)
    table = subject.columns(case.rows * (1 if case.protocol == "grpc" else count), options.seed + 1)
    requests = [
        {name: values[start : start + case.rows] for name, values in table.items()}
        for start in range(0, len(next(iter(table.values()))), case.rows)
    ]
    bodies = functools.cache(lambda dialect: [dialect.json(r, case.interface) for r in requests])
    runs = {
        contender.name: _checked_run(subject, case, contender, requests, bodies)
        for contender in contenders
        if case.protocol in contender.protocols and case.clients >= contender.min_clients
    }
    if subject.name == "large":
        runs[BARE] = functools.partial(_bare_runtime, subject, requests[0])
    records = []
    for round_ in range(options.rounds):
        if round_ == _QUALIFYING_ROUNDS:
            for name in _far_behind(records):
                del runs[name]
        for name, run in list(runs.items())[:: -1 if round_ % 2 else 1]:
            result = run(options.seconds * (2 if case.rows > 1000 else 1))
            time.sleep(_SETTLE_SECONDS + result.p50_ms / 1000 if result.p50_ms > 0 else 1)
            where = {"subject": subject.name, "server": name, "round": round_}
            records.append(where | asdict(case) | asdict(result))
            print(f"{subject.name}/{case} {name}: {result.rate:,.0f}", file=sys.stderr)
    return records


def _far_behind(records):
    """Peers that never came near the best one, so that further rounds go to those that matter."""
    rates = {}
    for record in records:
        if (name := record["server"]) not in NOT_PEERS:
            rates[name] = max(rates.get(name, 0), record["rate"])
    return [name for name, rate in rates.items() if rate < _NEAR * max(rates.values())]


def _checked_run(subject, case, contender, requests, bodies):
    dialect = contender.dialect
    if case.protocol == "http":
        scores = dialect.json_scores(contender.post(bodies(dialect)[0]))
        url = contender.http_url + dialect.http_path
        run = functools.partial(drivers.over_http, url, bodies(dialect), case.clients)
    else:
        messages = list(map(dialect.message, requests))
        answer = contender.call(messages[0])
        path = dialect.stream_path if case.protocol == "stream" else dialect.grpc_path
        url = f"http://{contender.grpc_address}{path}"
        run = functools.partial(drivers.over_grpc, url, messages, len(answer), case.clients)
        if contender.name == EMPTY:
            return run
        scores = dialect.message_scores(answer)
    expected = subject.expected(requests[0]).ravel()
    np.testing.assert_allclose(np.ravel(scores), expected, 1e-4, 1e-5, err_msg=contender.name)
    return run


def _bare_runtime(subject, columns, seconds):
    """The model alone, at the request's size or merged as the server may, whichever is quicker."""
    run, cores = Model(subject.base / "1").signature().run, os.sched_getaffinity(0)
    os.sched_setaffinity(0, {0})
    rates = []
    for merged in (1, 3):
        inputs = {"x": np.tile(columns["x"].astype(np.float32), (merged, 1))}
        run(inputs)
        calls, started = 0, time.perf_counter()
        while (spent := time.perf_counter() - started) < seconds:
            run(inputs)
            calls += merged
        rates.append(calls / spent)
    os.sched_setaffinity(0, cores)
    return drivers.Result(max(rates), np.nan, np.nan)
