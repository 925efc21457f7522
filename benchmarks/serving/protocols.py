"""Measures a server's CPU time for a request: by protocol, and with traces on and off.

It needs the peers that `python -m benchmarks.serving` installs, for Triton's client.
"""

import argparse
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.serving.contenders import LOAD_CORE, nightgate
from benchmarks.serving.report import print_table
from benchmarks.serving.subjects import Subject
from benchmarks.serving.throughput import Bench
from benchmarks.serving.workloads import Comparison, Workload

_SIZES = ((1, 1), (1, 64), (256, 2))  # Rows and clients.
_PROTOCOLS = {"http": ("rows", "OIP JSON", "OIP binary"), "grpc": ("Predict", "OIP gRPC")}


class Collector(BaseHTTPRequestHandler):
    """Counts the spans, which shows that the traced server did its work."""

    spans = 0

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            Collector.spans += sum(len(scope.spans) for scope in group.scope_spans)
        self.send_response_only(200)
        self.end_headers()


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.serving.protocols", description=__doc__)
    parser.add_argument("--cases", type=re.compile, default="", help="such as traces/table/http")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--check-seconds", type=int, default=4, help="of each run")
    parser.add_argument("--work", type=Path, default=".bench", help="keeps peers and models")
    options = parser.parse_args(namespace=argparse.Namespace(servers=re.compile("")))
    options.work = options.work.absolute()
    collector = ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    tracing = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0.01",
    }
    subjects = [Subject(name, options.work / f"{name}-0", 0) for name in ("table", "dense")]
    os.sched_setaffinity(0, {LOAD_CORE})
    rows = [row for subject in subjects for row in measure(subject, tracing, options)]
    print_table(["Case", "Entry", "CPU a request (µs)", "Times the first entry's"], rows)
    print(f"The collector got {Collector.spans:,} spans.")


def measure(subject, tracing, options):
    """Each entry has a server of its own, and they all run at once on one core."""
    flags = (subject.base, "--enable_batching")
    servers = [nightgate(*flags, name=name) for name in ("first", "second", "third")]
    servers.append(nightgate(*flags, name="traced", environment=tracing))
    with Bench(subject, servers, options) as bench:
        for protocol, dialects in _PROTOCOLS.items():
            usual = dialects[0]
            groups = {
                "protocols": list(zip(("first", "second", "third"), dialects, strict=False)),
                "traces": [("first", usual), ("traced", usual)],
            }
            for kind, (first, *others) in groups.items():
                for size in _SIZES:
                    workload = Workload(protocol, *size, (Comparison("", first, tuple(others)),))
                    if options.cases.search(case := f"{kind}/{subject.name}/{workload}"):
                        runs = [bench.side_by_side(workload) for _ in range(options.rounds)]
                        for entry in workload.entries:
                            cost = np.median([run[entry] for run in runs]) * 1e6
                            ratio = np.median([run[entry] / run[first] for run in runs])
                            yield [case, ", ".join(entry), f"{cost:,.1f}", f"{ratio:.3f}"]


main()
