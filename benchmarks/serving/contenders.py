"""Installs, starts and calls nightgate and its peers. The servers share one core."""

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
import numpy as np

from benchmarks.serving import workloads as named
from benchmarks.timing import NIGHTGATE
from tests.support.server import free_ports

SERVER_CORE, LOAD_CORE = 0, 1
HERE = Path(__file__).parent
PEERS = {
    "mosec": ["mosec==0.9.8", "numpy==2.4.6", "orjson==3.13.0", "lightgbm==4.7.0"],
    "mlserver": ["mlserver==1.7.1"],
    "pytriton": ["nvidia-pytriton==0.7.0", "tritonclient==2.76.0"],
}


def install_peers(folder):
    for name, packages in PEERS.items():
        done, wanted = folder / name / "installed", " ".join(packages)
        if not done.exists() or done.read_text() != wanted:
            print(f"Installing {name}.", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", folder / name], check=True)
            subprocess.run([folder / name / "bin/pip", "install", "-q", *packages], check=True)
            done.write_text(wanted)


def private_megabytes(pid):
    """Mapped files do not count, and a page shared since a fork is split among its sharers."""
    pages = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(r"Pss_Anon: *(\d+)", pages)[1]) / 1024


@dataclass
class Contender:
    name: str
    command: list  # {http} and {grpc} stand for its ports.
    environment: dict = field(default_factory=dict)
    http_path: str | None = None  # If it is not the dialect's own.
    has_own_model: bool = False
    cores: tuple = (SERVER_CORE,)

    def __enter__(self):
        http_port, grpc_port = free_ports(2)
        self.http_url = f"http://127.0.0.1:{http_port}"
        self.grpc_address = f"127.0.0.1:{grpc_port}"
        words = [str(word).format(http=http_port, grpc=grpc_port) for word in self.command]
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        scratch = dict.fromkeys(("TMPDIR", "PYTRITON_HOME", "XDG_STATE_HOME"), self._scratch.name)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                ["taskset", "-c", ",".join(map(str, self.cores)), *words],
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

    def url(self, dialect):
        return self.http_url + (self.http_path or dialect.path)

    def call(self, dialect, request):
        """The headers and the body of the answer."""
        if dialect.protocol == "http":
            headers, body = request
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(urllib.request.Request(self.url(dialect), body, headers)) as response:
                return response.headers, response.read()
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self.grpc_address, options) as channel:
            return {}, channel.unary_unary(dialect.path)(request)

    def wait_for_an_answer(self, dialect, request, seconds=120):
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self.call(dialect, request)
            except (OSError, grpc.RpcError) as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{self.name}: {self._log.read_text()[-3000:]}") from error
                time.sleep(0.02)

    def megabytes(self):
        return list(map(private_megabytes, self._pids()))

    def cpu_seconds(self):
        """Of each of its processes."""
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in self._pids())
        ticks = [sum(map(int, stat.split()[11:13])) for stat in stats]
        return np.array(ticks) / os.sysconf("SC_CLK_TCK")

    def _pids(self):
        pids = [self.process.pid]
        for pid in pids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    pids += map(int, children.read_text().split())
        return pids


def nightgate(base, *flags, name=named.OURS, launcher=(NIGHTGATE,), **settings):
    ports = ["--port={grpc}", "--rest_api_port={http}"]
    return Contender(name, [*launcher, "serve", base, "--model_name=m", *ports, *flags], **settings)


def contenders(subject, peers, earlier_release=None):
    # Our own exports are merged by default. For other models, TensorFlow Serving's flag allows it.
    flags = () if subject.is_table else ("--enable_batching",)
    unmetered = (sys.executable, HERE / "unmetered.py")
    environment = {
        "BENCHMARK_MODEL": subject.description(),
        "PYTHONPATH": str(HERE / "peers"),
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),  # Triton embeds libpython.
    }

    def peer(name, kind, words, runtime="fastest_call", **settings):
        """Without batching, and with it."""
        command = [peers / kind / "bin/python", HERE / f"peers/with_{kind}.py", *words]
        for suffix, batch in (("", "1"), (named.BATCHED, "32")):
            given = environment | {"BENCHMARK_BATCH": batch, "BENCHMARK_RUNTIME": runtime}
            yield Contender(name + suffix, command, given, **settings)

    ports = ["{http}", "{grpc}"]
    mosec = ["--address=127.0.0.1", "--port={http}", "--log-level=error", "--timeout=60000"]
    gunicorn = [sys.executable, "-m", "gunicorn", "--timeout=180", "--no-control-socket"]
    flask = [*gunicorn, "-b127.0.0.1:{http}", "with_flask:app"]
    found = [
        nightgate(subject.base, *flags),
        nightgate(subject.base, *flags, "--sanity=off", name=named.UNCHECKED, launcher=unmetered),
        nightgate(subject.base, *flags, name=named.TWO_CORES, cores=(SERVER_CORE, LOAD_CORE)),
        *peer(named.MOSEC, "mosec", mosec, http_path="/inference"),
        *peer(named.MLSERVER, "mlserver", ports),
        next(peer(named.PYTRITON, "pytriton", ports)),  # Triton batches with no wait.
        Contender(named.FLASK, flask, environment, "/inference"),
    ]
    if subject.is_table:
        train = [peers / "mosec/bin/python", HERE / "peers/trees.py"]
        subprocess.run(train, check=True, env=os.environ | environment)
        found += peer(
            named.TREES, "mosec", mosec, "trees", http_path="/inference", has_own_model=True
        )
    if earlier_release:
        base, launcher = subject.made_by(earlier_release), (earlier_release,)
        own = {"has_own_model": subject.is_table}
        found.append(nightgate(base, *flags, name=named.EARLIER, launcher=launcher, **own))
    return found
