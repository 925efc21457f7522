"""Carries messages between two of a job's processes, and notices if one dies or freezes."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec

from nightgate_training.planning.plan import Heartbeat, Message

HEARTBEAT_SECONDS = 0.5
_MARK = b"ngt1"  # Tells our own processes from anything else on a port.
_decode = msgspec.msgpack.Decoder(Message).decode


class LinkLost(Exception):
    """The other end is gone. The text completes a sentence about it, such as "went away"."""


class TaskLink:
    """One end of a connection. After `listen`, only its own thread may call `receive`."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.last_heard = time.monotonic()
        self._sending = threading.Lock()
        self._reader = connection.makefile("rb")

    def send(self, message: Message) -> None:
        """A failure is not raised, because whoever receives from this link meets it too."""
        content = msgspec.msgpack.encode(message)
        with self._sending, contextlib.suppress(OSError):
            self.connection.sendall(_MARK + len(content).to_bytes(4) + content)

    def receive(self) -> Message:
        while True:
            head = self._read(8)
            if head[:4] != _MARK:
                raise LinkLost("is not a nightgate task")
            try:
                message: Message = _decode(self._read(int.from_bytes(head[4:])))
            except msgspec.DecodeError as error:
                raise LinkLost("runs another release of nightgate") from error
            if not isinstance(message, Heartbeat):
                return message

    def listen(self, deliver: Callable[[Message | LinkLost], Any]) -> None:
        """From now on, threads send heartbeats and hand over whatever arrives."""

        def receive() -> None:
            try:
                while True:
                    deliver(self.receive())
            except LinkLost as lost:
                deliver(lost)

        def beat() -> None:
            while self.connection.fileno() >= 0:
                self.send(Heartbeat())
                time.sleep(HEARTBEAT_SECONDS)

        self.connection.settimeout(None)
        self.last_heard = time.monotonic()
        for work in (receive, beat):
            threading.Thread(target=work, daemon=True).start()

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self.last_heard

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self.connection.close()

    def _read(self, size: int) -> bytes:
        parts = []
        try:
            while size and (part := self._reader.read1(min(size, 1 << 20))):
                self.last_heard = time.monotonic()
                parts.append(part)
                size -= len(part)
        except TimeoutError as error:
            raise LinkLost("does not answer") from error
        except (OSError, ValueError) as error:
            raise LinkLost("went away") from error
        if size:
            raise LinkLost("went away")
        return b"".join(parts)
