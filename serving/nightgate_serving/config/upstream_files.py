"""TensorFlow Serving's text-format files for batching, monitoring and SSL."""

from pathlib import Path
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from nightgate_core.buckets.paths import Location
from nightgate_core.errors import InputError
from nightgate_proto import management_pb2 as pb
from nightgate_serving.config.settings import Batching, Tls

M = TypeVar("M", bound=Message)

UPSTREAM_METRICS_PATH = "/monitoring/prometheus/metrics"


def read_text(path: Location) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_message(path: Location, message: M, *, is_secret: bool = False) -> M:
    try:
        return text_format.Parse(read_text(path), message)
    except text_format.ParseError as error:
        # The parser's message quotes the line.
        detail = f"line {error.GetLine()} is not valid." if is_secret else error
        raise InputError(f"{path}: {detail}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply.") from error


def read_batching(path: Path) -> Batching:
    """The fields for waiting and for threads are read and ignored: a batch never waits."""
    given = read_message(path, pb.BatchingParameters())
    max_rows = given.max_batch_size.value if given.HasField("max_batch_size") else Batching.max_rows
    if given.enable_large_batch_splitting.value and given.HasField("max_execution_batch_size"):
        max_rows = given.max_execution_batch_size.value
    sizes = tuple(given.allowed_batch_sizes)
    if max_rows < 1:
        raise InputError(f"{path}: the batch size must be at least 1.")
    if sizes and (list(sizes) != sorted(set(sizes)) or sizes[-1] != max_rows or sizes[0] < 1):
        raise InputError(f"{path}: allowed_batch_sizes must increase, and end at {max_rows}.")
    return Batching(enabled=True, max_rows=max_rows, allowed_sizes=sizes)


def read_metrics_path(path: Path) -> str | None:
    given = read_message(path, pb.MonitoringConfig()).prometheus_config
    if given.path and not given.path.startswith("/"):
        raise InputError(f"{path}: the path must start with a slash, and is {given.path!r}.")
    return (given.path or UPSTREAM_METRICS_PATH) if given.enable else None


def read_ssl(path: Path) -> Tls:
    given = read_message(path, pb.SSLConfig(), is_secret=True)
    texts = (given.server_key, given.server_cert, *filter(None, [given.custom_ca]))
    if not all("-----BEGIN " in text for text in texts):
        raise InputError(f"{path} needs server_key and server_cert as PEM text, not as paths.")
    if given.client_verify and not given.custom_ca:
        raise InputError(f"{path} sets client_verify, which needs custom_ca.")
    client_ca = given.custom_ca.encode() if given.client_verify else None
    return Tls(given.server_cert.encode(), given.server_key.encode(), client_ca)
