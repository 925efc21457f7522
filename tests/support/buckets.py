"""Real object stores on loopback, with dummy keys, in a network namespace that has nothing else.

A cloud's client that finds no key asks the cloud's metadata address. So whatever uses this module
must be started by `run_isolated`. The namespace is private, so no port is taken.
"""

import base64
import contextlib
import hashlib
import hmac
import http.client
import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
import threading
from datetime import UTC, datetime
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.command import eventually

# SeaweedFS also listens on files in /tmp that are named by its ports, so runs must not share those.
SEAWEED_PORT, AZURITE_PORT = random.SystemRandom().randrange(20_000, 22_700, 4), 10_000
RELAY_PORTS = {"s3": 9001, "gs": 9002, "az": 9003}
BUCKETS = {"s3": "models", "gs": "open", "az": "models"}
SECRET = "dummy-secret-of-the-writer"
READER = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "dummy-secret-of-the-reader"}
_AZURE_KEY = base64.b64encode(b"dummy").decode()
_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "writer",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{RELAY_PORTS['s3']}",
    # Should a client look for a role all the same, it asks a closed port on loopback.
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "AZURE_MSI_ENDPOINT": "http://127.0.0.1:9",
    "STORAGE_EMULATOR_HOST": f"127.0.0.1:{RELAY_PORTS['gs']}",
    "AZURE_STORAGE_CONNECTION_STRING": f"AccountName=dummy;AccountKey={_AZURE_KEY};"
    f"BlobEndpoint=http://127.0.0.1:{RELAY_PORTS['az']}/dummy",
}
# The first process of its own PID namespace takes all the others with it when it ends.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
_UNSHARE += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


def can_isolate():
    has_programs = shutil.which("unshare") and shutil.which("ip")
    return has_programs and not subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode


def is_isolated():
    has_only_loopback = [name for _, name in socket.if_nameindex()] == ["lo"]
    return has_only_loopback and os.environ.get("AWS_SECRET_ACCESS_KEY") == SECRET


def run_isolated(command, **options):
    """Runs it with loopback only, an empty home, and no keys but the dummy ones."""
    kept = {k: v for k, v in os.environ.items() if k in ("PATH", "LANG", "TMPDIR")}
    with tempfile.TemporaryDirectory() as home:
        environment = kept | _ENVIRONMENT | {"HOME": home}
        return subprocess.run([*_UNSHARE, *command], env=environment, **options)


@contextlib.contextmanager
def _running(command, port, **options):
    assert is_isolated()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            eventually(lambda: _is_open(port), seconds=60)
            yield
        finally:
            process.kill()


def _is_open(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextlib.contextmanager
def seaweed():
    """An S3 server. Gives a client of another make, which can write names that obstore cannot."""
    import botocore.session

    def identity(name, secret, *actions):
        keys = [{"accessKey": name, "secretKey": secret}]
        return {"name": name, "credentials": keys, "actions": actions}

    identities = [
        identity("writer", SECRET, "Admin", "Read", "List", "Write"),
        identity(*READER.values(), "Read", "List"),
        {
            "name": "anonymous",
            "actions": [f"{a}:{BUCKETS['gs']}" for a in ("Read", "List", "Write")],
        },
    ]
    ports = range(SEAWEED_PORT, SEAWEED_PORT + 4)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for port, part in zip(ports, ("s3", "master", "volume", "filer"), strict=True):
            stack.callback(Path(f"/tmp/seaweedfs-{part}-grpc-{port + 10_000}.sock").unlink, True)
        (config := Path(folder, "s3.json")).write_text(json.dumps({"identities": identities}))
        command = f"""weed server -dir={folder} -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3
            -master.telemetry=false -master.raftHashicorp -master.volumeSizeLimitMB=512
            -s3.port={ports[0]} -master.port={ports[1]} -volume.port={ports[2]}
            -filer.port={ports[3]} -volume.max=100 -s3.config={config} -s3.port.iceberg=0
            -filer.localSocket={folder}/filer -s3.localSocket={folder}/s3"""
        with _running(command.split(), SEAWEED_PORT):
            client = botocore.session.Session().create_client(
                "s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{SEAWEED_PORT}"
            )
            for scheme in ("s3", "gs"):
                client.create_bucket(Bucket=BUCKETS[scheme])
                # It holds the first large write until it has been up for 15 s.
                client.put_object(Bucket=BUCKETS[scheme], Key="warm-up", Body=bytes(10_000))
            yield client


@contextlib.contextmanager
def azurite():
    """Microsoft's emulator of Azure Blob Storage."""
    flags = "--inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent".split()  # noqa: SIM905
    accounts = {"AZURITE_ACCOUNTS": f"dummy:{_AZURE_KEY}"}
    with _running(["azurite-blob", *flags], AZURITE_PORT, env=os.environ | accounts):
        path = f"/dummy/{BUCKETS['az']}"
        headers = {"x-ms-date": format_datetime(datetime.now(UTC), True)}
        headers["x-ms-version"] = "2023-11-03"
        lines = [f"{name}:{value}" for name, value in headers.items()]
        signed = "\n".join(["PUT", *[""] * 11, *lines, f"/dummy{path}", "restype:container"])
        signature = base64.b64encode(hmac.digest(b"dummy", signed.encode(), hashlib.sha256))
        headers["Authorization"] = f"SharedKey dummy:{signature.decode()}"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", AZURITE_PORT)) as server:
            server.request("PUT", f"{path}?restype=container", headers=headers)
            assert server.getresponse().status == 201
        yield


class Relay(ThreadingHTTPServer):
    """Stands between the clients and a store. It lists their requests, and can spoil them.

    `before` is called with each request, and may change its headers, wait, or return a status to
    answer with. If `after` returns a status, that replaces the store's answer. `rewrite` may
    change the body of an answer.

    No emulator of Google's XML API is packaged. That API is S3's but for its conditional writes
    and metadata, which the relay for `gs` translates for SeaweedFS.
    """

    request_queue_size = 128

    def __init__(self, scheme):
        super().__init__(("127.0.0.1", RELAY_PORTS[scheme]), _Handler)
        self.scheme, self.store_port = scheme, AZURITE_PORT if scheme == "az" else SEAWEED_PORT
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.requests = []
        self.before = self.after = lambda request: None
        self.rewrite = lambda content: content

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        relay = self.server
        self.body = body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        relay.requests.append(f"{self.command} {self.path}")
        if relay.scheme == "gs":
            del self.headers["Authorization"]
            if tag := self.headers["x-goog-meta-nightgate"]:
                self.headers["x-amz-meta-nightgate"] = tag
        if generation := self.headers.get("x-goog-if-generation-match"):
            name = "If-None-Match" if generation == "0" else "If-Match"
            self.headers[name] = "*" if generation == "0" else f'"{generation}"'
        if status := relay.before(self):
            return self.answer(status, {"Content-Length": "0"}, b"")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", relay.store_port)) as store:
            store.request(self.command, self.path, body, dict(self.headers))
            answer = store.getresponse()
            content, headers = relay.rewrite(answer.read()), dict(answer.headers)
        if status := relay.after(self):
            return self.answer(status, {"Content-Length": "0"}, b"")
        if relay.scheme == "gs" and (etag := answer.headers["ETag"]):
            headers["x-goog-generation"] = etag.strip('"')
        if relay.scheme == "gs" and (tag := answer.headers["x-amz-meta-nightgate"]):
            headers["x-goog-meta-nightgate"] = tag
        headers.pop("Transfer-Encoding", None)
        if self.command != "HEAD":
            headers["Content-Length"] = str(len(content))
        return self.answer(answer.status, headers, content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


def put_folder(source, target):
    """Copies a local folder to a store's location, as `cp -r` or `aws s3 sync` would."""
    if isinstance(target, Path):
        shutil.copytree(source, target, dirs_exist_ok=True)
        return
    for path in Path(source).rglob("*"):
        if path.is_file():
            (target / path.relative_to(source).as_posix()).upload(path)
