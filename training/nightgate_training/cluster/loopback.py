"""Keeps a local cluster off the network.

TensorFlow's server listens on every interface whatever address it is given, and runs any graph
that it is sent. So its socket is tied to the loopback interface as soon as it exists.
"""

import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from nightgate_core.errors import NightgateError

_DARWIN_BOUND_IF = {socket.AF_INET: (socket.IPPROTO_IP, 25), socket.AF_INET6: (41, 125)}


def confine_to_loopback(port: int) -> None:
    for each in _own_sockets(port):
        try:
            peer = ipaddress.ip_address(each.getpeername()[0])
        except OSError:  # It listens, so it has no peer.
            _tie_to_loopback(each, port)
            continue
        if not (getattr(peer, "ipv4_mapped", None) or peer).is_loopback:
            raise NightgateError(f"{peer} connected to port {port} before it was closed to others.")


def _tie_to_loopback(listener: socket.socket, port: int) -> None:
    try:
        if sys.platform == "darwin":
            listener.setsockopt(*_DARWIN_BOUND_IF[listener.family], socket.if_nametoindex("lo0"))
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except OSError as error:
        raise NightgateError(
            f"Cannot keep port {port} to this machine ({error.strerror}), which takes Linux 5.7 "
            "or newer. Use one worker, or place the tasks with TF_CONFIG behind a firewall."
        ) from error


def _own_sockets(port: int) -> Iterator[socket.socket]:
    for entry in list(Path("/dev/fd").iterdir()):
        with contextlib.suppress(OSError):  # Not a socket, or closed since the listing.
            if not entry.is_socket():
                continue
            with socket.socket(fileno=os.dup(int(entry.name))) as each:
                if each.family in _DARWIN_BOUND_IF and each.getsockname()[1] == port:
                    yield each
