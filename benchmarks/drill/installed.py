"""The same faults through the installed commands, under a real server with a caller waiting."""

import contextlib
import itertools
import json
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import numpy as np
import requests

from benchmarks.drill.deliveries import around_the_switch, copy_in
from benchmarks.drill.faults import broken_networks, later_fault
from benchmarks.drill.networks import fit
from benchmarks.drill.report import Tally, print_table
from benchmarks.drill.tables import night_and_traffic
from benchmarks.drill.trials import serving
from nightgate_core.errors import EXIT_REFUSED
from tests.support.command import eventually, nightgate

_PATIENCE_SECONDS = 20
STOPPED = ("refused", "held", "failed", "waiting")


def ask(server, rows, session=None):
    """Returns the version that answered, or None, and its answer."""
    body = {"inputs": {name: cells.tolist() for name, cells in rows.columns.items()}}
    url = f"{server.url}/v1/models/m:predict"
    response = (session or server.session).post(url, json.dumps(body), timeout=60)
    return (int(response.headers["X-Model-Version"]) if response.ok else None), response.text


@contextlib.contextmanager
def caller(server, traffic):
    """Yields, for each call, whether the answer was the one that the first version gave."""
    batches = [traffic[start : start + 100] for start in range(0, len(traffic), 100)]
    expected = [ask(server, batch) for batch in batches]
    outcomes, stopping = [], Event()

    def call():
        with requests.Session() as session:
            session.trust_env = False
            for batch, answer in itertools.cycle(zip(batches, expected, strict=True)):
                outcomes.append(answer[0] == 1 and ask(server, batch, session) == answer)
                if stopping.wait(0.05):
                    return

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call)
        try:
            yield outcomes
        finally:
            stopping.set()
            calling.result()


def is_stopped(server, version):
    def settled():
        entries = [entry for entry in server.sanity("m")["versions"] if entry["version"] == version]
        return next((e for e in entries if e["state"] != "LOADING"), None)

    entry = eventually(settled, seconds=60)
    return entry["state"] == "END" and entry["verdict"] in STOPPED


def run(tables, seed):
    stopped, answers = Tally("Stopped"), Tally("Callers")
    for table, way in itertools.product(tables, ("nightgate publish", "copied in")):
        night, traffic = night_and_traffic(table, seed)
        traffic, network = around_the_switch(traffic)[0], fit(night.training, seed)
        with tempfile.TemporaryDirectory() as scratch:
            base, rows = Path(scratch, "m"), Path(scratch, "held-out.csv")
            night.held_out.frame().write_csv(rows)
            deliver = _publisher(base, rows, table) if way != "copied in" else copy_in
            deliver(network, base)
            with serving(base) as server:
                with caller(server, traffic) as outcomes:
                    for kind, broken in broken_networks(network, night, traffic, seed).items():
                        version = deliver(broken, base)
                        stopped.add(
                            kind, way, not version or is_stopped(server, version), table.name
                        )
                version = deliver(fit(night.training, seed + 1), base)
                is_live = version and not is_stopped(server, version)
        for is_right in outcomes:
            answers.add("answers that were the sound version's", way, is_right)
        answers.add("a sound retrain then went live", way, is_live, table.name)
    stopped.show()
    answers.show(total=False)


def _publisher(base, rows, table):
    def publish(network, _):
        export = network.export(base.with_name("export"))
        version = _gated("publish", export, base, "--data", rows, "--label", *table.schema.labels)
        shutil.rmtree(export)
        return version

    return publish


def _gated(*words):
    """The version that the command published, or None if the gate refused it."""
    done = nightgate(*words, "--json", expect=None, timeout=600)
    if done.returncode not in (0, EXIT_REFUSED):
        raise RuntimeError(done.stderr)
    return None if done.returncode else json.loads(done.stdout)["version"]


def _train(table, base, *flags, clock=None):
    data = base.with_name("night.csv")
    (table.frame().with_row_index(clock) if clock else table.frame()).write_csv(data)
    flags = (*flags, "--time-column", clock) if clock else flags
    return _gated(
        "train", data, "--label", *table.schema.labels, "--export", base, "--model=linear", *flags
    )


def run_latency(tables, seed):
    rows = []
    for table in tables:
        night, traffic = night_and_traffic(table, seed)
        network = fit(night.training, seed)
        marks = network.marks(traffic.columns)
        least_mark = np.quantile(marks, 0.75)
        usual, affected = traffic[marks < least_mark - 0.01], traffic[marks > least_mark + 0.01]
        for kind in ("NaN", "stuck", "error"):
            with tempfile.TemporaryDirectory() as scratch:
                base = Path(scratch, "m")
                copy_in(network, base)
                with serving(base) as server:
                    ask(server, usual[:2000])
                    copy_in(replace(network, finish=later_fault(kind, least_mark)), base)
                    server.wait_until_live("m", 2)
                    rows.append([table.name, kind, _time_rollback(server, usual, affected)])
    print_table(["Table", "Fault", "Seconds from the 1,000th affected row"], rows)


def _time_rollback(server, usual, affected):
    """The rows come in one burst, so the server has no head start."""
    for start in range(0, 1000, 100):
        ask(server, usual[2000 + start : 2100 + start])
        ask(server, affected[start : start + 100])
    sent = time.monotonic()
    while ask(server, usual[:1])[0] != 1:
        if time.monotonic() - sent > _PATIENCE_SECONDS:
            return "not rolled back"
        time.sleep(0.05)
    return f"{time.monotonic() - sent:.1f}"
