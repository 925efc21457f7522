import gzip
import random
import socket
import struct
import time

import pytest

from tests.support.wire import Wire, request

BODY, ANSWER = b'{"instances": [1.5]}', {"predictions": [1.5]}
CHUNKED = "Transfer-Encoding: chunked"


@pytest.fixture
def wire(usual_server):
    with Wire(usual_server) as wire:
        yield wire


def test_a_connection_goes_on_after_answers_and_after_errors(wire):
    for body, status in ((BODY, 200), (b"{", 400), (b"", 400), (BODY, 200)):
        assert wire.ask(request(body)).status == status
    assert wire.ask(b"GET /healthz HTTP/1.1\r\n\r\n").status == 200


def test_pipelined_requests_are_answered_in_order_though_the_first_is_slow(wire):
    numbered = (request(b'{"instances": [%d]}' % n) for n in range(200))
    slow = request(b'{"instances": [100000]}', model="slow")
    wire.send(b"".join([slow, b"GET /healthz HTTP/1.1\r\n\r\n", *numbered]))

    assert wire.answer().json() == {"predictions": [100000]}
    assert wire.answer().json() == {"status": "alive"}
    assert [wire.answer().json()["predictions"][0] for _ in range(200)] == list(range(200))


@pytest.mark.parametrize("piece", [1, 2, 3, 7, 1000])
def test_requests_may_be_cut_anywhere(wire, piece):
    chunks = b"5;note=1\r\n%b\r\nf\r\n%b\r\n0\r\nTrailer: 1\r\n\r\n" % (BODY[:5], BODY[5:])
    data = request(chunks, CHUNKED) + request(BODY) + request(chunks, CHUNKED)
    for start in range(0, len(data), piece):
        wire.send(data[start : start + piece])
        time.sleep(0.001)
    assert [wire.answer().json() for _ in range(3)] == [ANSWER] * 3


def test_a_client_that_expects_it_is_told_to_continue(wire):
    assert wire.ask(request(b"", "Expect: 100-continue", "Content-Length: 20")).status == 100
    assert wire.ask(BODY).json() == ANSWER


def test_http_1_0_closes_unless_asked_not_to(wire):
    kept = wire.ask(request(BODY, "Connection: keep-alive", version="1.0"))
    assert kept.headers["Connection"] == "keep-alive"
    assert wire.ask(request(BODY, version="1.0")).json() == ANSWER
    assert wire.answer() is None


def test_gzip_is_unpacked_and_other_encodings_are_refused(wire):
    assert wire.ask(request(gzip.compress(BODY), "Content-Encoding: gzip")).json() == ANSWER
    assert b"not valid gzip" in wire.ask(request(BODY, "Content-Encoding: gzip")).body
    assert wire.ask(request(BODY, "Content-Encoding: br")).status == 415


def test_a_client_that_closed_its_half_gets_every_answer(wire):
    wire.send(request(b'{"instances": [50000]}', model="slow") + request(BODY))
    wire.socket.shutdown(socket.SHUT_WR)
    assert [wire.answer().status, wire.answer().json(), wire.answer()] == [200, ANSWER, None]


@pytest.mark.parametrize(
    "data",
    [
        request(BODY, "Content-Length: 20", CHUNKED),
        request(BODY, "Content-Length: 20", "Content-Length: 21"),
        request(BODY, "Content-Length: -1"),
        request(BODY, "Name : value"),
        request(b"zz\r\n", CHUNKED),
        b"\x16\x03\x01\x02\x00",
    ],
)
def test_a_request_of_uncertain_length_ends_the_connection(wire, data):
    assert wire.ask(data + request(BODY)).status == 400
    assert wire.answer() is None


def test_a_request_id_comes_back_and_a_failure_gets_one(wire):
    assert wire.ask(request(BODY, "X-Request-Id: a-1")).headers["X-Request-Id"] == "a-1"
    assert len(wire.ask(request(b"{")).headers["X-Request-Id"]) == 32


def test_vanishing_clients_harm_nobody(usual_server, wire):
    whole = request(b'{"instances": [20000]}', model="slow")
    for end in range(1, len(whole) + 1, 3):
        with Wire(usual_server) as gone:
            gone.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            gone.send(whole + whole[:end])
    assert wire.ask(whole).status == 200
    assert "Traceback" not in usual_server.log


def test_mangled_requests_never_hang_or_give_a_500(usual_server):
    chance = random.Random(0)
    seeds = [
        request(BODY),
        request(b"14\r\n%b\r\n0\r\n\r\n" % BODY, CHUNKED, "Expect: 100-continue"),
        request(gzip.compress(BODY, mtime=0), "Content-Encoding: gzip", "X-Request-Id: a"),
        b"GET /v1/models/echo/versions/1/metadata?a=b HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET / HTTP/1.0\r\nHost: a:1\r\nAuthorization: Basic YTpi\r\n\r\n",
    ]
    insertions = [b"\r\n", b"\n", b"\0", b"%ff", b"\xff", b" ", b":", b"/", b"9" * 30, b"[", b""]
    statuses = set()
    for _ in range(1500):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.randint(0, 3)] = chance.choice([*insertions, chance.randbytes(1)])
        with Wire(usual_server) as wire:
            wire.send(data)
            wire.socket.shutdown(socket.SHUT_WR)
            for answer in iter(wire.answer, None):
                assert answer.status != 500, data
                statuses.add(answer.status)
    assert {200, 400, 404} <= statuses
    assert "Traceback" not in usual_server.log
