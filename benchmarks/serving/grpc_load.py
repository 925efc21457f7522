"""A load generator for gRPC, in which every call has its own message and its own metadata.

h2load can only repeat one call, and grpcio's client costs more than the server under test. So this
speaks just enough HTTP/2 (RFC 9113) and HPACK (RFC 7541) to send calls and count their answers.
"""

import itertools
import random
import select
import socket
import struct
import time
from collections import deque

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS, _INITIAL_WINDOW_SIZE = 4, 4
_FRAME_BYTES, _FIRST_WINDOW, _OUR_WINDOW = 16_384, 65_535, 1 << 30
_FIRST_DYNAMIC_INDEX = 62
_HEAD = struct.Struct(">IBI")  # The length and the type share the first number.


def framed(message):
    return struct.pack(">BI", 0, len(message)) + message


def unary(address, path, messages, connections, calls_each, seconds):
    """Keeps `calls_each` calls open on each connection. Gives their seconds, and the total."""
    source, latencies = _from_anywhere(messages), []

    def ended(connection, call):
        # An error has no message, so this finds one without reading the status.
        if not call.received:
            raise RuntimeError(f"{address}{path} answered with an error.")
        latencies.append(time.perf_counter() - call.started)
        if time.perf_counter() < deadline:
            connection.send(connection.open(), next(source), is_last=True)

    peers = [_Connection(address, path, on_end=ended) for _ in range(connections)]
    deadline = (started := time.perf_counter()) + seconds
    for connection in peers * calls_each:
        connection.send(connection.open(), next(source), is_last=True)
    _serve(peers)
    return latencies, time.perf_counter() - started


def streamed(address, path, messages, connections, seconds, ahead=256):
    """Keeps `ahead` messages unanswered on one stream a connection. Gives the replies a second."""
    source, replies = _from_anywhere(messages), 0

    def read(connection, call):
        nonlocal replies
        at = count = 0
        while (end := at + 5 + int.from_bytes(call.received[at + 1 : at + 5])) <= len(
            call.received
        ):
            if call.received[at + 5] >> 3 != 1:  # The first field of a reply is its response.
                raise RuntimeError(f"{address}{path} answered with an error.")
            at, count = end, count + 1
        del call.received[:at]
        replies += count
        if count and not call.is_closed:
            more = b"".join(itertools.islice(source, count))
            connection.send(call, more, is_last=time.perf_counter() > deadline)

    peers = [_Connection(address, path, on_data=read) for _ in range(connections)]
    deadline = (started := time.perf_counter()) + seconds
    for connection in peers:
        connection.send(connection.open(), b"".join(itertools.islice(source, ahead)), is_last=False)
    _serve(peers)
    return replies / (time.perf_counter() - started)


def _from_anywhere(messages):
    """Each run starts at another place, so that short runs do not all send the same rows."""
    return itertools.islice(itertools.cycle(messages), random.randrange(len(messages)), None)


def _serve(connections):
    by_number = {connection.socket.fileno(): connection for connection in connections}
    with select.epoll() as poll:
        for number, connection in by_number.items():
            poll.register(number, select.EPOLLIN)
            connection.flush()
        while by_number:
            if not (ready := poll.poll(60)):
                raise RuntimeError("The server has not answered for a minute.")
            for number, _ in ready:
                by_number[number].read()
                if not by_number[number].calls:
                    by_number.pop(number).socket.close()


class _Call:
    __slots__ = ("is_closed", "number", "received", "started", "window")


class _Connection:
    def __init__(self, address, path, on_end=None, on_data=None):
        host, _, port = address.partition(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.calls, self._on_end, self._on_data = {}, on_end, on_data
        self._numbers, self._unsent, self._input = itertools.count(1, 2), deque(), b""
        self._window = self._call_window = _FIRST_WINDOW
        self._uncredited = 0
        steady = {
            ":method": "POST",
            ":scheme": "http",
            ":path": path,
            ":authority": address,
            "content-type": "application/grpc",
            "te": "trailers",
            "user-agent": "grpc-python/1.86.0",
        }
        # The first call adds these to HPACK's table, and later ones refer to it, as grpcio does.
        self._headers = b"".join(b"\x40" + _text(k) + _text(v) for k, v in steady.items())
        self._indexed = bytes(0x80 | _FIRST_DYNAMIC_INDEX + n for n in range(len(steady)))[::-1]
        self._output = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"]
        self._frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, _OUR_WINDOW))
        self._frame(_WINDOW_UPDATE, 0, 0, _OUR_WINDOW.to_bytes(4))

    def open(self):
        call = _Call()
        call.number, call.window, call.received = (
            next(self._numbers),
            self._call_window,
            bytearray(),
        )
        digits = random.randbytes(40).hex().encode()
        is_sampled = random.random() < 0.01
        own = (
            b"\0\x0cx-request-id\x20%b\0\x0btraceparent\x3700-%b-%b-0%d\0\x0cgrpc-timeout\x06%dm"
            % (digits[:32], digits[32:64], digits[64:], is_sampled, 59_000 + call.number % 1000)
        )
        self._frame(_HEADERS, _END_HEADERS, call.number, self._headers + own)
        self.calls[call.number], self._headers = call, self._indexed
        call.started = time.perf_counter()
        return call

    def send(self, call, data, *, is_last):
        call.is_closed = is_last
        self._unsent.append((call, memoryview(data), is_last))

    def flush(self):
        """Sends as much as flow control allows."""
        waiting, self._unsent = self._unsent, deque()
        for call, data, is_last in waiting:
            while data and (size := min(len(data), _FRAME_BYTES, self._window, call.window)) > 0:
                self._frame(_DATA, is_last and size == len(data), call.number, data[:size])
                self._window, call.window, data = (
                    self._window - size,
                    call.window - size,
                    data[size:],
                )
            if data:
                self._unsent.append((call, data, is_last))
        if self._output:
            self.socket.sendall(b"".join(self._output))
            self._output = []

    def read(self):
        if not (arrived := self.socket.recv(1 << 17)):
            raise RuntimeError("The server closed a connection.")
        data, at = self._input + arrived, 0
        while at + _HEAD.size <= len(data):
            first, flags, number = _HEAD.unpack_from(data, at)
            if (end := at + _HEAD.size + (first >> 8)) > len(data):
                break
            self._handle(first & 0xFF, flags, number, data[at + _HEAD.size : end])
            at = end
        self._input = data[at:]
        self.flush()

    def _handle(self, kind, flags, number, payload):
        call = self.calls.get(number)
        if kind == _DATA:
            call.received += payload
            self._uncredited += len(payload)
            if self._uncredited > _OUR_WINDOW // 2:
                self._frame(_WINDOW_UPDATE, 0, 0, self._uncredited.to_bytes(4))
                self._uncredited = 0
            if self._on_data:
                self._on_data(self, call)
        elif kind == _HEADERS and flags & _END_STREAM:
            del self.calls[number]
            if self._on_end:
                self._on_end(self, call)
        elif kind == _WINDOW_UPDATE and call:
            call.window += int.from_bytes(payload)
        elif kind == _WINDOW_UPDATE and not number:
            self._window += int.from_bytes(payload)
        elif kind == _SETTINGS and not flags & _ACK:
            window = dict(struct.iter_unpack(">HI", payload)).get(_INITIAL_WINDOW_SIZE)
            if window is not None:
                for each in self.calls.values():
                    each.window += window - self._call_window
                self._call_window = window
            self._frame(_SETTINGS, _ACK, 0, b"")
        elif kind == _PING and not flags & _ACK:
            self._frame(_PING, _ACK, 0, payload)
        elif kind == _GO_AWAY or (kind == _RESET and call):
            raise RuntimeError(f"The server ended a call or a connection: {payload}")

    def _frame(self, kind, flags, number, payload):
        self._output += _HEAD.pack(len(payload) << 8 | kind, flags, number), payload


def _text(value):
    """An HPACK string of under 127 bytes."""
    return bytes([len(value)]) + value.encode()
