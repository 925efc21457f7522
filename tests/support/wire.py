"""Speaks HTTP by hand, for what no well-behaved client would send."""

import http.client
import json
import socket
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


def request(body, *headers, model="echo", version="1.1"):
    """It gets a Content-Length unless `headers` settle the length."""
    if not any(h.lower().startswith(("content-length", "transfer-encoding")) for h in headers):
        headers = (*headers, f"Content-Length: {len(body)}")
    lines = [f"POST /v1/models/{model}:predict HTTP/{version}", "Host: test", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Wire:
    def __init__(self, server, seconds=30):
        self.socket = socket.create_connection(("127.0.0.1", server.http_port), seconds)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def answer(self):
        """None if the server has closed the connection."""
        if not (line := self._file.readline()):
            return None
        headers = http.client.parse_headers(self._file)
        body = self._file.read(int(headers.get("Content-Length", 0)))
        return Answer(int(line.split()[1]), headers, body)

    def ask(self, data):
        self.send(data)
        return self.answer()
