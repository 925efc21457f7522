"""Both clients, over both protocols, against a real server."""

import asyncio
import inspect
import io
import itertools
import queue
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import trustme

from nightgate_client import AsyncClient, CallError, Client, Tls
from tests.support.churn import churn_table
from tests.support.command import eventually, nightgate
from tests.support.models import place
from tests.support.server import Server

ROW = {"plan": "pro", "months": 2}


class Awaited:
    """An `AsyncClient` behind the blocking client's interface, so that one test serves both."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return [item async for item in result] if inspect.isasyncgen(result) else await result

        return lambda *arguments, **options: self._runner.run(call(*arguments, **options))


@pytest.fixture(params=itertools.product(["http", "grpc"], ["blocking", "asyncio"]), ids="-".join)
def connect(request):
    scheme, style = request.param
    clients = []

    def connect(server, secure=False, **options):
        port = server if isinstance(server, int) else getattr(server, f"{scheme}_port")
        url = f"{scheme}{'s' * secure}://127.0.0.1:{port}"
        is_blocking = style == "blocking"
        clients.append(
            Client(url, **options) if is_blocking else Awaited(runner, AsyncClient(url, **options))
        )
        return clients[-1]

    with asyncio.Runner() as runner:
        yield connect
        for client in clients:
            client.close()


@pytest.fixture
def client(connect, server):
    return connect(server)


@pytest.fixture(scope="module")
def scored(models, tmp_path_factory):
    """Rows with unseen, padded and missing values, and their scores from a file."""
    odd = pl.DataFrame({"plan": ["new", " pro ", None, "NA"], "months": [None, 1, 10**6, 2]})
    rows, path = pl.concat([churn_table(50).drop("churned"), odd]), tmp_path_factory.mktemp("rows")
    rows.write_csv(path / "rows.csv")
    scores = nightgate("predict", models / "churn", path / "rows.csv").stdout
    return rows, pl.read_csv(io.StringIO(scores))


def test_a_row_gets_the_prediction_that_it_gets_from_a_file(connect, server, scored):
    rows, scores = scored
    client = connect(server, max_rows=16)
    for data in (rows, rows.to_dicts()):
        answer = client.predict("churn", data)
        assert (answer.version, answer["class"].tolist()) == (1, scores["class"].to_list())
        np.testing.assert_allclose(answer["probabilities"], scores[:, 1:].to_numpy(), atol=1e-6)
    assert [row["class"] for row in answer.rows()] == scores["class"].to_list()


def test_every_type_comes_back_as_it_went(client):
    numbers = {
        "float16_in": np.float16([0.1, 65504, -2]),
        "float32_in": np.float32([0.96, np.nan, -np.inf]),
        "float64_in": np.float64([0.1, 1e300, 6e-7]),
        "int8_in": np.int8([-128, 0, 127]),
        "int64_in": np.int64([-(2**63), 2**53 + 1, 0]),
        "uint64_in": np.uint64([2**64 - 1, 0, 1]),
        "bool_in": np.bool_([True, False, True]),
    }
    answer = client.predict("echo", numbers | {"string_in": ["süd", b"\xff\0", ""]})
    for name, sent in numbers.items():
        np.testing.assert_array_equal(answer[name], sent, strict=True)
    assert answer["string_in"].tolist() == ["süd", b"\xff\0", ""]
    assert answer["raw_bytes"].tolist() == ["süd".encode(), b"\xff\0", b""]


def test_messages_may_be_larger_than_grpcs_default_limit(connect, server):
    matrix = np.ones((600_000, 2), np.float32)
    answer = connect(server, max_rows=None).predict("double", matrix)
    np.testing.assert_array_equal(answer["twice"], 2 * matrix)


def test_rows_are_not_split_for_a_model_that_combines_them(connect, server):
    assert connect(server, max_rows=2).predict("total", [1, 2, 3])["total"] == 6


def test_status_signature_and_sanity(client):
    assert client.status("churn") == [(1, "AVAILABLE", "")]
    assert client.signature("double", version=1).inputs == {"m": ("DT_FLOAT", (-1, 2))}
    assert client.sanity("churn")["versions"][0]["verdict"] == "passed"


@pytest.mark.parametrize(
    ("model", "data", "choice", "code"),
    [
        ("absent", ROW, {}, "NOT_FOUND"),
        ("churn", ROW, {"version": 9}, "NOT_FOUND"),
        ("churn", ROW, {"label": "stable"}, "INVALID_ARGUMENT"),
        ("churn", ROW, {"signature": "absent"}, "INVALID_ARGUMENT"),
        ("churn", {"plan": ["a", "b"], "months": [1]}, {}, "INVALID_ARGUMENT"),
        ("churn", ROW | {"plan": "\ud800"}, {}, "INVALID_ARGUMENT"),
    ],
)
def test_failures_have_one_code_on_both_protocols(client, model, data, choice, code):
    with pytest.raises(CallError) as failure:
        client.predict(model, data, **choice)
    assert failure.value.code == code


def test_a_bad_item_of_a_stream_fails_alone(client):
    uneven = {"plan": ["a", "b"], "months": [1]}
    first, local, remote, last = client.stream("churn", [ROW, {"plan": "pro"}, uneven, [ROW] * 3])
    assert "'months' is missing" in local.message
    assert remote.code == "INVALID_ARGUMENT"
    assert last["class"].tolist() == first["class"].tolist() * 3


def test_the_callers_own_exception_ends_a_stream(client):
    with pytest.raises(ZeroDivisionError):
        list(client.stream("total", ([1 / n] for n in (1, 0))))


def test_a_stream_answers_before_its_input_ends(server):
    items = queue.Queue()
    with Client(f"grpc://{server.grpc_address}") as client:
        answers = client.stream("total", iter(items.get, None))
        for number in range(3):
            items.put([number, 1])
            assert next(answers)["total"] == number + 1
        items.put(None)
        assert list(answers) == []


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_threads_and_tasks_share_a_client(server, scheme):
    url = f"{scheme}://127.0.0.1:{getattr(server, f'{scheme}_port')}"

    async def gathered():
        async with AsyncClient(url) as client:
            return await asyncio.gather(*(client.predict("total", [n]) for n in range(40)))

    with Client(url) as client, ThreadPoolExecutor(8) as pool:
        threaded = list(pool.map(lambda n: client.predict("total", [n]), range(40)))
    for answers in (threaded, asyncio.run(gathered())):
        assert [answer["total"] for answer in answers] == list(range(40))


def test_a_closed_port_and_a_silent_one(connect):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        port = own.getsockname()[1]
        with pytest.raises(CallError, match="UNAVAILABLE"):
            connect(port, retries=1).predict("churn", ROW)
        own.listen()
        with pytest.raises(CallError, match="DEADLINE_EXCEEDED"):
            connect(port).predict("churn", ROW, timeout_seconds=0.05)


def test_a_client_follows_a_new_signature(server, models, with_another_input):
    row = {"a": 1, "b": 2}
    with Client(server.url) as http, Client(f"grpc://{server.grpc_address}") as grpc:
        assert [c.predict("changing", row).rows() for c in (http, grpc)] == [[{"y": 1}]] * 2
        place(with_another_input, models / "changing", 2)
        server.wait_until_live("changing", 2)
        assert [c.predict("changing", row).rows() for c in (http, grpc)] == [[{"sum": 3}]] * 2


@pytest.fixture(scope="module")
def guarded(models, tmp_path_factory):
    """A server that wants TLS, a client certificate and a token."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    ca, pem, token = folder / "ca.pem", folder / "both.pem", folder / "token"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    token.write_text("sesame\n")
    flags = ("--tls-cert", pem, "--tls-key", pem, "--tls-client-ca", ca, "--token-file", token)
    with Server(models / "total", *flags, ready=False) as server:
        url = f"https://127.0.0.1:{server.http_port}/readyz"
        eventually(lambda: server.session.get(url, verify=str(ca), cert=str(pem)).ok, 90)
        yield server, Tls(ca, pem, pem)


def test_tls_and_tokens(connect, guarded):
    server, tls = guarded
    client = connect(server, secure=True, tls=tls, token="sesame")
    assert client.predict("total", [1, 2])["total"] == 3
    assert [answer["total"] for answer in client.stream("total", [[4]])] == [4]
    for options, code in [
        ({"tls": tls, "token": "wrong"}, "UNAUTHENTICATED"),
        ({"tls": Tls(tls.ca), "token": "sesame"}, "UNAVAILABLE"),
        ({"tls": Tls(None, tls.certificate, tls.key), "token": "sesame"}, "UNAVAILABLE"),
    ]:
        with pytest.raises(CallError, match=code):
            connect(server, secure=True, retries=0, **options).status("total")


def test_a_retrain_that_uses_a_spare_column_goes_live_without_an_error(tmp_path):
    table, base = churn_table(), tmp_path / "churn"
    table.write_csv(file := tmp_path / "churn.csv")
    train = ("train", file, "--label=churned", "--export", base, "--model=linear", "--epochs=5")
    nightgate(*train, "--ignore=plan")
    with (
        Server(base) as server,
        Client(server.url) as http,
        Client(f"grpc://127.0.0.1:{server.grpc_port}") as grpc,
    ):
        rows = table.drop("churned").head(50)

        def versions():
            return {client.predict("churn", rows).version for client in (http, grpc)}

        assert versions() == {1}
        nightgate(*train)
        eventually(lambda: versions() == {2})
