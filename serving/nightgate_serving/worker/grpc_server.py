"""A worker's gRPC port."""

import asyncio

from nightgate_serving.access import Access
from nightgate_serving.grpc.routes import MethodTable
from nightgate_serving.grpc.transport import Transport
from nightgate_serving.protocols.grpc_standard import StandardServices
from nightgate_serving.protocols.open_inference import grpc_routes as open_inference
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.protocols.tf_serving import grpc_routes as tf_serving

_PROTOCOLS = (tf_serving.add_methods, open_inference.add_methods)
_MAX_MESSAGE_BYTES = 2**31 - 1
_STOP_POLL_SECONDS = 0.05


class GrpcServer:
    """Gathers the methods of every protocol, and serves them."""

    def __init__(self, queries: Queries, access: Access, *, takes_unix_socket: bool) -> None:
        settings = queries.catalog.shared.settings
        options: dict[str, str | int] = {
            # gRPC's own refusal cannot name the flag, so it is left for messages far too large.
            "grpc.max_receive_message_length": min(
                2 * settings.max_request_bytes, _MAX_MESSAGE_BYTES
            ),
            "grpc.max_send_message_length": -1,
            "grpc.max_metadata_size": settings.max_header_bytes,
            "grpc.max_allowed_incoming_connections": settings.max_connections,
            # These two free the places of connections that never call, or no longer do.
            "grpc.server_handshake_timeout_ms": int(1000 * settings.read_timeout_seconds),
            "grpc.max_connection_idle_ms": int(1000 * settings.idle_timeout_seconds),
            **dict(settings.grpc_options),
            "grpc.so_reuseport": 1,
        }
        self._table = table = MethodTable(queries.catalog.shared, access)
        for add_methods in _PROTOCOLS:
            add_methods(table, queries)
        self._standard = StandardServices(table, queries)
        self._transport = Transport(table.methods, options, queries.catalog.shared.buffers)
        if settings.grpc_port:
            self._transport.listen(settings.address(settings.grpc_port), lambda: access.secrets.tls)
        if settings.grpc_socket_path and takes_unix_socket:
            self._transport.listen(f"unix:{settings.grpc_socket_path}", lambda: access.secrets.tls)

    async def start(self) -> None:
        await self._standard.start()
        self._transport.start()

    async def drain(self) -> None:
        await self._standard.report_draining()
        drained = asyncio.create_task(self._transport.drain())
        while not drained.done():  # A stream may still be arriving.
            while self._table.on_stop:
                self._table.on_stop.pop()()
            await asyncio.wait([drained], timeout=_STOP_POLL_SECONDS)
