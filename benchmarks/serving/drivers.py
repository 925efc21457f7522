"""Puts load on a server with wrk and h2load, from a core of their own."""

import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ON_LOAD_CORE = ("taskset", "-c", "1")

_WRK_SCRIPT = """
local requests, sent = {}, 0
function init(words)
  for body in io.lines(words[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  sent = sent %% #requests + 1
  return requests[sent]
end
function delay() return %d end
function done(summary, latency)
  local e = summary.errors
  print("result", summary.requests / summary.duration * 1e6, latency:percentile(50),
    latency:percentile(99), e.status + e.connect + e.write + e.timeout)
end
"""


@dataclass(frozen=True)
class Result:
    rate: float  # Requests, or messages, a second.
    p50_ms: float
    p99_ms: float


def over_http(url, bodies, clients, seconds, pause_ms=0):
    script = _WRK_SCRIPT % pause_ms
    if not pause_ms:  # Even a pause of nothing costs wrk a timer.
        script = re.sub("function delay.*", "", script)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.lua").write_text(script)
        Path(folder, "bodies").write_bytes(b"\n".join(bodies))
        flags = ["-t1", f"-c{clients}", f"-d{seconds}", "--timeout=60", "-s", "script.lua"]
        printed = _run(["wrk", *flags, url, "--", "bodies"], folder)
    rate, p50, p99, errors = map(float, printed.partition("result")[2].split())
    if errors:
        raise RuntimeError(f"{url} failed {errors:.0f} requests.")
    return Result(rate, p50 / 1000, p99 / 1000)


def over_grpc(url, messages, answer_bytes, clients, seconds):
    """Each call sends all the `messages`, so several make it a stream."""
    with tempfile.TemporaryDirectory() as folder:
        framed = b"".join(struct.pack(">BI", 0, len(message)) + message for message in messages)
        Path(folder, "body").write_bytes(framed)
        headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        # Streams are few and long, so a time limit would cut off much of the work.
        length = f"-n{clients}" if len(messages) > 1 else f"-D{seconds}"
        flags = [f"-c{clients}", length, "-d", "body", "--log-file=log", *headers]
        printed = _run(["h2load", *flags, url], folder)
        microseconds = np.loadtxt(Path(folder, "log"), usecols=2, ndmin=1)
    # h2load takes a gRPC error for a success, but an error has no message.
    received = int(re.search(r"\((\d+)\) data", printed)[1])
    if received < 0.97 * len(microseconds) * len(messages) * (answer_bytes + 5):
        raise RuntimeError(f"{url} answered with errors:\n{printed}")
    rate = float(re.search(r"([\d.]+) req/s", printed)[1]) * len(messages)
    if len(messages) > 1:
        return Result(clients * len(messages) / microseconds.max() * 1e6, np.nan, np.nan)
    return Result(rate, *np.percentile(microseconds, [50, 99]) / 1000)


def _run(command, folder):
    command = [*ON_LOAD_CORE, *command]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
