"""Times the server beside Mosec, MLServer and PyTriton. Needs Linux, two cores and wrk."""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import shutil
import signal
import sys
import traceback
from pathlib import Path

from benchmarks.serving import report, workloads
from benchmarks.serving.contenders import LOAD_CORE, contenders, install_peers
from benchmarks.serving.subjects import Subject
from benchmarks.serving.throughput import Bench


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    add = parser.add_argument
    add("--cases", type=re.compile, default="", help="such as table/grpc/1/ or checks/")
    add("--servers", type=re.compile, default="", help="such as nightgate|Mosec")
    add("--all", action="store_true", help="adds 10,000 rows, JSON columns and Flask")
    add("--earlier", type=Path, help="an earlier release's `nightgate`, to set Arrow against")
    add("--seed", type=int, default=0, help="of shapes, sizes and rows")
    add("--rounds", type=int, default=4)
    add("--seconds", type=int, default=1, help="of each run")
    add("--check-seconds", type=int, default=4, help="of each run that times the checks")
    add("--work", type=Path, default=".bench", help="keeps peers and models")
    add("--chart", type=Path)
    options = parser.parse_args()
    options.work = options.work.absolute()
    if missing := [tool for tool in ("wrk", "ip", "unshare") if not shutil.which(tool)]:
        sys.exit(f"Install {' and '.join(missing)}.")
    if options.chart and not importlib.util.find_spec("matplotlib"):
        sys.exit("--chart needs matplotlib, which the extra `bench` has.")
    install_peers(options.work)
    leave_the_network()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the servers are stopped too.

    comparisons, costs, memory, failed = [], [], {}, []
    try:
        for name in ("dense", "table", "large"):
            failed += measure(name, options, comparisons, costs, memory)
    finally:  # After a failure, what was measured before it is still worth having.
        (options.work / "runs.json").write_text(json.dumps(comparisons))
        report.print_rates(comparisons)
        report.print_costs(costs)
        rows = [[server, f"{min(mb):.0f} to {max(mb):.0f}"] for server, mb in memory.items()]
        report.print_table(["Server", "Private memory after the runs (MB)"], rows)
    if options.chart:
        report.draw_chart(comparisons, options.chart)
    if failed:
        sys.exit(f"These cases failed, and are not in the tables: {', '.join(failed)}.")


def measure(name, options, comparisons, costs, memory):
    """Adds one model's figures to the last three arguments. Gives the cases that failed."""
    failed = []

    @contextlib.contextmanager
    def noting_failure(case):
        try:
            yield
        except Exception:
            traceback.print_exc()
            failed.append(case)

    subject = Subject(name, options.work / f"{name}-{options.seed}", options.seed)
    servers, cores = contenders(subject, options.work, options.earlier), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {LOAD_CORE})
    with Bench(subject, servers, options) as bench:
        for workload in workloads.against_peers(subject, everything=options.all):
            if options.cases.search(case := f"peers/{name}/{workload}"):
                with noting_failure(case):
                    comparisons += report.compared(name, workload, bench.by_turns(workload))
        for server, contender in bench.running.items() if name != "large" else ():
            memory.setdefault(server, []).append(sum(contender.megabytes()))
        for workload in workloads.against_no_checks(subject):
            if options.cases.search(case := f"checks/{name}/{workload}"):
                with noting_failure(case):
                    costs.append((name, workload, bench.side_by_side(workload)))
    os.sched_setaffinity(0, cores)
    return failed


def leave_the_network():
    """Starts again with only a loopback interface, because some peers send telemetry."""
    if os.environ.get("BENCHMARK_ISOLATED"):
        return
    script = 'ip link set lo up && BENCHMARK_ISOLATED=1 exec "$@"'
    isolate = ["unshare", "--net", "--map-root-user", "sh", "-c", script, "sh"]
    os.execvp(isolate[0], [*isolate, *sys.orig_argv])


main()
