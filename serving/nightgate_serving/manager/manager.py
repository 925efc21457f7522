"""Runs a keeper for each model, and answers the workers."""

import asyncio
import contextlib
import pickle
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_serving.config.models import ModelConfig, configured_models
from nightgate_serving.config.settings import Settings
from nightgate_serving.ipc.link import Link
from nightgate_serving.ipc.messages import Observation
from nightgate_serving.ipc.report import Load, ModelReport
from nightgate_serving.ipc.run_folder import RunFolder
from nightgate_serving.manager.judge import Staff
from nightgate_serving.manager.keeper import Holding, Keeper
from nightgate_serving.manager.reporting import report_on
from nightgate_serving.manager.worker_pool import CheckerLink, WorkerPool
from nightgate_serving.monitoring.alerts import Notifier
from nightgate_serving.monitoring.request_rates import SAMPLE_SECONDS, RequestRates
from nightgate_serving.telemetry import logs

_OBSERVE_SECONDS = 0.5
_DISCOVER_SECONDS = 1.0
_REPLAY_SHARE, _MAX_REPLAY_PAUSE_SECONDS = 0.05, 2.0  # Of one core.


class Manager:
    def __init__(self, settings: Settings, folder: RunFolder) -> None:
        self._settings, self._folder = settings, folder
        self.workers = WorkerPool(self._observe)
        self.checker = CheckerLink(settings.load_timeout_seconds)
        self._staff = Staff(settings, self.workers, self.checker, Notifier(settings.webhook))
        self._keepers: dict[str, Keeper] = {}
        self._tasks: dict[str, list[asyncio.Task[None]]] = {}
        self._reloading = asyncio.Lock()
        self._saved_routes: object = None
        self._loads = RequestRates(folder.counters)
        self._config_fault = ""
        self._discovered: set[Path] = set()

    async def run(self, first_models: list[ModelConfig]) -> None:
        settings, models = self._settings, first_models
        if self._folder.state.exists():
            holdings, self.workers.is_ready = pickle.loads(self._folder.state.read_bytes())
            models = [holding.config for holding in holdings]
            for holding in holdings:
                keeper = self._keepers[holding.config.name] = Keeper(holding, self._staff)
                self.workers.routes[keeper.name] = keeper.route()
        # Kept, because uvloop closes a server that nothing refers to.
        self._server = await asyncio.start_unix_server(self._serve_link, self._folder.socket)
        await self._apply(models)
        self.workers.has_begun.set()
        loops = [
            _repeat(_OBSERVE_SECONDS, self.workers.collect),
            _repeat(SAMPLE_SECONDS, self._loads.sample),
        ]
        if settings.path and settings.poll_seconds:
            loops.append(_repeat(_DISCOVER_SECONDS, self._discover))
        elif settings.model_config_file and settings.config_poll_seconds:
            loops.append(_repeat(settings.config_poll_seconds, self._reread_config))
        await asyncio.gather(*loops)

    async def reports(self, name: str | None) -> list[ModelReport]:
        if name is not None and name not in self._keepers:
            known = ", ".join(self._keepers) or "none"
            raise StatusError(Code.NOT_FOUND, f"There is no model {name!r}. The models: {known}.")
        await self.workers.collect()
        loads = self._loads.by_model()
        keepers = [keeper for keeper in self._keepers.values() if name in (None, keeper.name)]
        return [report_on(keeper, loads.get(keeper.name, Load())) for keeper in keepers]

    async def reload(self, models: list[ModelConfig]) -> None:
        async with self._reloading:
            for config in models:
                self._check_labels(config)
            new = [config.name for config in models if config.name not in self._keepers]
            await self._apply(models)
            if empty := [name for name in new if not self._keepers[name].holding.serving]:
                raise StatusError(
                    Code.UNAVAILABLE,
                    f"The config is applied, but {empty[0]!r} has no version to serve yet. "
                    "Its status says why.",
                )

    def _check_labels(self, config: ModelConfig) -> None:
        keeper = self._keepers.get(config.name)
        serving, in_use = (
            (keeper.holding.serving, keeper.holding.config.labels) if keeper else ({}, {})
        )
        for label, version in config.labels.items():
            may_wait = label not in in_use and self._settings.allow_labels_for_unavailable_versions
            if version not in serving and in_use.get(label) != version and not may_wait:
                raise StatusError(
                    Code.FAILED_PRECONDITION,
                    f"Label {label!r} cannot point at version {version} of {config.name!r}, which "
                    "is not available. See --allow_version_labels_for_unavailable_models.",
                )

    async def _apply(self, models: list[ModelConfig]) -> None:
        names = {config.name for config in models}
        for name in [name for name in self._keepers if name not in names]:
            async with self._keepers[name].turn:
                for task in self._tasks.pop(name, ()):
                    task.cancel()
                await self._keepers.pop(name).retire()
        await asyncio.gather(*map(self._configure, models))
        self._save()

    async def _configure(self, config: ModelConfig) -> None:
        if config.name not in self._keepers:
            self._keepers[config.name] = Keeper(
                Holding.empty(config, self._folder.snapshots), self._staff
            )
        keeper = self._keepers[config.name]
        if keeper.holding.config != config or config.name not in self._tasks:
            await self._reconcile(keeper, config)
        if config.name not in self._tasks:
            loops = [_repeat(_OBSERVE_SECONDS, lambda: self._watch(keeper))]
            if self._settings.poll_seconds:
                loops.append(_repeat(self._settings.poll_seconds, lambda: self._reconcile(keeper)))
            self._tasks[config.name] = [asyncio.create_task(loop) for loop in loops]

    async def _reconcile(self, keeper: Keeper, config: ModelConfig | None = None) -> None:
        async with keeper.turn:
            keeper.holding.config = config or keeper.holding.config
            await keeper.reconcile()
        if not self.workers.is_ready and self._serves_all():
            # For good: a model added later must not take the others out of a load balancer.
            await self.workers.become_ready()
        self._save()

    def _serves_all(self) -> bool:
        """A model that was only found, and whose first version is yet to come, does not count."""
        keepers = self._keepers.values()
        if self._settings.path and any(keeper.holding.serving for keeper in keepers):
            return all(keeper.holding.serving or keeper.is_empty for keeper in keepers)
        return all(keeper.holding.serving for keeper in keepers)

    async def _watch(self, keeper: Keeper) -> None:
        started = time.monotonic()
        if await keeper.watch():
            await self._reconcile(keeper)
        else:
            busy_seconds = time.monotonic() - started
            await asyncio.sleep(min(busy_seconds / _REPLAY_SHARE, _MAX_REPLAY_PAUSE_SECONDS))

    def _observe(self, seen: Observation) -> None:
        if keeper := self._keepers.get(seen.model):
            keeper.observe(seen)

    async def _discover(self) -> None:
        """Models that appear under the served path are added. None is dropped for being absent."""
        with contextlib.suppress(NightgateError, OSError):
            found = await asyncio.to_thread(configured_models, self._settings)
            async with self._reloading:
                path, keepers = self._settings.path, self._keepers.values()
                if new := [c for c in found if c.base != path and c.base not in self._discovered]:
                    self._discovered |= {config.base for config in new}
                    # An empty path was taken for one model's directory until now.
                    kept = [
                        k.holding.config
                        for k in keepers
                        if k.holding.serving or k.holding.config.base != path
                    ]
                    await self._apply(
                        list({config.name: config for config in [*new, *kept]}.values())
                    )

    async def _reread_config(self) -> None:
        try:
            models = await asyncio.to_thread(configured_models, self._settings)
        except NightgateError as error:
            if str(error) != self._config_fault:
                logs.warning(f"{error} The earlier config still applies.", event="bad_config")
            self._config_fault = str(error)
            return
        self._config_fault = ""
        async with self._reloading:
            await self._apply(models)

    def _save(self) -> None:
        holdings = [keeper.holding for keeper in self._keepers.values()]
        summary = (
            dict(self.workers.routes),
            self.workers.is_ready,
            [(held.config, held.previous and held.previous.path) for held in holdings],
        )
        if summary != self._saved_routes:
            try:
                self._folder.save_state(pickle.dumps((holdings, self.workers.is_ready)))
                self._saved_routes = summary
            except OSError:  # A replacement then starts afresh, which is slower and as safe.
                self._folder.state.unlink(missing_ok=True)

    async def _serve_link(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        desk = _Desk(self)
        desk.link = link = Link(reader, writer, desk)
        await link.serve()
        self.workers.leave(link)
        self.checker.leave(link)


class _Desk:
    """What another process may ask of the manager."""

    link: Link

    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self.reports, self.reload = manager.reports, manager.reload

    async def join(self, role: str, pid: int) -> None:
        if role == "checker":
            self._manager.checker.join(self.link, pid)
        else:
            await self._manager.workers.join(self.link, pid)


async def _repeat(seconds: float, work: Callable[[], Awaitable[Any]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await work()
        except Exception as error:
            logs.bug("The manager hit an unexpected failure, and carries on.", error)
