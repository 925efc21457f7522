"""Checks each server's answers, and then times the servers by turns on the same core."""

import contextlib
import functools
import math
import multiprocessing
import os
import sys
import time
from dataclasses import asdict

import numpy as np

from benchmarks.serving import dialects, drivers, grpc_load
from benchmarks.serving.workloads import OURS

_DISTINCT_ROWS = 60_000  # More than the sanity checks remember, so each one costs them work.
_PROBE_ROWS = 200
_MIN_CORRELATION = 0.7  # Of LightGBM's scores with ours. Both learned the same table.
_QUALIFYING_ROUNDS, _NEAR = 2, 0.6
_STREAMS = 2
# For a server to finish its work before the next is timed. Our checks collect twice a second.
_SETTLE_SECONDS, _OUR_SETTLE_SECONDS = 0.1, 0.6
_WARM_UP_SECONDS = _IDLE_SECONDS = 2
_BURST_ROWS = 10_000


class Bench:
    """The running servers of one model. A server starts when a workload first needs it."""

    def __init__(self, subject, contenders, options):
        self.subject, self.running, self._last_run = subject, {}, {}
        self._contenders, self._options = {c.name: c for c in contenders}, options
        self._stack = contextlib.ExitStack()
        triton = options.work / "pytriton/bin/python"
        self._dialects = {
            "rows": dialects.Json(),
            "columns": dialects.Json(by_row=False),
            "Arrow": dialects.Arrow(),
            "Predict": dialects.Predict(),
            "stream": dialects.Predict(),
            "OIP binary": dialects.OpenInference("binary", triton),
            "OIP JSON": dialects.OpenInference("json", triton),
            "OIP gRPC": dialects.OpenInference("grpc", triton),
        }
        self._encoded = functools.cache(self._encode)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def by_turns(self, workload):
        """A record of each run. The order is reversed in every other round."""
        runs, records = self._runs(workload), []
        # A turn must be much longer than one run of the model.
        length = 4 if self.subject.name == "large" else 2 if workload.rows > 1000 else 1
        for round_ in range(self._options.rounds):
            if round_ == _QUALIFYING_ROUNDS:
                runs = {entry: runs[entry] for entry in _contenders_left(workload, records)}
            for entry, run in list(runs.items())[:: -1 if round_ % 2 else 1]:
                if entry[0].startswith(OURS):
                    self._spend_burst(entry[0])
                result = run(self._options.seconds * length)
                self._last_run[entry[0]] = time.monotonic()
                time.sleep(_OUR_SETTLE_SECONDS if entry[0].startswith(OURS) else _SETTLE_SECONDS)
                records.append({"entry": entry, "round": round_} | asdict(result))
                self._say(workload, entry, f"{result.rate:,.0f} a second")
        return records

    def side_by_side(self, workload):
        """Each entry's CPU seconds for a request, with all of them under load at once.

        They share the core, so they meet the same changes in the machine's speed. That shows a
        difference of a few percent, which turns would hide.
        """
        runs, costs = self._runs(workload), {}
        _at_once(runs.values(), min(_WARM_UP_SECONDS, self._options.check_seconds))
        before = {entry: self.running[entry[0]].cpu_seconds() for entry in runs}
        counts = _at_once(runs.values(), self._options.check_seconds)
        for entry, count in zip(runs, counts, strict=True):
            *others, worker = sorted(self.running[entry[0]].cpu_seconds() - before[entry])
            # The manager's and the checker's work goes by the clock. With a whole core, the server
            # would spread it over more requests.
            share = (worker + sum(others)) / self._options.check_seconds
            costs[entry] = (worker + sum(others) * share) / count
            self._say(workload, entry, f"{costs[entry] * 1e6:,.1f} microseconds")
        return costs

    def _spend_burst(self, name):
        """After an idle spell the gate samples a burst of rows, which steady traffic never meets.

        That would be a tenth of a one-second run, so an untimed request takes it.
        """
        if time.monotonic() - self._last_run.get(name, -math.inf) > _IDLE_SECONDS:
            dialect = self._dialects["columns"]
            self.running[name].call(
                dialect, *dialect.encode([self.subject.columns(_BURST_ROWS, None)])
            )
            time.sleep(2 * _OUR_SETTLE_SECONDS)

    def _say(self, workload, entry, figure):
        print(f"{self.subject.name}/{workload} {', '.join(entry)}: {figure}", file=sys.stderr)

    def _runs(self, workload):
        wanted = self._options.servers.search
        entries = [e for e in workload.entries if e[0] in self._contenders and wanted(", ".join(e))]
        for name in {name for name, _ in entries} - self.running.keys():
            self.running[name] = self._stack.enter_context(self._contenders[name])
        return {entry: self._checked_run(workload, *entry) for entry in entries}

    def _checked_run(self, workload, name, dialect_name):
        contender, dialect = self.running[name], self._dialects[dialect_name]
        first, probe, load = self._encoded(dialect, workload.rows, workload.has_ids)
        found = np.ravel(dialect.scores(*contender.wait_for_an_answer(dialect, probe)))
        expected = self.subject.expected(first).ravel()
        if contender.has_own_model:
            if np.corrcoef(found, expected)[0, 1] < _MIN_CORRELATION:
                raise RuntimeError(f"{name} gives scores that are unlike ours.")
        else:
            np.testing.assert_allclose(found, expected, 1e-4, 1e-5, err_msg=name)
        if dialect.protocol == "http":
            return functools.partial(
                drivers.over_http, contender.url(dialect), load, workload.clients
            )
        address = contender.grpc_address
        if dialect_name == "stream":
            return functools.partial(
                drivers.over_streams, address, dialect.stream_path, load, _STREAMS
            )
        callers = workload.clients, workload.calls_each
        return functools.partial(drivers.over_grpc, address, dialect.path, load, *callers)

    def _encode(self, dialect, rows, has_ids):
        """The columns of a request to check, that request, and the requests to time."""
        count = max(_DISTINCT_ROWS // rows, 2)
        table = self.subject.columns(rows * count, self.subject.seed + 1, has_ids=has_ids)
        spans = [
            slice(max(rows, _PROBE_ROWS)),
            *(slice(n * rows, (n + 1) * rows) for n in range(count)),
        ]
        requests = [{name: values[span] for name, values in table.items()} for span in spans]
        probe, *load = dialect.encode(requests)
        if dialect.protocol == "grpc":
            return requests[0], probe, list(map(grpc_load.framed, load))
        file = self._options.work / f"bodies-{os.getpid()}-{self._encoded.cache_info().misses}"
        self._stack.callback(file.unlink)
        return requests[0], probe, drivers.write_bodies(file, load)


def _contenders_left(workload, records):
    """Drops the rivals that never came near the best one in any comparison."""
    rates, kept = {}, set()
    for record in records:
        rates[record["entry"]] = max(rates.get(record["entry"], 0), record["rate"])
    for comparison in workload.comparisons:
        best = max(rates.get(rival, 0) for rival in comparison.rivals)
        kept |= {
            comparison.ours,
            *(r for r in comparison.rivals if rates.get(r, 0) >= _NEAR * best),
        }
    return [entry for entry in rates if entry in kept]


def _at_once(runs, seconds):
    """Each run's count. The gRPC load generator is Python, so each gets a process."""
    context, started = multiprocessing.get_context("fork"), []
    for run in runs:
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=lambda run=run, to=writer: to.send(run(seconds).count))
        process.start()
        writer.close()
        started.append((process, reader))
    counts = [reader.recv() for _, reader in started]
    for process, _ in started:
        process.join()
    return counts
