"""The flags of `nightgate serve`: TensorFlow Serving's, and our own."""

import argparse
import math
import os
from collections.abc import Callable
from typing import Any

from nightgate_serving.config.settings import Settings

# They tune parts that nightgate does not have, so each gets a notice and changes nothing.
IGNORED_VALUES = (
    "rest_api_num_threads",
    "grpc_max_threads",
    "num_load_threads",
    "num_unload_threads",
    "platform_config_file",
    "tensorflow_session_config_file",
    "thread_pool_factory_config_file",
    "mixed_precision",
    "num_tflite_pools",
    "num_tflite_interpreters_per_pool",
)
IGNORED_SWITCHES = (
    "flush_filesystem_caches",
    "remove_unused_fields_from_bundle_metagraph",
    "enable_profiler",
    "prefer_tflite_model",
    "xla_cpu_compilation_enabled",
    "xla_gpu_compilation_enabled",
    "skip_initialize_tpu",
)


def _number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if low <= (value := kind(text)) <= high and value != math.inf:
                return value
        except ValueError:
            pass
        limits = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a {'whole ' * (kind is int)}number {limits}"
        )

    return parse


class _Flags:
    """Each flag can be spelled with dashes or with underscores."""

    def __init__(self, parser: argparse.ArgumentParser, title: str) -> None:
        self._group = parser.add_argument_group(title)

    def value(
        self, name: str, summary: str, metavar: str = "N", kind: Any = str, default: Any = None
    ) -> None:
        if default is not None and summary != argparse.SUPPRESS:
            summary += f" (default: {default})"
        if metavar in ("FILE", "DIR", "PATH"):
            kind = os.path.expanduser  # A shell leaves a tilde alone after an equals sign.
        for spelling in _spellings(name):
            self._group.add_argument(
                spelling,
                dest=name.replace("-", "_"),
                type=kind,
                default=default,
                metavar=metavar,
                help=summary if spelling == f"--{name}" else argparse.SUPPRESS,
            )

    def switch(self, name: str, summary: str, default: bool | None = None) -> None:
        values = {"": True, "=true": True, "=True": True, "=1": True}
        for spelling in _spellings(name):
            for suffix, value in (
                values | dict.fromkeys(("=false", "=False", "=0"), False)
            ).items():
                self._group.add_argument(
                    spelling + suffix,
                    dest=name.replace("-", "_"),
                    action="store_const",
                    const=value,
                    default=default,
                    help=summary if spelling + suffix == f"--{name}" else argparse.SUPPRESS,
                )


def _spellings(name: str) -> list[str]:
    return [f"--{n}" for n in dict.fromkeys((name, name.replace("_", "-"), name.replace("-", "_")))]


def add_flags(parser: argparse.ArgumentParser) -> None:
    count, amount, seconds = _number(int, 1), _number(int, 0), _number(float, 0.01)
    port, hidden = _number(int, 0, 65535), argparse.SUPPRESS
    parser.usage = "%(prog)s PATH [flags]"
    parser.add_argument(
        "path",
        nargs="?",
        metavar="PATH",
        help="a model's directory of numbered versions, or a directory of those",
    )

    add = _Flags(parser, "serving")
    add.value("host", "the address to listen on; 0.0.0.0 for all", "ADDRESS", str, Settings.host)
    add.value("port", "for gRPC; 0 turns it off", "N", port, Settings.grpc_port)
    add.value(
        "rest_api_port", f"for HTTP; 0 turns it off (default: {Settings.http_port})", "N", port
    )
    add.value(
        "workers",
        "processes that answer requests (default: one for each usable CPU)",
        "N",
        _number(int, 1, 1024),
    )
    add.value("log-format", "json or text (default: text on a terminal)", "FORMAT")

    add = _Flags(parser, "the gate")
    add.value("sanity", "enforce, warn or off", "MODE", str, Settings.sanity)
    add.value("state-dir", "where verdicts go if a model's directory is read-only", "DIR")
    add.value("webhook", "post verdicts and alerts here (or set NIGHTGATE_WEBHOOK)", "URL")
    add.value("prediction-log", "write inputs and outputs to this folder", "DIR")
    add.value(
        "prediction-log-rate",
        "the share of requests to write",
        "SHARE",
        _number(float, 0, 1),
        Settings.prediction_log_rate,
    )
    add.value(
        "prediction-log-bytes",
        "the size at which a file is rotated",
        "N",
        count,
        Settings.prediction_log_bytes,
    )

    add = _Flags(parser, "security")
    add.value("token-file", "require this bearer token (or set NIGHTGATE_TOKEN)", "FILE")
    add.value("tls-cert", "serve both ports over TLS, with this PEM certificate", "FILE")
    add.value("tls-key", "the certificate's PEM key", "FILE")
    add.value("tls-client-ca", "require client certificates signed by this authority", "FILE")

    add = _Flags(parser, "limits, for each worker")
    add.value(
        "max-request-bytes",
        "of a request, also once unpacked",
        "N",
        count,
        Settings.max_request_bytes,
    )
    add.value("max-tensor-bytes", "of a request's tensors", "N", count, Settings.max_tensor_bytes)
    add.value(
        "max-header-bytes",
        "of a request's headers",
        "N",
        _number(int, 1024, 1 << 20),
        Settings.max_header_bytes,
    )
    add.value(
        "max-connections", "on each port", "N", _number(int, 1, 1e6), Settings.max_connections
    )
    add.value("max-queue", "requests waiting for one signature", "N", count, Settings.max_queue)
    add.value(
        "read-timeout",
        "for an HTTP request to arrive",
        "SECONDS",
        seconds,
        Settings.read_timeout_seconds,
    )
    add.value(
        "load-timeout", "for a version to load", "SECONDS", seconds, Settings.load_timeout_seconds
    )
    add.value(
        "drain-timeout",
        "for requests to finish after SIGTERM",
        "SECONDS",
        seconds,
        Settings.drain_seconds,
    )

    add = _Flags(parser, "as in TensorFlow Serving (switches also take =true and =false)")
    add.value("model_name", "the name of the one model", "NAME")
    add.value("model_base_path", "its directory, in place of PATH", "DIR")
    add.value("model_config_file", "a ModelServerConfig, in place of PATH", "FILE")
    add.value(
        "model_config_file_poll_wait_seconds", "0 reads it once", "SECONDS", _number(float, 0), 0
    )
    add.value(
        "file_system_poll_wait_seconds",
        "0 looks once",
        "SECONDS",
        _number(float, -1),
        Settings.poll_seconds,
    )
    add.switch("allow_version_labels_for_unavailable_models", "in a reload call", False)
    add.switch("enable_batching", "merge requests to other trainers' models too", False)
    add.value("batching_parameters_file", "a BatchingParameters", "FILE")
    add.switch(
        "enable_per_model_batching_parameters", "read each version's batching_params.pbtxt", False
    )
    add.value("monitoring_config_file", "a MonitoringConfig, for a second metrics path", "FILE")
    add.value("ssl_config_file", "an SSLConfig, for gRPC only", "FILE")
    add.value("rest_api_timeout_in_ms", "for an HTTP call to be answered", "N", count, 30000)
    add.switch("rest_api_enable_cors_support", "let any web page call the server", False)
    add.value("tensorflow_intra_op_parallelism", "threads within an op", "N", amount)
    add.value("tensorflow_inter_op_parallelism", "ops at once", "N", _number(int, -1))
    add.value("tensorflow_session_parallelism", "sets both", "N", amount)
    add.switch("enable_model_warmup", "run a version's warm-up requests (default: true)", True)
    add.value("num_request_iterations_for_warmup", "how many times", "N", amount, 1)
    add.value("max_num_load_retries", "for a version that fails (default: no limit)", "N", amount)
    add.value(
        "load_retry_interval_micros",
        "the longest pause between them",
        "N",
        amount,
        int(Settings.max_retry_seconds * 1e6),
    )
    add.value("grpc_channel_arguments", "for the gRPC server", "KEY=VALUE,...")
    add.value("grpc_socket_path", "a UNIX socket for gRPC, beside the port", "PATH")
    add.value("per_process_gpu_memory_fraction", "0 lets it grow", "SHARE", _number(float, 0, 1), 0)
    add.value("saved_model_tags", "which graph to load", "TAG,...", str, "serve")
    add.switch("enable_serialization_as_tensor_content", "answer gRPC in tensor_content", False)
    add.switch("enable_signature_method_name_check", "for classify and regress", False)
    add.switch("enable_grpc_healthcheck_service", hidden)  # Always on.
    add.switch("use_alts_credentials", hidden)
    add.switch("version", hidden)
    for name in IGNORED_VALUES:
        add.value(name, hidden)
    for name in IGNORED_SWITCHES:
        add.switch(name, hidden)
