"""What one worker serves. It loads and switches when the manager says so."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.errors import Code, StatusError, invalid
from nightgate_core.runtime.libtensorflow import api
from nightgate_serving.inference.batch_queue import BatchQueue
from nightgate_serving.inference.buffers import give_back_memory
from nightgate_serving.inference.call import Call, Source
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.inference.explaining import ExplainQueue
from nightgate_serving.inference.servable import Servable
from nightgate_serving.ipc.messages import Observation, Route, ServableStatus
from nightgate_serving.monitoring.observer import Observer
from nightgate_serving.statuses import message_of
from nightgate_serving.telemetry.meters import UPSTREAM

_RETIRE_SECONDS = 0.5  # For the calls in hand on an outgoing version to be observed.
_MAX_ROLLBACKS_AT_ONCE = 8
_NO_VERSION = "It has no version yet."


class Served:
    """One version under a model's name, with a queue for each signature that has been called."""

    def __init__(
        self, name: str, version: int, servable: Servable, route: Route, shared: WorkerContext
    ) -> None:
        self.name, self.version, self.servable = name, version, servable
        self.observed, self._base = route.observed, route.base
        self.batch_queues: dict[str, BatchQueue] = {}
        self._shared = shared

    def batch_queue(self, signature: str) -> BatchQueue:
        signature = signature or DEFAULT_SIGNATURE
        if signature not in self.batch_queues:
            adapter = self.servable.adapter
            endpoint, observer = adapter.endpoint(signature), None
            if self.observed:
                observer = Observer(
                    self.name,
                    self.version,
                    signature,
                    adapter.output_columns,
                    has_independent_rows=adapter.has_independent_rows,
                    schema=adapter.manifest.schema if adapter.manifest else None,
                )
            rows, ignored = (
                self._shared.counters.counter(f"nightgate_{what}_total", model=self.name)
                for what in ("rows", "ignored_fields")
            )
            runs = self._shared.crash_trail.counter(
                "runs", model=self.name, version=str(self.version)
            )
            answers = None
            if signature == DEFAULT_SIGNATURE:
                answers = self._shared.answers.of_version(
                    self.name, self._base, self.version, adapter
                )
            source = Source(
                self.name, self.version, signature, observer, rows, ignored, runs, answers
            )
            self.batch_queues[signature] = BatchQueue(source, endpoint, self._shared)
        return self.batch_queues[signature]

    @cached_property
    def explain_queue(self) -> ExplainQueue:
        return ExplainQueue(self.name, self.version, self.servable.adapter, self._shared)

    def check_room(self, call: Call) -> None:
        """Refuses a call before it is decoded, if it would be refused whatever its signature."""
        queue = None
        for queue in self.batch_queues.values():
            if not queue.backlog.would_refuse(call):
                return
        if queue:
            raise queue.backlog.too_busy()

    def observations(self) -> list[Observation]:
        observers = (queue.source.observer for queue in self.batch_queues.values())
        seen = (observer.collect() for observer in observers if observer)
        return [observation for observation in seen if observation]


class Catalog:
    """The models that a worker serves. Protocols look them up here.

    The coroutines are the manager's to call. Listeners in `on_change` hear of every switch.
    """

    def __init__(self, shared: WorkerContext) -> None:
        self.shared = shared
        self.has_begun = asyncio.Event()
        self.is_ready = False
        self.statuses: dict[str, list[ServableStatus]] = {}
        self.on_change: list[Callable[[], None]] = []
        self._routes: dict[str, Route] = {}
        self._served: dict[str, dict[int, Served]] = {}
        self._loaded: dict[str, dict[Path, Servable]] = defaultdict(dict)
        self._staged: dict[Path, Servable] = {}
        self._retired: list[Served] = []
        self._last_observations: list[Observation] = []
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        shared.meters.models = self._routes
        # One thread, because each thread that loads models keeps a heap of its own.
        self._loader = ThreadPoolExecutor(1)
        self._loader.submit(api)
        self._rollback_loaders = ThreadPoolExecutor(_MAX_ROLLBACKS_AT_ONCE)

    @property
    def names(self) -> list[str]:
        return sorted(self._routes)

    def versions(self, name: str) -> list[int]:
        """Those that can be called."""
        return sorted(self._served.get(name, ()))

    def find(self, name: str, version: int | None = None, label: str | None = None) -> Served:
        if not name:
            raise invalid("The request names no model.")
        if (route := self._routes.get(name)) is None:
            raise self._unknown_model(name)
        if label:
            if label not in route.labels:
                known = ", ".join(route.labels) or "none"
                raise invalid(f"Model {name!r} has no label {label!r}. Its labels: {known}.")
            version = route.labels[label]
        served = self._served[name]
        if (version := route.default if version is None else version) in served:
            return served[version]
        raise StatusError(
            Code.NOT_FOUND,
            f"Version {version} of {name!r} is not available. These are: {sorted(served)}."
            if served
            else f"Model {name!r} has no version to serve yet. Its status says why.",
        )

    def status(self, name: str, version: int | None) -> list[ServableStatus]:
        if name not in self.statuses:
            raise self._unknown_model(name)
        found = [entry for entry in self.statuses[name] if version in (None, entry.version)]
        if not found:
            which = "any version" if version is None else f"version {version}"
            raise StatusError(Code.NOT_FOUND, f"The server has not seen {which} of {name!r}.")
        return found

    def unavailable(self) -> dict[str, str]:
        """The models that have no version to serve, each with the reason."""
        return {
            name: next((s.message for s in self.statuses.get(name, ()) if s.message), _NO_VERSION)
            for name, served in sorted(self._served.items())
            if not served
        }

    def _unknown_model(self, name: str) -> StatusError:
        known = ", ".join(self._routes) or "none"
        return StatusError(Code.NOT_FOUND, f"There is no model {name!r}. The models: {known}.")

    async def stage(self, name: str, path: Path, signatures_in_use: Collection[str]) -> None:
        self._staged[path] = await self._load(name, path, signatures_in_use, self._loader)

    async def unstage(self, paths: Collection[Path]) -> None:
        if leaving := [self._staged.pop(path) for path in paths if path in self._staged]:
            self._loader.submit(leaving.clear)

    async def route(self, name: str, route: Route | None) -> None:
        async with self._turns[name]:
            versions = route.versions if route else {}
            # Once the worker has begun, only a rollback names a version that was not staged.
            threads = self._rollback_loaders if self.has_begun.is_set() else self._loader
            loaded = {
                path: self._loaded[name].get(path)
                or self._staged.pop(path, None)
                or await self._load(name, path, (), threads)
                for path in versions.values()
            }
            leaving = self._served.pop(name, {})
            self._routes.pop(name, None)
            if route:
                self._routes[name], self._served[name] = route, {}
                for version, path in versions.items():
                    old = leaving.get(version)
                    self._served[name][version] = (
                        leaving.pop(version)
                        if old and (old.servable.path, old.observed) == (path, route.observed)
                        else Served(name, version, loaded[path], route, self.shared)
                    )
            self._loaded[name] = loaded
            self._changed()
            self._retired += leaving.values()
            asyncio.get_running_loop().call_later(_RETIRE_SECONDS, self._release, len(leaving))

    async def announce(self, statuses: dict[str, list[ServableStatus]], is_ready: bool) -> None:
        self.statuses |= statuses
        if is_ready != self.is_ready:
            self.is_ready = is_ready
            self._changed()

    async def begin(self) -> None:
        self.has_begun.set()
        self._changed()

    async def collect(self) -> list[Observation]:
        seen, self._last_observations = self._last_observations, []
        for versions in (self._retired, *(served.values() for served in self._served.values())):
            for served in versions:
                seen += served.observations()
        while self.shared.meters.latest_errors:
            name, error = self.shared.meters.latest_errors.popitem()
            seen.append(Observation(name, -1, "", error=StatusError(error.code, message_of(error))))
        return seen

    def _changed(self) -> None:
        for listener in self.on_change:
            listener()

    def _release(self, count: int) -> None:
        leaving, self._retired = self._retired[:count], self._retired[count:]
        self._last_observations += [seen for old in leaving for seen in old.observations()]
        self._loader.submit(leaving.clear)  # Closing a model would stall the loop.
        if count:
            self._loader.submit(give_back_memory)

    async def _load(
        self, name: str, path: Path, signatures_in_use: Collection[str], threads: ThreadPoolExecutor
    ) -> Servable:
        def load() -> Servable:
            servable = Servable(path, self.shared.settings)
            servable.warm_up(signatures_in_use)
            return servable

        servable = await asyncio.get_running_loop().run_in_executor(threads, load)
        counters, labels = self.shared.counters, {"model_path": name, "status": "OK"}
        latency = counters.histogram(f"{UPSTREAM}model_warmup_latency", **labels)
        latency.add(servable.warmup_seconds * 1e6)
        records = counters.counter(f"{UPSTREAM}model_warmup_records_read", **labels)
        records[0] += servable.warmup_records
        return servable
