import shutil
import subprocess
import sys

import grpc
import pytest
import requests
import trustme
from tensorflow_serving.apis import model_management_pb2

from tests.support import models
from tests.support.command import nightgate
from tests.support.server import Server
from tests.support.upstream import Stubs, predict_request

ROWS = models.rows(1)


@pytest.fixture
def pem(tmp_path):
    authority = trustme.CA()
    blobs = {"ca": authority.cert_pem}
    for name, signer in (("server", authority), ("client", authority), ("other", trustme.CA())):
        issued = signer.issue_cert("127.0.0.1")
        blobs |= {name: issued.cert_chain_pems[0], f"{name}.key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(tmp_path / name)
    return {name: tmp_path / name for name in blobs}


def grpc_code(server, credentials=None, **options):
    with Stubs(server.grpc_address, credentials) as stubs:
        call = stubs.prediction.Predict.future(predict_request("m", x=ROWS), 30, **options)
        return call.code().name


def credentials(pem, client=None):
    pair = (pem[f"{client}.key"].read_bytes(), pem[client].read_bytes()) if client else ()
    return grpc.ssl_channel_credentials(pem["ca"].read_bytes(), *pair)


def test_tls_covers_both_ports(base, pem):
    server = Server(
        base, "--tls-cert", pem["server"], "--tls-key", pem["server.key"], scheme="https"
    )
    server.session.verify = str(pem["ca"])
    with server:
        assert len(server.predict("m", models.rows(5000))) == 5000
        assert (grpc_code(server, credentials(pem)), grpc_code(server)) == ("OK", "UNAVAILABLE")
        with pytest.raises(requests.ConnectionError):
            server.session.get(server.url.replace("https", "http"), timeout=30)


def test_mutual_tls_admits_only_the_authoritys_clients(base, pem):
    flags = ("--tls-cert", pem["server"], "--tls-key", pem["server.key"])
    server = Server(base, *flags, "--tls-client-ca", pem["ca"], scheme="https")
    server.session.verify = str(pem["ca"])
    server.session.cert = (str(pem["client"]), str(pem["client.key"]))
    with server:
        assert server.predict("m", ROWS)
        codes = [grpc_code(server, credentials(pem, name)) for name in ("client", "other", None)]
        assert codes == ["OK", "UNAVAILABLE", "UNAVAILABLE"]
        for pair in (None, (str(pem["other"]), str(pem["other.key"]))):
            server.session.close()
            server.session.cert = pair
            with pytest.raises(requests.ConnectionError):
                server.get("/healthz")


def test_an_ssl_config_file_secures_grpc_and_opens_no_plain_port(base, pem, tmp_path):
    fields = {"server_key": "server.key", "server_cert": "server", "custom_ca": "ca"}
    lines = [f"{field}: {pem[name].read_text()!r}" for field, name in fields.items()]
    (file := tmp_path / "ssl").write_text("\n".join([*lines, "client_verify: true"]))
    with Server(base, "--ssl_config_file", file, ready=False, has_http_port=False) as server:
        codes = [grpc_code(server, credentials(pem, name)) for name in ("client", None)]
        assert codes == ["OK", "UNAVAILABLE"]
        assert "http" not in server.events("listening")[0]["message"]


def test_a_key_that_does_not_match_is_explained(base, pem):
    flags = ("--tls-cert", pem["server"], "--tls-key", pem["other.key"])
    assert "the certificate's own" in nightgate("serve", base, *flags, expect=2).stderr


def test_a_token_guards_everything_but_the_probes(base, tmp_path):
    (file := tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    with Server(base, "--token-file", file) as server:
        right, wrong = ({"Authorization": f"Bearer {word}"} for word in ("s3cret", "s3cre"))
        for headers, status in ((right, 200), (wrong, 401), ({}, 401)):
            body = {"instances": ROWS}
            assert server.post("m:predict", body, headers=headers).status_code == status
            for path in ("/", "/metrics", "/v1/models/m", "/v1/models/m/sanity"):
                assert server.get(path, headers=headers).status_code == status
            metadata = [(name.lower(), value) for name, value in headers.items()]
            code = "OK" if status == 200 else "UNAUTHENTICATED"
            assert grpc_code(server, metadata=metadata) == code
        assert server.get("/", auth=("anyone", "s3cret")).ok and server.get("/healthz").ok
        with Stubs(server.grpc_address) as stubs:
            reload = model_management_pb2.ReloadConfigRequest()
            stream = stubs.channel.stream_stream("/nightgate.Gate/PredictStream")(iter([b""]), 30)
            for call in (stubs.models.HandleReloadConfigRequest.future(reload, 30), stream):
                assert call.code() == grpc.StatusCode.UNAUTHENTICATED
        assert "s3cret" not in server.log


_OFF_LOOPBACK = """
import sys
from tests.support.server import Server
from nightgate_proto.management_pb2 import ReloadConfigRequest
import grpc

model = {"name": "m", "base_path": sys.argv[1], "model_platform": "tensorflow"}
message = ReloadConfigRequest(config={"model_config_list": {"config": [model]}})
for env in ({}, {"NIGHTGATE_TOKEN": "t"}):
    with Server(sys.argv[1], "--host=0.0.0.0", env=env) as server:
        channel = grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)])
        reload = channel.unary_unary("/tensorflow.serving.ModelService/HandleReloadConfigRequest")
        call = reload.future(message.SerializeToString(), 30, [("authorization", "Bearer t")])
        print(call.code().name, file=sys.stderr)
"""


def test_off_loopback_a_reload_needs_a_token(base, request):
    """It runs in a network of its own, so that listening on every address exposes nothing."""
    isolate = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("cannot make a network namespace")
    command = [*isolate, sys.executable, "-c", _OFF_LOOPBACK, base]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.stderr.split()[-2:] == ["PERMISSION_DENIED", "OK"], done.stderr
