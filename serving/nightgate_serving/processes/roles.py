"""What each forked process does until it is told to stop."""

import asyncio
import os
import socket
import ssl
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nightgate_serving.access import Access
from nightgate_serving.checker.checker import Checker
from nightgate_serving.config.models import ModelConfig
from nightgate_serving.config.settings import Settings
from nightgate_serving.inference.catalog import Catalog
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.inference.prediction_log import PredictionLog
from nightgate_serving.ipc.link import ManagerLink
from nightgate_serving.ipc.run_folder import RunFolder
from nightgate_serving.ipc.saved_state import SavedState
from nightgate_serving.manager.manager import Manager
from nightgate_serving.monitoring.crashes import leave_trail
from nightgate_serving.protocols.queries import Queries
from nightgate_serving.telemetry import logs
from nightgate_serving.telemetry.counters import Counters
from nightgate_serving.worker.http_server import HttpServer

if TYPE_CHECKING:
    from nightgate_serving.inference.traces import Traces


@dataclass(frozen=True)
class Startup:
    """What the master prepared before forking."""

    settings: Settings
    models: list[ModelConfig]
    folder: RunFolder
    saved_state: SavedState
    http_socket: socket.socket | None
    ssl_context: ssl.SSLContext | None


async def manage(given: Startup, stopping: asyncio.Event) -> None:
    manager = Manager(given.settings, given.folder, given.saved_state)
    async with asyncio.TaskGroup() as tasks:
        starting = tasks.create_task(manager.start(given.models))
        await stopping.wait()
        starting.cancel()
    await manager.stop()


async def check(given: Startup) -> None:
    await ManagerLink(given.folder.socket, "checker", Checker(given.settings)).maintain(os.getpid())


async def serve(
    given: Startup, slot: int, stopping: asyncio.Event, *, is_replacement: bool
) -> None:
    given.folder.restore()
    settings, counters = given.settings, Counters(given.folder.counters[slot])
    logs.count_dropped_in(counters.counter("nightgate_log_lines_dropped_total"))
    recorders, trail = _recorders(settings, counters), leave_trail(given.folder.crashes)
    catalog = Catalog(WorkerContext(settings, counters, [each.add for each in recorders], trail))
    access = Access(settings, given.ssl_context)
    rotating = asyncio.create_task(access.follow_files())
    manager = ManagerLink(given.folder.socket, "worker", catalog)
    queries = Queries(catalog, manager, given.folder.counters)
    http = HttpServer(queries, access)
    sockets = [given.http_socket] if given.http_socket else []
    joined = asyncio.create_task(manager.maintain(os.getpid()))
    stopped = asyncio.create_task(stopping.wait())

    if not is_replacement:  # A replacement leaves callers to the workers that can answer.
        await http.listen(sockets)
    from nightgate_serving.worker.grpc_server import (
        GrpcServer,  # Only now that the fork is behind us.
    )

    begun = asyncio.create_task(catalog.has_begun.wait())
    await asyncio.wait([begun, stopped], return_when=asyncio.FIRST_COMPLETED)
    drains = [http.drain]
    if not stopping.is_set():
        if is_replacement:
            await http.listen(sockets)
        if settings.grpc_port or (settings.grpc_socket_path and slot == 0):
            grpc = GrpcServer(queries, access, takes_unix_socket=slot == 0)
            await grpc.start()
            drains.append(grpc.drain)
        if slot == 0 and not is_replacement:
            logs.info(_addresses(settings), event="listening")
        await stopped

    queries.is_draining = True
    await asyncio.wait(
        [asyncio.create_task(drain()) for drain in drains], timeout=settings.drain_seconds
    )
    catalog.shared.answers.close(seconds=2)
    for recorder in recorders:
        recorder.close(seconds=2)
    joined.cancel()
    rotating.cancel()


def _recorders(settings: Settings, counters: Counters) -> "list[PredictionLog | Traces]":
    recorders: list[PredictionLog | Traces] = []
    if settings.prediction_log:
        rate, max_bytes = settings.prediction_log_rate, settings.prediction_log_bytes
        recorders.append(PredictionLog(settings.prediction_log, rate, max_bytes, counters))
    if settings.trace_exporter:
        try:
            from nightgate_serving.inference import traces  # It imports OpenTelemetry's SDK.

            recorders.append(traces.Traces(settings.trace_exporter))
        except Exception as error:  # The SDK raises all kinds, for a variable that it cannot use.
            logs.warning(
                f"No traces are sent. Check the OTEL_ variables: {error}", event="untraced"
            )
    return recorders


def _addresses(settings: Settings) -> str:
    scheme = "https" if settings.http_tls_files else "http"
    places = [
        f"{scheme}://{settings.address(settings.http_port)}" if settings.http_port else "",
        f"gRPC {settings.address(settings.grpc_port)}" if settings.grpc_port else "",
        f"gRPC unix:{settings.grpc_socket_path}" if settings.grpc_socket_path else "",
    ]
    return f"Serving on {' and '.join(filter(None, places))} with {settings.workers} worker(s)."
