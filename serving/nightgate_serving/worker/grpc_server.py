"""A worker's gRPC port."""

from nightgate_serving.grpc.transport import Transport
from nightgate_serving.protocols.grpc_standard import StandardServices
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.protocols.tf_serving.grpc_services import Services

_MAX_MESSAGE_BYTES = 2**31 - 1


class GrpcServer:
    def __init__(self, queries: Queries, *, takes_unix_socket: bool) -> None:
        settings = queries.catalog.shared.settings
        options: dict[str, str | int] = {
            # gRPC's own refusal cannot name the flag, so it is left for messages far too large.
            "grpc.max_receive_message_length": min(
                2 * settings.max_request_bytes, _MAX_MESSAGE_BYTES
            ),
            "grpc.max_send_message_length": -1,
            "grpc.max_metadata_size": settings.max_header_bytes,
            "grpc.max_allowed_incoming_connections": settings.max_connections,
            **dict(settings.grpc_options),
            "grpc.so_reuseport": 1,
        }
        services = Services(queries).methods()
        self._standard = StandardServices(queries, services)
        methods = {
            f"/{service}/{name}": method
            for service, named in (services | self._standard.methods()).items()
            for name, method in named.items()
        }
        self._transport = Transport(methods, options)
        if settings.grpc_port:
            self._transport.listen(settings.address(settings.grpc_port), settings.grpc_tls)
        if settings.grpc_socket_path and takes_unix_socket:
            self._transport.listen(f"unix:{settings.grpc_socket_path}", settings.grpc_tls)

    async def start(self) -> None:
        await self._standard.start()
        self._transport.start()

    async def drain(self) -> None:
        await self._standard.report_draining()
        await self._transport.drain()
