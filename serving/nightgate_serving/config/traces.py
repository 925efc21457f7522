"""Reads OpenTelemetry's variables to tell whether traces are wanted, without importing its SDK."""

import importlib.util
import os
from typing import Literal

Exporter = Literal["http/protobuf", "grpc", "console"]

_MODULES: dict[Exporter, str] = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc",
    "console": "opentelemetry.sdk",
}


def trace_exporter() -> tuple[Exporter | None, str | None]:
    """How to export traces, if at all. If they are wanted and cannot be had, it says why.

    That is no reason not to serve, because a cluster may set these variables for every pod.
    """
    has_endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    names = (_variable("TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")).split(",")
    names = [name.strip() for name in names]
    if _variable("SDK_DISABLED") == "true" or "none" in names:
        return None, None
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    exporter: Exporter = "grpc" if protocol == "grpc" else "http/protobuf"
    if "otlp" not in names:
        if "console" not in names:
            return None, "No traces are sent: OTEL_TRACES_EXPORTER must be otlp, console or none."
        exporter = "console"
    elif protocol not in ("", exporter):
        return (
            None,
            "No traces are sent: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc.",
        )
    if not _is_installed(_MODULES[exporter]):
        return None, (
            "No traces are sent, because that needs the extra nightgate[tracing]. In nightgate's "
            "source folder, run: pip install '.[tracing]'"
        )
    return exporter, None


def _variable(*names: str) -> str:
    """The first that is set. An empty one counts as unset."""
    values = (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)
    return next(filter(None, values), "")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Even its parent is absent.
        return False
