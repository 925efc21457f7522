"""Claims the ports before any worker starts."""

import errno
import os
import socket
import sys
from pathlib import Path

from nightgate_core.errors import InputError
from nightgate_serving.config.settings import BACKLOG, Settings

_MAX_SOCKET_PATH_BYTES = 103  # On macOS. Linux allows four more.


def listen(settings: Settings, port: int, flag: str) -> socket.socket:
    is_ipv6 = ":" in settings.host
    try:
        return socket.create_server(
            (settings.host, port),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            backlog=BACKLOG,
            dualstack_ipv6=settings.host == "::",
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise _in_use(settings, port, flag) from error
        raise InputError(f"Cannot listen on {settings.address(port)}: {error.strerror}.") from error


def claim_grpc(settings: Settings) -> socket.socket | None:
    """Workers share the gRPC port, which a second server could share too without any error.

    So this proves it free, and returns a lock to hold for the times when no worker has it open.
    """
    if path := settings.grpc_socket_path:
        if not Path(path).parent.is_dir():
            raise InputError(f"--grpc_socket_path: {Path(path).parent} is not a directory.")
        if Path(path).exists() and not Path(path).is_socket():
            raise InputError(f"--grpc_socket_path: {path} exists, and is not a socket.")
        check_socket_path(path, "--grpc_socket_path")
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                raise InputError(f"{path} is in use by another server.")
    if not settings.grpc_port:
        return None
    listen(settings, settings.grpc_port, "--port").close()
    if sys.platform != "linux":
        return None
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0nightgate {settings.address(settings.grpc_port)}")
    except OSError as error:
        raise _in_use(settings, settings.grpc_port, "--port") from error
    return lock


def check_socket_path(path: str, setting: str) -> None:
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH_BYTES:
        raise InputError(f"{path} is too long for a socket. Choose a shorter {setting}.")


def _in_use(settings: Settings, port: int, flag: str) -> InputError:
    return InputError(
        f"Port {port} on {settings.host} is in use. Free it, or choose another with {flag}."
    )
