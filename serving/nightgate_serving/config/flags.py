"""The flags of `nightgate serve`: TensorFlow Serving's, and our own.

A flag is declared here and nowhere else. If it names a `setting`, its default is that field's in
`Settings`, and its value goes there. `from_flags` deals with those that depend on each other.
"""

import argparse
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args

from nightgate_core.versions.limits import Mode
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


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in words:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of: {', '.join(words)}")
        return text

    return parse


def _path(text: str) -> Path | None:
    """A shell leaves a tilde alone after an equals sign. An empty value is the same as none."""
    return Path(os.path.expanduser(text)).absolute() if text else None  # noqa: PTH111


def _grpc_options(text: str) -> tuple[tuple[str, str | int], ...]:
    options: list[tuple[str, str | int]] = []
    for pair in filter(None, text.split(",")):
        key, equals, value = pair.strip().partition("=")
        if not equals:
            raise argparse.ArgumentTypeError(f"{pair!r} is not a KEY=VALUE pair")
        options.append((key, int(value) if value.removeprefix("-").isdecimal() else value))
    return tuple(options)


class Value(NamedTuple):
    """How a flag's value is written. `scale` is the number of its units in the setting's one."""

    metavar: str
    parse: Callable[[str], Any] = str
    scale: float = 1


class Flag(NamedTuple):
    """One flag. It can be spelled with dashes or with underscores."""

    name: str
    value: Value | None  # None for a switch.
    summary: str = argparse.SUPPRESS
    setting: str | None = None
    repeats: bool = False

    @property
    def dest(self) -> str:
        return self.name.replace("-", "_")


_COUNT, _AMOUNT = Value("N", _number(int, 1)), Value("N", _number(int, 0))
_PORT, _SHARE = Value("N", _number(int, 0, 65535)), Value("SHARE", _number(float, 0, 1))
_SECONDS = Value("SECONDS", _number(float, 0.01))
_FILE, _FOLDER = Value("FILE", _path), Value("DIR", _path)

# fmt: off
_GROUPS = {
    "serving": (
        Flag("host", Value("ADDRESS", lambda text: text.strip("[]")),
             "the address to listen on; 0.0.0.0 or :: for all", "host"),
        Flag("port", _PORT, "for gRPC; 0 turns it off", "grpc_port"),
        Flag("rest_api_port", _PORT, "for HTTP; 0 turns it off", "http_port"),
        Flag("workers", Value("N", _number(int, 1, 1024)),
             "processes that answer requests (default: one for each CPU, if the models fit)"),
        Flag("op-library", _FILE, "a library of custom ops; repeat it for several", repeats=True),
        Flag("log-format", Value("FORMAT", _one_of("json", "text")),
             "json or text (default: text on a terminal)"),
    ),
    "the gate": (
        Flag("sanity", Value("MODE", _one_of(*get_args(Mode))),
             "enforce, follow (other servers' verdicts), warn or off", "sanity"),
        Flag("state-dir", _FOLDER, "where verdicts go if a model's directory is read-only"),
        Flag("webhook", Value("URL"), "post verdicts and alerts here (or set NIGHTGATE_WEBHOOK)"),
        Flag("prediction-log", _FOLDER, "write inputs and outputs here", "prediction_log"),
        Flag("prediction-log-rate", _SHARE, "the share of requests to write",
             "prediction_log_rate"),
        Flag("prediction-log-bytes", _COUNT, "the size at which a file is rotated",
             "prediction_log_bytes"),
    ),
    "security (the files are read again when they change)": (
        Flag("token-file", _FILE, "require this bearer token (or set NIGHTGATE_TOKEN)",
             "token_file"),
        Flag("public-metrics", None, "let /metrics be scraped without the token", "public_metrics"),
        Flag("tls-cert", _FILE, "serve both ports over TLS, with this PEM certificate"),
        Flag("tls-key", _FILE, "the certificate's PEM key"),
        Flag("tls-client-ca", _FILE, "require client certificates signed by this authority"),
    ),
    "limits, for each worker": (
        Flag("max-request-bytes", _COUNT, "of a request, also once unpacked", "max_request_bytes"),
        Flag("max-tensor-bytes", _COUNT, "of a request's tensors", "max_tensor_bytes"),
        Flag("max-unsent-bytes", _COUNT, "of all the answers that are yet to be read",
             "max_unsent_bytes"),
        Flag("max-header-bytes", Value("N", _number(int, 1024, 1 << 20)),
             "of a request's headers", "max_header_bytes"),
        Flag("max-connections", Value("N", _number(int, 1, 1e6)), "on each port",
             "max_connections"),
        Flag("max-queue", _COUNT, "requests waiting for one signature", "max_queue"),
        Flag("read-timeout", _SECONDS, "for an HTTP request to arrive", "read_timeout_seconds"),
        Flag("load-timeout", _SECONDS, "for a version to load", "load_timeout_seconds"),
        Flag("drain-timeout", _SECONDS, "for requests to finish after SIGTERM", "drain_seconds"),
    ),
    "as in TensorFlow Serving (switches also take =true and =false)": (
        Flag("model_name", Value("NAME"), "the name of the one model", "model_name"),
        Flag("model_base_path", Value("DIR"), "its directory, in place of PATH"),
        Flag("model_config_file", Value("FILE"), "a ModelServerConfig, in place of PATH"),
        Flag("model_config_file_poll_wait_seconds", Value("SECONDS", _number(float, 0)),
             "0 reads it once", "config_poll_seconds"),
        Flag("file_system_poll_wait_seconds",
             Value("SECONDS", lambda text: max(_number(float, -1)(text), 0)),
             "0 looks once", "poll_seconds"),
        Flag("allow_version_labels_for_unavailable_models", None, "in a reload call",
             "allow_labels_for_unavailable_versions"),
        Flag("enable_batching", None, "merge requests to other trainers' models too"),
        Flag("batching_parameters_file", _FILE, "a BatchingParameters"),
        Flag("enable_per_model_batching_parameters", None,
             "read each version's batching_params.pbtxt"),
        Flag("monitoring_config_file", _FILE, "a MonitoringConfig, for a second metrics path"),
        Flag("ssl_config_file", _FILE, "an SSLConfig, for gRPC only", "ssl_config_file"),
        Flag("rest_api_timeout_in_ms", _COUNT._replace(scale=1e3),
             "for an HTTP call to be answered", "http_timeout_seconds"),
        Flag("rest_api_enable_cors_support", None, "let any web page call the server", "cors"),
        Flag("tensorflow_intra_op_parallelism", _AMOUNT, "threads within an op"),
        Flag("tensorflow_inter_op_parallelism", Value("N", _number(int, -1)), "ops at once"),
        Flag("tensorflow_session_parallelism", _AMOUNT, "sets both"),
        Flag("enable_model_warmup", None, "run a version's warm-up requests, unless =false"),
        Flag("num_request_iterations_for_warmup",
             Value("N", lambda text: max(_AMOUNT.parse(text), 1)),
             "how many times", "warmup_iterations"),
        Flag("max_num_load_retries", _AMOUNT, "for a version that fails (default: no limit)",
             "max_load_retries"),
        Flag("load_retry_interval_micros", _AMOUNT._replace(scale=1e6),
             "the longest pause between them", "max_retry_seconds"),
        Flag("grpc_channel_arguments", Value("KEY=VALUE,...", _grpc_options),
             "for the gRPC server", "grpc_options"),
        Flag("grpc_socket_path", Value("PATH", os.path.expanduser),
             "a UNIX socket for gRPC, beside the port", "grpc_socket_path"),
        Flag("per_process_gpu_memory_fraction", _SHARE, "0 lets it grow", "gpu_memory_fraction"),
        Flag("saved_model_tags", Value("TAG,...", lambda text: tuple(text.split(","))),
             "which graph to load", "tags"),
        Flag("enable_serialization_as_tensor_content", None, "answer gRPC in tensor_content",
             "outputs_as_content"),
        Flag("enable_signature_method_name_check", None, "for classify and regress",
             "check_method_names"),
        Flag("enable_grpc_healthcheck_service", None),  # It is always on.
        Flag("use_alts_credentials", None),
        Flag("version", None),
        *(Flag(name, Value("N")) for name in IGNORED_VALUES),
        *(Flag(name, None) for name in IGNORED_SWITCHES),
    ),
}
# fmt: on
_SWITCH_ENDINGS = dict.fromkeys(("", "=true", "=True", "=1"), True)
_SWITCH_ENDINGS |= dict.fromkeys(("=false", "=False", "=0"), False)


def add_flags(parser: argparse.ArgumentParser) -> None:
    """A flag that is not given is None."""
    parser.usage = "%(prog)s PATH [flags]"
    summary = "a model's directory of numbered versions, or a directory of those"
    parser.add_argument("path", nargs="?", metavar="PATH", help=summary)
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for flag in flags:
            for spelling, options in _spellings(flag):
                shown = _help(flag) if spelling == f"--{flag.name}" else argparse.SUPPRESS
                group.add_argument(spelling, dest=flag.dest, help=shown, **options)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields of `Settings` that were set by a flag of their own."""
    given = {}
    for flag in (flag for flags in _GROUPS.values() for flag in flags):
        if flag.setting and (value := getattr(arguments, flag.dest)) is not None:
            scale = flag.value.scale if flag.value else 1
            given[flag.setting] = value if scale == 1 else value / scale
    return given


def _spellings(flag: Flag) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in dict.fromkeys((flag.name, flag.name.replace("_", "-"), flag.dest)):
        if value := flag.value:
            action = "append" if flag.repeats else "store"
            yield f"--{name}", {"action": action, "type": value.parse, "metavar": value.metavar}
        else:
            for ending, is_on in _SWITCH_ENDINGS.items():
                yield f"--{name}{ending}", {"action": "store_const", "const": is_on}


def _help(flag: Flag) -> str:
    default = getattr(Settings, flag.setting) if flag.setting else None
    if not flag.value or default in (None, ()):
        return flag.summary
    if flag.value.scale != 1:
        default = round(default * flag.value.scale)
    return (
        f"{flag.summary} (default: {','.join(default) if isinstance(default, tuple) else default})"
    )
