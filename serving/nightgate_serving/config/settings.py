"""Everything that the flags and their files decide. Fixed for the life of a server."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path

from nightgate_core.buckets.paths import Location
from nightgate_core.versions.limits import Mode

MEBIBYTE = 1 << 20
BACKLOG = 4096  # Connections that the kernel holds until a worker accepts them.


@dataclass(frozen=True)
class Batching:
    """How requests to one signature are merged into batches."""

    enabled: bool = False  # For other trainers' models. Our own exports are always merged.
    per_model: bool = False
    max_rows: int = 1000
    allowed_sizes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Tls:
    """A certificate and its key, as PEM. With `client_ca`, clients need one that it signed."""

    certificate: bytes
    key: bytes = field(repr=False)
    client_ca: bytes | None = None


@dataclass(frozen=True)
class Secrets:
    """What the token and TLS files held when they were last read."""

    tokens: tuple[bytes, ...] = field(default=(), repr=False)
    tls: Tls | None = None


@dataclass(frozen=True)
class Settings:
    """A server's settings, with the flags' defaults. `flags.py` says what each field is for."""

    # Where the models are: exactly one of these three.
    path: Location | None = None
    model_base_path: Location | None = None
    model_config_file: Location | None = None
    model_name: str | None = None
    config_poll_seconds: float = 0
    poll_seconds: float = 0.5
    bucket_poll_seconds: float = 22  # Each poll is paid for. This leaves 8 s of 30 for loading.
    allow_labels_for_unavailable_versions: bool = False

    host: str = "127.0.0.1"
    grpc_port: int = 8500
    http_port: int = 8501
    grpc_socket_path: str | None = None
    grpc_options: tuple[tuple[str, str | int], ...] = ()
    ssl_config_file: Path | None = None
    http_tls_files: tuple[Path, Path, Path | None] | None = None
    token_file: Path | None = None
    secrets: Secrets = Secrets()  # As they were at start-up. A worker's `Access` has the latest.
    cors: bool = False
    public_metrics: bool = False
    metrics_path: str | None = None  # Beside /metrics.

    workers: int = 1
    model_threads: int = 1
    tags: tuple[str, ...] = ("serve",)
    intra_op_threads: int = 1
    inter_op_threads: int = -1
    gpu_memory_fraction: float = 0
    op_libraries: tuple[Path, ...] = ()
    warmup_iterations: int = 1
    max_load_retries: int | None = None
    max_retry_seconds: float = 30
    load_timeout_seconds: float = 600
    batching: Batching = Batching()
    outputs_as_content: bool = False
    check_method_names: bool = False

    max_request_bytes: int = 64 * MEBIBYTE
    max_tensor_bytes: int = 256 * MEBIBYTE
    max_unsent_bytes: int = 256 * MEBIBYTE
    max_header_bytes: int = 32 << 10
    max_connections: int = 4096
    max_queue: int = 1024
    http_timeout_seconds: float = 30
    read_timeout_seconds: float = 30
    idle_timeout_seconds: float = 620  # Longer than cloud load balancers keep a connection.
    drain_seconds: float = 25  # Inside the 30 s that Kubernetes allows.

    sanity: Mode = "enforce"
    state_dir: Path | None = None
    webhook: str | None = field(default=None, repr=False)
    json_logs: bool = True
    trace_exporter: str | None = None
    prediction_log: Path | None = None
    prediction_log_rate: float = 1.0
    prediction_log_bytes: int = 64 * MEBIBYTE

    @property
    def max_waiting_bytes(self) -> int:
        """The most that one worker holds of requests that are arriving, queued or running."""
        return 8 * self.max_request_bytes

    @property
    def on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
