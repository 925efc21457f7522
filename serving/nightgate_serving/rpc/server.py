"""A worker's gRPC port, with the standard health and reflection services."""

import asyncio

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from nightgate_serving.queries import Queries
from nightgate_serving.rpc.services import Services

_MAX_MESSAGE_BYTES = 2**31 - 1
_UPSTREAM_HEALTH_NAMES = ("", "ModelService", "PredictionService")


class GrpcServer:
    def __init__(self, queries: Queries, *, takes_unix_socket: bool) -> None:
        self._queries = queries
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
        self._server = server = grpc.aio.server(options=list(options.items()))
        services = Services(queries).handlers()
        for name, methods in services.items():
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
        self._health = health.aio.HealthServicer()
        self._health_names = (*_UPSTREAM_HEALTH_NAMES, *services)
        self._reporting: asyncio.Task[None] | None = None
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection(
            [*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server
        )

        addresses = [settings.address(settings.grpc_port)] if settings.grpc_port else []
        if settings.grpc_socket_path and takes_unix_socket:
            addresses.append(f"unix:{settings.grpc_socket_path}")
        for address in addresses:
            if tls := settings.grpc_tls:
                pairs = [(tls.key, tls.certificate)]
                credentials = grpc.ssl_server_credentials(pairs, tls.client_ca, bool(tls.client_ca))
                server.add_secure_port(address, credentials)
            else:
                server.add_insecure_port(address)

    async def start(self) -> None:
        await self._report_health()
        self._queries.catalog.on_change.append(self._report_health_soon)
        await self._server.start()

    async def drain(self) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(self._queries.catalog.shared.settings.drain_seconds)

    def _report_health_soon(self) -> None:
        self._reporting = asyncio.create_task(self._report_health())

    async def _report_health(self) -> None:
        states = health_pb2.HealthCheckResponse
        for name in self._health_names:
            await self._health.set(
                name, states.SERVING if self._queries.is_ready else states.NOT_SERVING
            )
