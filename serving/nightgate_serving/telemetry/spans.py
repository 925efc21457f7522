"""Sends finished spans through OpenTelemetry's SDK, which the standard variables configure.

Import this only in a worker, and only when traces are on.
"""

import importlib
import importlib.metadata
import logging
import random
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opentelemetry import propagate
from opentelemetry.propagators.textmap import Getter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    get_current_span,
)

# A sampler's description names the rule for new traces first.
_ROOT_SAMPLER = re.compile(r"AlwaysOn|(AlwaysOff)|TraceIdRatioBased\{(.*?)\}")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_UNSET, _ERROR = Status(StatusCode.UNSET), Status(StatusCode.ERROR)


class Span(NamedTuple):
    """A step of a call that has already ended. The times are Unix nanoseconds."""

    name: str
    start: int
    end: int
    attributes: Mapping[str, str | int]
    has_failed: bool = False


class Sampling(NamedTuple):
    """The SDK's sampler in plain terms, so that most calls can be passed over without it."""

    rate: float  # The share of new traces that are kept.
    follows_parent: bool  # Otherwise the caller's trace id decides, at the same rate.
    headers: Sequence[str]  # Those that the propagators read to find a parent, in lower case.


class _Headers(Getter[Mapping[str, str]]):
    """Gives a propagator a request's headers. Some ask for a name with capitals."""

    def get(self, carrier: Mapping[str, str], key: str) -> list[str] | None:
        return [value] if (value := carrier.get(key.lower())) else None

    def keys(self, carrier: Mapping[str, str]) -> list[str]:
        return list(carrier)


_GETTER = _Headers()


class _FixedResource(Resource):
    """A resource that is quick to hash, which the exporter does for every span."""

    __hash__ = object.__hash__


class Spans:
    """A worker's way to the collector. A thread does the sending, and drops what it cannot send."""

    def __init__(self, exporter: str) -> None:
        # It would quote a malformed `tracestate` for each request, even one with no token.
        logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)
        version = importlib.metadata.version("nightgate")
        self._scope = InstrumentationScope("nightgate", version)
        attributes = dict(Resource.create().attributes)
        if str(attributes[SERVICE_NAME]).startswith("unknown_service"):
            attributes[SERVICE_NAME] = "nightgate"
        self._resource = _FixedResource({SERVICE_VERSION: version} | attributes)
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._processor = BatchSpanProcessor(_exporter(exporter))
        fields = {name.lower() for name in propagate.get_global_textmap().fields}
        root = _ROOT_SAMPLER.search(description := self._sampler.get_description())
        self.sampling = Sampling(
            rate=1.0 if not root else 0.0 if root[1] else float(root[2] or 1),
            follows_parent=description.startswith("ParentBased"),
            headers=sorted(fields - {"baggage"}),
        )

    def parent(self, headers: Mapping[str, str]) -> tuple[SpanContext | None, bool]:
        """The caller's span, if it named one, and whether the sampler keeps that trace."""
        context = propagate.extract(headers, getter=_GETTER)
        if not (parent := get_current_span(context).get_span_context()).is_valid:
            return None, False
        result = self._sampler.should_sample(context, parent.trace_id, "")
        return parent, result.decision is Decision.RECORD_AND_SAMPLE

    def send(self, parent: SpanContext | None, whole: Span, parts: Sequence[Span]) -> None:
        """Without a `parent`, `whole` begins a new trace."""
        trace_id = parent.trace_id if parent else random.getrandbits(128) or 1
        own = self._send(trace_id, parent, whole, SpanKind.SERVER)
        for part in parts:
            self._send(trace_id, own, part, SpanKind.INTERNAL)

    def _send(
        self, trace_id: int, parent: SpanContext | None, span: Span, kind: SpanKind
    ) -> SpanContext:
        # A `Tracer` is for spans that are under way, and takes ten times as long to make one.
        state = parent.trace_state if parent else None
        context = SpanContext(trace_id, random.getrandbits(64) or 1, False, _SAMPLED, state)
        self._processor.on_end(
            ReadableSpan(
                span.name,
                context,
                parent,
                self._resource,
                span.attributes,
                kind=kind,
                status=_ERROR if span.has_failed else _UNSET,
                start_time=span.start,
                end_time=span.end,
                instrumentation_scope=self._scope,
            )
        )
        return context

    def close(self) -> None:
        """Sends what is waiting. With a collector that is down, that can take half a minute."""
        self._processor.shutdown()  # type: ignore[no-untyped-call]


def _exporter(kind: str) -> SpanExporter:
    if kind == "console":
        return ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\n")
    module = importlib.import_module(
        f"opentelemetry.exporter.otlp.proto.{kind.partition('/')[0]}.trace_exporter"
    )
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter
