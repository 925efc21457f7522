"""Times the server beside Mosec, MLServer, PyTriton and Flask. Needs Linux, wrk and h2load."""

import argparse
import json
import os
import re
import shutil
import sys
from pathlib import Path

from benchmarks.serving import report, throughput
from benchmarks.serving.contenders import install_peers
from benchmarks.serving.subjects import Subject


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--cases", type=re.compile, default="", help="such as table/grpc/1/")
    parser.add_argument("--servers", type=re.compile, default="", help="such as nightgate|Mosec")
    parser.add_argument("--seed", type=int, default=0, help="of shapes, sizes and rows")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=2, help="of each run")
    parser.add_argument("--work", type=Path, default=".bench", help="keeps peers and models")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    options.work = options.work.absolute()
    if missing := [tool for tool in ("wrk", "h2load", "ip", "unshare") if not shutil.which(tool)]:
        sys.exit(f"Install {' and '.join(missing)}. Debian has h2load in nghttp2-client.")
    install_peers(options.work)
    leave_the_network()

    records, memory = [], {}
    for name in ("dense", "table", "large"):
        subject = Subject(name, options.work / f"{name}-{options.seed}", options.seed)
        if any(
            options.cases.search(f"{name}/{c}") for c in throughput.cases(subject, options.seed)
        ):
            runs, memory[name] = throughput.measure(subject, options)
            records += runs
            (options.work / "runs.json").write_text(json.dumps(records))
    report.print_tables(records)
    servers = dict.fromkeys(server for sizes in memory.values() for server in sizes)
    rows = [[server, *(f"{sizes[server]:.0f}" for sizes in memory.values())] for server in servers]
    report.print_table(["Memory (MB)", *memory], rows)
    if options.chart:
        report.draw_chart(records, options.chart)


def leave_the_network():
    """Starts again with only a loopback interface, because some peers send telemetry."""
    if os.environ.get("BENCHMARK_ISOLATED"):
        return
    script = 'ip link set lo up && BENCHMARK_ISOLATED=1 exec "$@"'
    isolate = ["unshare", "--net", "--map-root-user", "sh", "-c", script, "sh"]
    os.execvp(isolate[0], [*isolate, *sys.orig_argv])


main()
