"""Checks the flags, reads the files that they name, and makes the settings."""

import dataclasses
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from nightgate_core.buckets.paths import BucketPath, parse_location, require_local
from nightgate_core.cpus import usable_cpus
from nightgate_core.errors import InputError
from nightgate_core.versions.locations import default_state_dir
from nightgate_core.webhook import check_url
from nightgate_serving.config import upstream_files
from nightgate_serving.config.before_fork import in_child_process
from nightgate_serving.config.flags import IGNORED_SWITCHES, IGNORED_VALUES, given_settings
from nightgate_serving.config.secrets import read_secrets
from nightgate_serving.config.settings import Batching, Settings
from nightgate_serving.config.traces import trace_exporter
from nightgate_serving.config.unnumbered import stand_in_base
from nightgate_serving.config.workers import default_workers


def settings_from(flags: Namespace) -> Settings:
    given = given_settings(flags)
    if flags.ssl_config_file:
        # Upstream opens no HTTP port unless asked, and a plain one would bypass the certificates.
        given.setdefault("http_port", 0)
    if "poll_seconds" in given:
        given["bucket_poll_seconds"] = given["poll_seconds"]
    require_local(flags.state_dir, "--state-dir")
    require_local(given.get("prediction_log"), "--prediction-log")
    if flags.enable_model_warmup is False:
        given["warmup_iterations"] = 0
    webhook = flags.webhook or os.environ.get("NIGHTGATE_WEBHOOK")
    monitoring = flags.monitoring_config_file
    source = _model_source(flags)
    folder = source.get("path") or source.get("model_base_path")
    if folder and (base := stand_in_base(folder)):
        source = {"model_base_path": base}
        if flags.path:
            given["model_name"] = flags.model_name or folder.name
    settings = Settings(
        **given,
        **source,
        **_threads(flags),
        http_tls_files=_tls_files(flags),
        metrics_path=upstream_files.read_metrics_path(monitoring) if monitoring else None,
        model_threads=usable_cpus(),
        op_libraries=_op_libraries(flags),
        batching=_batching(flags),
        state_dir=flags.state_dir or default_state_dir(),
        trace_exporter=trace_exporter()[0],
        webhook=check_url(webhook) if webhook else None,
        json_logs=flags.log_format == "json" if flags.log_format else not sys.stderr.isatty(),
    )
    if not (settings.grpc_port or settings.http_port or settings.grpc_socket_path):
        raise InputError("Both ports are 0, so nothing could call the server.")
    if settings.grpc_port and settings.grpc_port == settings.http_port:
        raise InputError(
            f"--port and --rest_api_port are both {settings.grpc_port}. They must differ."
        )
    if settings.prediction_log:
        _make_log_folder(settings.prediction_log)
    secrets = read_secrets(settings)
    workers = flags.workers or in_child_process(default_workers, settings)
    return dataclasses.replace(settings, secrets=secrets, workers=workers)


def notices(flags: Namespace, settings: Settings) -> list[str]:
    found = []
    if ignored := [
        n for n in (*IGNORED_VALUES, *IGNORED_SWITCHES) if getattr(flags, n) is not None
    ]:
        found.append(f"These flags have no effect in nightgate: --{', --'.join(ignored)}.")
    if settings.ssl_config_file and settings.http_port:
        found.append(
            "--ssl_config_file covers gRPC only, so HTTP is not encrypted. Use --tls-cert for both."
        )
    if not flags.workers and settings.workers < usable_cpus():
        found.append(
            f"There is memory for {settings.workers} worker(s), though there are {usable_cpus()} "
            "CPUs. Each worker holds its own copy of the models. --workers overrides this."
        )
    if why_untraced := trace_exporter()[1]:
        found.append(why_untraced)
    if not flags.path and settings.on_loopback:
        found.append("Only this machine can call the server. For others, add --host 0.0.0.0.")
    return found


def _model_source(flags: Namespace) -> dict[str, Any]:
    if (word := str(flags.path).lower()) in ("true", "false") and not Path(flags.path).is_dir():
        raise InputError(f"A switch takes its value after an equals sign: --flag={word}.")
    if flags.path and (flags.model_config_file or flags.model_base_path):
        raise InputError("Give PATH, or --model_base_path or --model_config_file, but not both.")
    for name in ("model_config_file", "model_base_path", "path"):
        if text := getattr(flags, name):
            if isinstance(location := parse_location(text), BucketPath):
                return {name: location}
            # Not resolved, so that a link can be moved to another directory later.
            return {name: Path(os.path.abspath(location))}  # noqa: PTH100
    raise InputError("Say what to serve: nightgate serve PATH")


def _tls_files(flags: Namespace) -> tuple[Path, Path, Path | None] | None:
    if flags.use_alts_credentials:
        raise InputError(
            "--use_alts_credentials is not supported. Use --tls-cert and --tls-client-ca."
        )
    if not (flags.tls_cert or flags.tls_key or flags.tls_client_ca):
        return None
    if not (flags.tls_cert and flags.tls_key) or flags.ssl_config_file:
        raise InputError("TLS needs both --tls-cert and --tls-key, and no --ssl_config_file.")
    return flags.tls_cert, flags.tls_key, flags.tls_client_ca


def _op_libraries(flags: Namespace) -> tuple[Path, ...]:
    libraries = tuple(filter(None, flags.op_library or ()))
    if absent := [library for library in libraries if not library.is_file()]:
        raise InputError(f"--op-library: {absent[0]} is not a file.")
    return libraries


def _threads(flags: Namespace) -> dict[str, Any]:
    """TensorFlow Serving's 0 is automatic. With a worker for each processor, that means one."""
    intra, inter = flags.tensorflow_intra_op_parallelism, flags.tensorflow_inter_op_parallelism
    both = flags.tensorflow_session_parallelism
    if both and intra and inter:
        raise InputError("Set --tensorflow_session_parallelism or the other two, not all three.")
    return {
        "intra_op_threads": intra or both or Settings.intra_op_threads,
        "inter_op_threads": inter or both or Settings.inter_op_threads,
    }


def _batching(flags: Namespace) -> Batching:
    batching = Batching(enabled=bool(flags.enable_batching))
    if flags.batching_parameters_file:
        if not flags.enable_batching:
            raise InputError("--batching_parameters_file needs --enable_batching.")
        batching = upstream_files.read_batching(flags.batching_parameters_file)
    return dataclasses.replace(batching, per_model=bool(flags.enable_per_model_batching_parameters))


def _make_log_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds what callers sent.
    except OSError as error:
        raise InputError(
            f"Cannot make {folder} for the prediction log: {error.strerror}."
        ) from error
