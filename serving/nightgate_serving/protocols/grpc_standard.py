"""gRPC's own health and reflection services, which need no token."""

import asyncio

from google.protobuf.message import Message
from grpc_health.v1 import health
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from nightgate_serving.grpc.coroutines import Context, as_method
from nightgate_serving.grpc.routes import MethodTable, parse
from nightgate_serving.protocols.queries import Queries

_UPSTREAM_HEALTH_NAMES = ("", "ModelService", "PredictionService")


class StandardServices:
    """Adds itself to `table`, and describes the services that are there already."""

    def __init__(self, table: MethodTable, queries: Queries) -> None:
        self._queries, services = queries, table.services
        self._health = health.aio.HealthServicer()
        self._health_names = (*_UPSTREAM_HEALTH_NAMES, *services)
        self._reporting: asyncio.Task[None] | None = None
        self._reflection = reflection.aio.ReflectionServicer(
            [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        )
        for path, answer in {
            f"/{health.SERVICE_NAME}/Check": self._check,
            f"/{health.SERVICE_NAME}/Watch": self._watch,
            # The two versions of reflection have the same messages.
            f"/{reflection.SERVICE_NAME}/ServerReflectionInfo": self._reflect,
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": self._reflect,
        }.items():
            table.methods[path] = as_method(answer, table.on_stop)

    async def start(self) -> None:
        await self._report_health()
        self._queries.catalog.on_change.append(self._report_health_soon)

    async def report_draining(self) -> None:
        await self._health.enter_graceful_shutdown()

    async def _check(self, context: Context) -> Message:
        request = parse(HealthCheckRequest, await context.read())
        response: Message = await self._health.Check(request, context)
        return response

    async def _watch(self, context: Context) -> None:
        await self._health.Watch(parse(HealthCheckRequest, await context.read()), context)

    async def _reflect(self, context: Context) -> None:
        requests = context.messages(ServerReflectionRequest)
        async for response in self._reflection.ServerReflectionInfo(requests, context):
            await context.write(response)

    def _report_health_soon(self) -> None:
        self._reporting = asyncio.create_task(self._report_health())

    async def _report_health(self) -> None:
        states = HealthCheckResponse
        for name in self._health_names:
            await self._health.set(
                name, states.SERVING if self._queries.is_ready else states.NOT_SERVING
            )
