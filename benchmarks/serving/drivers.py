"""Puts load on a server, with the headers that a proxy adds and with different rows each time."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.serving import grpc_load

_WRK_SCRIPT = Path(__file__).with_name("proxied.lua")


@dataclass(frozen=True)
class Result:
    count: float  # Of requests, or of messages on a stream.
    rate: float  # The same, a second.
    p50_ms: float = np.nan
    p99_ms: float = np.nan


def write_bodies(path, bodies):
    """Stores pairs of headers and body for `over_http`."""
    with path.open("wb") as file:
        for headers, body in bodies:
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            rest = b"%bContent-Length: %d\r\n\r\n%b" % (lines.encode(), len(body), body)
            file.write(b"%d\n%b" % (len(rest), rest))
    return path


def over_http(url, bodies_file, clients, seconds):
    flags = ["-t1", f"-c{clients}", f"-d{seconds}", "--timeout=60", "-s", _WRK_SCRIPT]
    command = ["wrk", *flags, url, "--", bodies_file, str(np.random.randint(1 << 30))]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    count, rate, p50, p99, errors = map(float, printed.partition("result")[2].split())
    if errors:
        raise RuntimeError(f"{url} failed {errors:.0f} requests.")
    return Result(count, rate, p50 / 1000, p99 / 1000)


def over_grpc(address, path, messages, connections, calls_each, seconds):
    latencies, spent = grpc_load.unary(address, path, messages, connections, calls_each, seconds)
    return Result(
        len(latencies), len(latencies) / spent, *np.percentile(latencies, [50, 99]) * 1000
    )


def over_streams(address, path, messages, connections, seconds):
    rate = grpc_load.streamed(address, path, messages, connections, seconds)
    return Result(rate * seconds, rate)
