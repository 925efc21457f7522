"""Installs, starts and calls nightgate and its peers. Each server has the same one core."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from benchmarks.serving.dialects import OpenInference, TensorFlowServing
from benchmarks.timing import NIGHTGATE
from tests.support.server import free_ports

ON_SERVER_CORE = ("taskset", "-c", "0")
HERE = Path(__file__).parent
PEERS = {
    "mosec": ["mosec==0.9.8", "numpy==2.4.6", "orjson==3.13.0"],
    "mlserver": ["mlserver==1.7.1"],
    "pytriton": ["nvidia-pytriton==0.7.0"],
}
OURS, UNCHECKED, EMPTY, FLASK = "nightgate", "nightgate, no checks", "empty grpcio", "Flask"
BARE = "bare runtime"
NOT_PEERS = (OURS, UNCHECKED, EMPTY, BARE)


def install_peers(folder):
    for name, packages in PEERS.items():
        if not (done := folder / name / "installed").exists():
            print(f"Installing {name}.", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", folder / name], check=True)
            subprocess.run([folder / name / "bin/pip", "install", "-q", *packages], check=True)
            done.touch()


def private_megabytes(pid):
    """Mapped files do not count, and a page shared since a fork is split among its sharers."""
    pages = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(r"Pss_Anon: *(\d+)", pages)[1]) / 1024


@dataclass
class Contender:
    name: str
    command: list  # {http} and {grpc} stand for its ports.
    dialect: object
    protocols: tuple = ("http", "grpc")
    min_clients: int = 1  # Waiting for a batch to fill cannot help fewer.
    environment: dict = field(default_factory=dict)
    pinning: tuple = ON_SERVER_CORE

    def __enter__(self):
        http_port, grpc_port = free_ports(2)
        self.http_url = f"http://127.0.0.1:{http_port}"
        self.grpc_address = f"127.0.0.1:{grpc_port}"
        words = [str(word).format(http=http_port, grpc=grpc_port) for word in self.command]
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        scratch = dict.fromkeys(("TMPDIR", "PYTRITON_HOME"), self._scratch.name)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*self.pinning, *words],
                stdout=log,
                stderr=log,
                cwd=self._scratch.name,
                env=os.environ | self.environment | scratch,
                process_group=0,
            )
        return self

    def __exit__(self, *_):
        for pid in self._pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        self._scratch.cleanup()

    def post(self, body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.http_url + self.dialect.http_path, body, headers)
        with urllib.request.urlopen(request) as response:
            return response.read()

    def call(self, message):
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self.grpc_address, options) as channel:
            return channel.unary_unary(self.dialect.grpc_path)(message)

    def wait_for_an_answer(self, columns, seconds=180):
        deadline = time.monotonic() + seconds
        while True:
            try:
                if "http" in self.protocols:
                    self.post(self.dialect.json(columns, "rows"))
                if "grpc" in self.protocols:
                    self.call(self.dialect.message(columns))
                return
            except (OSError, grpc.RpcError) as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{self.name}: {self._log.read_text()[-3000:]}") from error
                time.sleep(0.02)

    def megabytes(self):
        return list(map(private_megabytes, self._pids()))

    def _pids(self):
        pids = [self.process.pid]
        for pid in pids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    pids += map(int, children.read_text().split())
        return pids


def nightgate(base, *flags, name=OURS, launcher=(NIGHTGATE,)):
    ports = ["--port={grpc}", "--rest_api_port={http}"]
    command = [*launcher, "serve", base, "--model_name=m", *ports, *flags]
    dialect = TensorFlowServing("/v1/models/m:predict")
    return Contender(name, command, dialect, ("http", "grpc", "stream"))


def contenders(subject, peers):
    # Our own exports are merged by default. For other models, TensorFlow Serving's flag allows it.
    flags = () if subject.is_table else ("--enable_batching",)
    unmetered = (sys.executable, HERE / "unmetered.py")
    plain, v2 = TensorFlowServing("/inference"), OpenInference(peers / "mlserver/bin/python")
    environment = {
        "BENCHMARK_MODEL": subject.description(),
        "PYTHONPATH": str(HERE / "peers"),
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),  # Triton embeds libpython.
    }

    def peer(name, kind, words, dialect, protocols=("http", "grpc"), batch=1):
        command = [peers / kind / "bin/python", HERE / f"peers/with_{kind}.py", *words]
        given = environment | {"BENCHMARK_BATCH": str(batch)}
        return Contender(name, command, dialect, protocols, 8 if batch > 1 else 1, given)

    ports = ["{http}", "{grpc}"]
    mosec = ["--address=127.0.0.1", "--port={http}", "--log-level=error", "--timeout=60000"]
    gunicorn = [sys.executable, "-m", "gunicorn", "--timeout=180", "--no-control-socket"]
    flask = [*gunicorn, "-b127.0.0.1:{http}", "with_flask:app"]
    empty = [sys.executable, HERE / "empty_grpc.py", "{grpc}"]
    return [
        nightgate(subject.base, *flags),
        nightgate(subject.base, *flags, "--sanity=off", name=UNCHECKED, launcher=unmetered),
        peer("Mosec", "mosec", mosec, plain, ("http",)),
        peer("Mosec, batches of 32", "mosec", mosec, plain, ("http",), batch=32),
        peer("MLServer", "mlserver", ports, v2),
        peer("MLServer, batches of 32", "mlserver", ports, v2, batch=32),
        peer("PyTriton", "pytriton", ports, v2),
        Contender(FLASK, flask, plain, ("http",), environment=environment),
        Contender(EMPTY, empty, plain, ("grpc",), min_clients=64),
    ]
