"""Checks the flags, reads the files that they name, and makes the settings."""

import dataclasses
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, get_args

from nightgate_core.cpus import usable_cpus
from nightgate_core.errors import InputError
from nightgate_core.versions.limits import Mode
from nightgate_core.versions.store import default_state_dir
from nightgate_core.webhook import check_url
from nightgate_serving.config import upstream_files
from nightgate_serving.config.flags import IGNORED_SWITCHES, IGNORED_VALUES
from nightgate_serving.config.models import local_path
from nightgate_serving.config.settings import Batching, Settings, Tls


def settings_from(flags: Namespace) -> Settings:
    if flags.rest_api_port is None:
        # Upstream opens no HTTP port unless asked, and a plain one would bypass the certificates.
        flags.rest_api_port = 0 if flags.ssl_config_file else Settings.http_port
    if flags.sanity not in get_args(Mode):
        raise InputError(f"--sanity is enforce, warn or off, not {flags.sanity!r}.")
    if flags.log_format not in (None, "json", "text"):
        raise InputError(f"--log-format is json or text, not {flags.log_format!r}.")
    if not (flags.port or flags.rest_api_port or flags.grpc_socket_path):
        raise InputError("Both ports are 0, so nothing could call the server.")
    if flags.port and flags.port == flags.rest_api_port:
        raise InputError(f"--port and --rest_api_port are both {flags.port}. They must differ.")
    webhook = flags.webhook or os.environ.get("NIGHTGATE_WEBHOOK")
    monitoring = flags.monitoring_config_file
    return Settings(
        **_model_source(flags),
        **_security(flags),
        **_threads(flags),
        config_poll_seconds=flags.model_config_file_poll_wait_seconds,
        poll_seconds=max(flags.file_system_poll_wait_seconds, 0),
        allow_labels_for_unavailable_versions=flags.allow_version_labels_for_unavailable_models,
        host=flags.host.strip("[]"),
        grpc_port=flags.port,
        http_port=flags.rest_api_port,
        grpc_socket_path=flags.grpc_socket_path or None,
        grpc_options=_grpc_options(flags.grpc_channel_arguments or ""),
        cors=flags.rest_api_enable_cors_support,
        metrics_path=upstream_files.read_metrics_path(Path(monitoring)) if monitoring else None,
        workers=flags.workers or usable_cpus(),
        model_threads=usable_cpus(),
        tags=tuple(flags.saved_model_tags.split(",")),
        gpu_memory_fraction=flags.per_process_gpu_memory_fraction,
        warmup_iterations=max(flags.num_request_iterations_for_warmup, 1)
        * flags.enable_model_warmup,
        max_load_retries=flags.max_num_load_retries,
        max_retry_seconds=flags.load_retry_interval_micros / 1e6,
        load_timeout_seconds=flags.load_timeout,
        batching=_batching(flags),
        outputs_as_content=flags.enable_serialization_as_tensor_content,
        check_method_names=flags.enable_signature_method_name_check,
        max_request_bytes=flags.max_request_bytes,
        max_tensor_bytes=flags.max_tensor_bytes,
        max_header_bytes=flags.max_header_bytes,
        max_connections=flags.max_connections,
        max_queue=flags.max_queue,
        http_timeout_seconds=flags.rest_api_timeout_in_ms / 1000,
        read_timeout_seconds=flags.read_timeout,
        drain_seconds=flags.drain_timeout,
        sanity=flags.sanity,
        state_dir=Path(flags.state_dir).absolute() if flags.state_dir else default_state_dir(),
        webhook=check_url(webhook) if webhook else None,
        json_logs=flags.log_format == "json" if flags.log_format else not sys.stderr.isatty(),
        prediction_log=_log_folder(flags.prediction_log) if flags.prediction_log else None,
        prediction_log_rate=flags.prediction_log_rate,
        prediction_log_bytes=flags.prediction_log_bytes,
    )


def notices(flags: Namespace, settings: Settings) -> list[str]:
    found = []
    if ignored := [
        n for n in (*IGNORED_VALUES, *IGNORED_SWITCHES) if getattr(flags, n) is not None
    ]:
        found.append(f"These flags have no effect in nightgate: --{', --'.join(ignored)}.")
    if settings.grpc_tls and settings.http_port and not settings.http_tls_files:
        found.append(
            "--ssl_config_file covers gRPC only, so HTTP is not encrypted. Use --tls-cert for both."
        )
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
            # Not resolved, so that a link can be moved to another directory later.
            return {name: Path(os.path.abspath(local_path(text))), "model_name": flags.model_name}  # noqa: PTH100
    raise InputError("Say what to serve: nightgate serve PATH")


def _security(flags: Namespace) -> dict[str, Any]:
    if flags.use_alts_credentials:
        raise InputError(
            "--use_alts_credentials is not supported. Use --tls-cert and --tls-client-ca."
        )
    token = (
        upstream_files.read_text(Path(flags.token_file))
        if flags.token_file
        else os.environ.get("NIGHTGATE_TOKEN")
    )
    if token is not None and not (
        (token := token.strip()) and token.isascii() and token.isprintable()
    ):
        raise InputError(
            f"{flags.token_file or 'NIGHTGATE_TOKEN'} must hold a token: one line of ASCII."
        )
    if not (flags.tls_cert or flags.tls_key or flags.tls_client_ca):
        tls = (
            upstream_files.read_ssl(Path(flags.ssl_config_file)) if flags.ssl_config_file else None
        )
        return {"token": token, "grpc_tls": tls}
    if not (flags.tls_cert and flags.tls_key) or flags.ssl_config_file:
        raise InputError("TLS needs both --tls-cert and --tls-key, and no --ssl_config_file.")
    files = (
        Path(flags.tls_cert),
        Path(flags.tls_key),
        Path(flags.tls_client_ca) if flags.tls_client_ca else None,
    )
    certificate, key, client_ca = (
        upstream_files.read_text(f).encode() if f else b"" for f in files
    )
    return {
        "token": token,
        "grpc_tls": Tls(certificate, key, client_ca or None),
        "http_tls_files": files,
    }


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
    batching = Batching(enabled=flags.enable_batching)
    if flags.batching_parameters_file:
        if not flags.enable_batching:
            raise InputError("--batching_parameters_file needs --enable_batching.")
        batching = upstream_files.read_batching(Path(flags.batching_parameters_file))
    return dataclasses.replace(batching, per_model=flags.enable_per_model_batching_parameters)


def _grpc_options(text: str) -> tuple[tuple[str, str | int], ...]:
    options: list[tuple[str, str | int]] = []
    for pair in filter(None, text.split(",")):
        key, equals, value = pair.strip().partition("=")
        if not equals:
            raise InputError(f"--grpc_channel_arguments takes KEY=VALUE pairs, not {pair!r}.")
        options.append((key, int(value) if value.removeprefix("-").isdecimal() else value))
    return tuple(options)


def _log_folder(text: str) -> Path:
    folder = Path(text).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds what callers sent.
    except OSError as error:
        raise InputError(
            f"Cannot make {folder} for the prediction log: {error.strerror}."
        ) from error
    return folder
