"""The quick reader of heads accepts only what llhttp accepts, and reads it the same way."""

import random

import pytest

from nightgate_serving.config.settings import Settings
from nightgate_serving.http.heads import HeadReader

LINE = b"POST /v1/models/m:predict HTTP/1.1"
LENGTH = b"Content-Length: 20"
FIELDS = (
    *("raw", "line", "method", "path", "query", "length", "content_type", "request_id"),
    *("reply_headers", "compression", "expects_continue", "keeps_alive", "refusal", "headers"),
    "traceparent",
)
PROXIED = [
    b"Host: models.test:8501",
    b"user-agent: Go-http-client/1.1",
    b"content-type: application/json; charset=utf-8",
    b"X-Request-ID: 6f1c2a9e-3b7d-4c55-9a10-0d2e8f4b7a61",
    b"traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
    b"X-Forwarded-For: 10.2.3.4, 2001:db8::1",
    "X-City: Malmö".encode(),
    b"Connection: keep-alive",
    b"Authorization: Bearer right",
]
DOUBTFUL = [
    b"Content-Length: 20",
    b"CONTENT-LENGTH: 21",
    b"Transfer-Encoding: chunked",
    b"tRANSFER-eNCODING:chunked",
    b"Transfer-Encoding : chunked",
    b" Transfer-Encoding: chunked",
    b"A: b\nTransfer-Encoding: chunked",
    b"A: b\rTransfer-Encoding: chunked",
    b"A: \0",
    b"Content-Encoding: gzip",
    b"Connection: close",
    b"Proxy-Connection: close",
    b"Upgrade: h2c",
    b"TraceParent: again",
    b"Expect: 100-continue",
    b"Authorization: Bearer wrong",
]


def reader(**limits):
    return HeadReader(Settings(**limits), lambda given: b"wrong" not in given, lambda _: True)


def head(*headers, line=LINE):
    return b"\r\n".join([line, *headers, b"\r\n"])


def test_what_proxies_send_is_read_quickly():
    raw = head(*PROXIED, LENGTH)
    found = reader().read_plain(raw + b"the body\r\n\r\n")
    assert (found.raw, found.length, found.request_id[:8]) == (raw, 20, "6f1c2a9e")
    assert found.header(b"x-forwarded-for") == b"10.2.3.4, 2001:db8::1"
    assert found.header(b"forwarded-for") == b""


@pytest.mark.parametrize("header", DOUBTFUL)
def test_a_head_in_any_doubt_is_left_to_llhttp(header):
    assert reader().read_plain(head(LENGTH, header)) is None
    assert reader().read_plain(head(header, LENGTH)) is None


def test_the_limits_hold_to_the_byte():
    raw = head(LENGTH)
    assert reader(max_header_bytes=len(raw), max_request_bytes=20).read_plain(raw)
    assert reader(max_header_bytes=len(raw) - 1).read_plain(raw) is None
    assert reader(max_request_bytes=19).read_plain(raw) is None


def test_both_readers_agree_on_mangled_heads():
    chance, heads, accepted = random.Random(0), reader(), 0
    insertions = [b"\r\n", b"\n", b"\r", b"\t", b" ", b":", b"?", b"#", b"/", b"%", b"0", b""]
    for _ in range(20_000):
        headers = [LENGTH, *chance.choices(PROXIED * 8 + DOUBTFUL, k=chance.randint(0, 5))]
        chance.shuffle(headers)
        raw = bytearray(head(*headers))
        for _ in range(chance.randint(0, 2)):
            at = chance.randrange(len(raw))
            raw[at : at + chance.randint(0, 1)] = chance.choice([*insertions, chance.randbytes(1)])
        if quick := heads.read_plain(bytes(raw)):
            general, accepted = heads.read(quick.raw), accepted + 1
            assert raw.index(b"\r\n\r\n") + 4 == len(quick.raw)
            assert [getattr(quick, n) for n in FIELDS] == [getattr(general, n) for n in FIELDS]
            assert {name: quick.header(name) for name in general.headers} == general.headers
    assert accepted > 5000
