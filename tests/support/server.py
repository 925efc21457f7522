"""Starts `nightgate serve` on free loopback ports, and talks to it."""

import collections
import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import requests

from tests.support.command import NIGHTGATE, eventually

# These are below the ports that the system hands out, to outgoing connections too.
_PORTS = range(23_000, 30_000)
_candidates = itertools.islice(itertools.cycle(_PORTS), os.getpid() * 101 % len(_PORTS), None)
_reservations = collections.deque()
_MAX_RESERVATIONS = 64


def free_ports(count):
    """Ports that stay free until a server gets round to them, though other tests run meanwhile."""
    return list(itertools.islice(filter(_reserve, _candidates), count))


def _reserve(port):
    """Holding the UDP port of the same number tells other runs that this one is taken."""
    reservation = socket.socket(type=socket.SOCK_DGRAM)
    try:
        reservation.bind(("127.0.0.1", port))
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        reservation.close()
        return False
    _reservations.append(reservation)
    if len(_reservations) > _MAX_RESERVATIONS:
        _reservations.popleft().close()
    return True


class Server:
    """Use as `with Server(path, *flags) as server:`. It has one worker unless told otherwise."""

    def __init__(
        self,
        *words,
        ready=True,
        scheme="http",
        launcher=(),
        env=None,
        has_http_port=True,
        **options,
    ):
        self.grpc_port, self.http_port = free_ports(2)
        self.url = f"{scheme}://127.0.0.1:{self.http_port}"
        self.grpc_address = f"127.0.0.1:{self.grpc_port}"
        self.session = requests.Session()
        self.session.trust_env = False
        self._waits_until_ready = ready
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        ports = (f"--port={self.grpc_port}", f"--rest_api_port={self.http_port}")
        ports = ports if has_http_port else ports[:1]
        self._command = [*launcher, NIGHTGATE, "serve", *ports, "--workers=1", *map(str, words)]
        environment = os.environ | {"XDG_STATE_HOME": self._scratch.name} | (env or {})
        self._options = {"env": environment, "start_new_session": True} | options

    def __enter__(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        try:
            eventually(self._has_started, seconds=90)
        except BaseException:
            self.__exit__(AssertionError)
            raise
        return self

    def __exit__(self, failure, *_):
        try:
            self.session.close()
            self.process.terminate()
            self.process.wait(40)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            log = self.log
            self._scratch.cleanup()
        print(log)
        assert failure or "Traceback" not in log

    def _has_started(self):
        assert self.process.poll() is None, self.log
        if not self.events("listening"):
            return False
        return not self._waits_until_ready or self.get("/readyz").ok

    @property
    def log(self):
        return self._log.read_text()

    def events(self, name):
        lines = (json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if line.get("event") == name]

    def pids(self, role):
        """The latest process in each of the role's slots."""
        slots = {e["slot"]: e["pid"] for e in self.events("started") if e["role"] == role}
        return list(slots.values())

    def get(self, path, **options):
        return self.session.get(self.url + path, timeout=30, **options)

    def post(self, target, body, **options):
        """`target` is what follows /v1/models/. Bytes go as they are, and the rest as JSON."""
        data = body if isinstance(body, bytes) else json.dumps(body)
        return self.session.post(f"{self.url}/v1/models/{target}", data, timeout=60, **options)

    def predict(self, model, rows):
        response = self.post(f"{model}:predict", {"instances": rows})
        assert response.status_code == 200, response.text
        return response.json()["predictions"]

    def sanity(self, model):
        response = self.get(f"/v1/models/{model}/sanity")
        assert response.status_code == 200, response.text
        return response.json()

    def alerts(self, model):
        return {alert["kind"]: alert["message"] for alert in self.sanity(model)["alerts"]}

    def states(self, model):
        entries = self.get(f"/v1/models/{model}").json().get("model_version_status", [])
        return {int(entry["version"]): entry["state"] for entry in entries}

    def wait_until_live(self, model, version):
        def is_live():
            report = self.get(f"/v1/models/{model}/sanity").json()
            return (
                report.get("live_version") == version
                and self.states(model).get(version) == "AVAILABLE"
            )

        eventually(is_live, seconds=60)

    def wait_for_verdict(self, model, version, verdict):
        def entry():
            versions = self.get(f"/v1/models/{model}/sanity").json().get("versions", [])
            return next(
                (v for v in versions if (v["version"], v["verdict"]) == (version, verdict)), None
            )

        return eventually(entry, seconds=60)
