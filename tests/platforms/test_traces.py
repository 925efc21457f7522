"""Traces, as they reach an OTLP endpoint on loopback."""

import contextlib
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from nightgate_serving.config import traces as config
from nightgate_serving.inference.traces import Traces
from nightgate_serving.telemetry import spans
from tests.platforms import open_inference as oip
from tests.support import models
from tests.support.command import eventually
from tests.support.server import Server, free_ports

PARENT, ROWS = "00f067aa0ba902b7", {"instances": models.rows(3)}
X = {"x": np.array(models.rows(3), np.float32)}


def traceparent(trace_id, flags="01"):
    return f"00-{trace_id:032x}-{PARENT}-{flags}"


def attributes(holder):
    return {pair.key: pair.value.ListFields()[0][1] for pair in holder.attributes}


class Collector:
    """Takes OTLP over HTTP and over gRPC."""

    def __init__(self):
        self.spans, self.resources, self.tokens = [], [], set()

    def Export(self, request, _=None):
        for group in request.resource_spans:
            self.resources.append(attributes(group.resource))
            self.spans += [span for scope in group.scope_spans for span in scope.spans]
        return otlp.ExportTraceServiceResponse()

    def trace(self, trace_id):
        return {span.name: span for span in self.spans if int(span.trace_id.hex(), 16) == trace_id}

    @contextlib.contextmanager
    def listening(self, protocol):
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/v1/traces"
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.tokens.add(self.headers["api-key"])
                collector.Export(otlp.ExportTraceServiceRequest.FromString(body))
                self.send_response_only(200)
                self.end_headers()

        if protocol == "grpc":
            server = grpc.server(ThreadPoolExecutor(1))
            trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            yield f"http://127.0.0.1:{port}"
            server.stop(0)
        else:
            with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
                threading.Thread(target=server.serve_forever, daemon=True).start()
                yield f"http://127.0.0.1:{server.server_port}"
                server.shutdown()


@pytest.fixture
def base(tmp_path):
    return models.place(models.logistic(), tmp_path / "m", 7).parent


@pytest.mark.parametrize("protocol", ["", "grpc"])
def test_the_callers_trace_continues_through_queue_and_model(base, protocol):
    collector = Collector()
    with collector.listening(protocol) as url:
        variables = {"EXPORTER_OTLP_ENDPOINT": url, "EXPORTER_OTLP_PROTOCOL": protocol}
        variables |= {"EXPORTER_OTLP_HEADERS": "api-key=k", "RESOURCE_ATTRIBUTES": "team=risk"}
        with Server(base, env={f"OTEL_{k}": v for k, v in variables.items()}) as server:
            started = time.time_ns() - 10**9  # The server matches its two clocks only roughly.
            headers = {"traceparent": traceparent(1), "tracestate": "a=b", "X-Request-Id": "r"}
            server.post("m:predict", ROWS, headers=headers)
            oip.post(server, "m", oip.json_body(X)[0], {"TraceParent": traceparent(2, "03")})
            metadata = [("traceparent", traceparent(3))]
            oip.call(server, "ModelInfer", oip.message("m", X), metadata=metadata)
            server.post(
                "m:predict", {"instances": ["private"]}, headers={"traceparent": traceparent(4)}
            )
            server.post("m:predict", ROWS, headers={"traceparent": traceparent(5, "00")})
            server.session.post(
                f"{server.url}/invocations", json=ROWS, headers={"traceparent": "x"}
            )
    # The SDK sends every five seconds, so these were sent because the server stopped.
    for trace_id, name in ((1, "predict m"), (2, "infer m"), (3, "ModelInfer m")):
        trace = collector.trace(trace_id)
        whole, queue, model = trace[name], trace["queue"], trace["model"]
        assert (whole.parent_span_id.hex(), whole.kind) == (PARENT, whole.SPAN_KIND_SERVER)
        assert queue.parent_span_id == model.parent_span_id == whole.span_id
        times = [started, whole.start_time_unix_nano, queue.end_time_unix_nano]
        times += [model.start_time_unix_nano, model.end_time_unix_nano, whole.end_time_unix_nano]
        assert times == sorted(times) and times[-1] < time.time_ns()
        assert attributes(whole)["nightgate.model.version"] == 7
        assert attributes(model) == {"nightgate.model.version": 7, "nightgate.batch.rows": 3}
    first = collector.trace(1)["predict m"]
    assert (first.trace_state, attributes(first)["nightgate.request.id"]) == ("a=b", "r")
    (refused,) = collector.trace(4).values()
    assert attributes(refused)["error.type"] == "INVALID_ARGUMENT" and not refused.status.code
    assert not collector.trace(5)
    assert [span.name for span in collector.spans if not span.parent_span_id] == ["invocations m"]
    assert collector.resources[0].items() >= {"service.name": "nightgate", "team": "risk"}.items()
    assert protocol == "grpc" or collector.tokens == {"k"}


@pytest.mark.parametrize("more", [{}, {"OTEL_PROPAGATORS": "misspelt"}])
def test_neither_a_dead_collector_nor_a_wrong_variable_stops_the_serving(base, more):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_ports(1)[0]}"}
    with Server(base, env=variables | {"OTEL_BSP_SCHEDULE_DELAY": "10"} | more) as server:
        for _ in range(20):
            assert server.post("m:predict", ROWS).ok
        eventually(lambda: "misspelt" in server.log if more else "export" in server.log)
    assert server.process.returncode == 0


@pytest.mark.parametrize(
    ("sampler", "shares"),
    [  # Of calls with no parent, with a sampled one, and with one that was not sampled.
        ("", (1, 1, 0)),
        ("always_on", (1, 1, 1)),
        ("always_off", (0, 0, 0)),
        ("parentbased_always_off", (0, 1, 0)),
        ("parentbased_traceidratio", (0.1, 1, 0)),
        ("traceidratio", (0.1, 0.1, 0.1)),
    ],
)
def test_each_standard_sampler_keeps_its_share(monkeypatch, sampler, shares):
    if sampler:
        monkeypatch.setenv("OTEL_TRACES_SAMPLER", sampler)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.1")
    # The thread that sends spans draws from the shared generator, so seeding that would not do.
    chance = random.Random(0)
    monkeypatch.setattr("nightgate_serving.inference.traces.random", chance.random)
    for flags, share in zip((None, "01", "00"), shares, strict=True):
        kept = InMemorySpanExporter()
        monkeypatch.setattr(spans, "_exporter", lambda _, kept=kept: kept)
        traces, ids = Traces("console"), [chance.getrandbits(128) for _ in range(1000)]
        meter = SimpleNamespace(api="predict", model="m")
        for trace_id in ids:
            headers = {"traceparent": traceparent(trace_id, flags)} if flags else {}
            caller = SimpleNamespace(header=lambda name, headers=headers: headers.get(name, ""))
            call = SimpleNamespace(
                caller=caller, meter=meter, started=0, request_id="", outcome=b""
            )
            traces.add([call], None)
        traces.close(10)
        found = {span.context.trace_id for span in kept.get_finished_spans()}
        assert len(found) / 1000 == pytest.approx(share, rel=0.3 * (share < 1))
        if sampler == "traceidratio" and flags:  # Every service must keep the same traces.
            assert found == {each for each in ids if each % 2**64 < 0.1 * 2**64}


def test_a_malformed_tracestate_is_not_logged(caplog):
    headers = {"traceparent": traceparent(1), "tracestate": "Not A Member"}
    (sender := spans.Spans("console")).close()
    assert sender.parent(headers)[0].trace_id == 1 and not caplog.text


ENDPOINT = {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


@pytest.mark.parametrize(
    ("variables", "exporter", "words"),
    [
        ({}, None, None),
        ({"EXPORTER_OTLP_ENDPOINT": "", "SERVICE_NAME": "a"}, None, None),
        (ENDPOINT, "http/protobuf", None),
        ({"TRACES_EXPORTER": "OTLP", "EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, "grpc", None),
        ({"TRACES_EXPORTER": "console"}, "console", None),
        (ENDPOINT | {"SDK_DISABLED": "True"}, None, None),
        (ENDPOINT | {"TRACES_EXPORTER": "none"}, None, None),
        (ENDPOINT | {"TRACES_EXPORTER": "zipkin"}, None, "otlp, console or none"),
        (ENDPOINT | {"EXPORTER_OTLP_PROTOCOL": "http/json"}, None, "http/protobuf or grpc"),
    ],
)
def test_the_variables_that_turn_traces_on(monkeypatch, variables, exporter, words):
    monkeypatch.setattr(os, "environ", {f"OTEL_{k}": v for k, v in variables.items()})
    found, why = config.trace_exporter()
    assert found == exporter and (words in why if words else why is None)


def test_without_the_extra_the_message_gives_the_command(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.delitem(sys.modules, "opentelemetry.sdk")
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    assert config.trace_exporter()[1].endswith("pip install '.[tracing]'")


def test_the_server_imports_no_opentelemetry_by_itself():
    script = "import sys, nightgate_serving.processes.master; exit('opentelemetry' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
