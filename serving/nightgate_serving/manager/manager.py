"""Runs a controller for each configured model, and answers the other processes."""

import asyncio
import contextlib
import pickle
from typing import Any

from nightgate_core.buckets import mirror
from nightgate_core.buckets.paths import BucketPath, Location
from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_core.versions.deadlines import Deadline
from nightgate_serving.config.models import ModelConfig, configured_models, new_models
from nightgate_serving.config.settings import Settings
from nightgate_serving.ipc.interfaces import ManagerApi, Role
from nightgate_serving.ipc.link import Link
from nightgate_serving.ipc.messages import Observation
from nightgate_serving.ipc.report import Load, ModelReport
from nightgate_serving.ipc.run_folder import RunFolder
from nightgate_serving.ipc.saved_state import SavedState
from nightgate_serving.manager.checker_client import CheckerClient
from nightgate_serving.manager.context import ManagerContext
from nightgate_serving.manager.controller import ModelController, ServingState
from nightgate_serving.manager.poller import SERVER_DEADLINE_SECONDS, wait_for_storage
from nightgate_serving.manager.snapshots import remove
from nightgate_serving.manager.tasks import Tasks
from nightgate_serving.manager.worker_pool import WorkerPool
from nightgate_serving.monitoring.alerts import Notifier
from nightgate_serving.monitoring.crashes import crashed_version
from nightgate_serving.monitoring.request_rates import SAMPLE_SECONDS, RequestRates
from nightgate_serving.telemetry import logs

_OBSERVE_SECONDS = 0.5
_DISCOVER_SECONDS = 1.0
_POLLS_A_BUCKET_DISCOVERY = 3  # New models are rare, and each listing is paid for.
_MAINTAIN_SECONDS = 5.0
_STOP_SECONDS = 1.0
# With many models each is polled less often, so that an idle server stays idle.
_POLLS_A_SECOND, _MAX_STRETCHED_POLL_SECONDS = 25, 4.0


class Manager:
    """Owns the set of models. What each one serves is its controller's business."""

    def __init__(self, settings: Settings, folder: RunFolder, saved_state: SavedState) -> None:
        self._settings, self._folder, self._saved_state = settings, folder, saved_state
        self.workers = WorkerPool(self._observe)
        self.checker = CheckerClient(settings.load_timeout_seconds)
        notifier = Notifier(settings.webhook)
        self._context = ManagerContext(settings, folder, self.workers, self.checker, notifier)
        self._controllers: dict[str, ModelController] = {}
        # Controllers whose base path was changed. Their snapshots serve until the new one's do.
        self._replaced: list[ModelController] = []
        self._tasks, self._reloading = Tasks(), asyncio.Lock()
        self._rates = RequestRates(folder.counters)
        self._files = Deadline(
            str(settings.path or settings.model_config_file), SERVER_DEADLINE_SECONDS
        )
        self._config_fault = ""
        self._is_save_due = False

    async def start(self, first_models: list[ModelConfig]) -> None:
        settings, repeat = self._settings, self._tasks.repeat
        saved = [ServingState(config) for config in first_models]
        if content := self._saved_state.load():
            pickled, self.workers.is_ready = pickle.loads(content)
            saved = list(map(pickle.loads, pickled))
        controllers = [self._add(state) for state in saved]
        await self._listen()
        repeat(lambda: _OBSERVE_SECONDS, self.workers.collect)
        repeat(lambda: SAMPLE_SECONDS, self._rates.sample)
        repeat(lambda: _MAINTAIN_SECONDS, self._maintain)
        if self.workers.is_ready:
            self.workers.has_begun.set()
        await asyncio.gather(*map(self._start, controllers))
        self.workers.has_begun.set()
        self._review()
        if settings.path and settings.poll_seconds:
            repeat(self._discover_seconds, self._discover)
        elif settings.model_config_file and settings.config_poll_seconds:
            repeat(lambda: settings.config_poll_seconds, self._reread_config)

    async def stop(self) -> None:
        self._tasks.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.gather(*[each.stop() for each in self._controllers.values()])
        mirror.remove()

    async def reports(self, name: str | None, *, is_fresh: bool) -> list[ModelReport]:
        if name is not None and name not in self._controllers:
            known = ", ".join(self._controllers) or "none"
            raise StatusError(Code.NOT_FOUND, f"There is no model {name!r}. The models: {known}.")
        if is_fresh:
            await self.workers.collect()
        loads = self._rates.by_model()
        return [
            controller.report(loads.get(controller.name, Load()))
            for controller in self._controllers.values()
            if name in (None, controller.name)
        ]

    async def reload(self, models: list[ModelConfig]) -> None:
        async with self._reloading:
            for config in models:
                self._check_labels(config)
            new = [config.name for config in models if config.name not in self._controllers]
            await self._apply(models)
            if empty := [name for name in new if not self._controllers[name].versions.live]:
                raise StatusError(
                    Code.UNAVAILABLE,
                    f"The config is applied, but {empty[0]!r} has no version to serve yet. "
                    "Its status says why.",
                )

    async def restore_snapshots(self) -> None:
        await asyncio.gather(*[each.restore_snapshots() for each in self._controllers.values()])

    def _check_labels(self, config: ModelConfig) -> None:
        controller = self._controllers.get(config.name)
        served = controller.versions.choice.served if controller else ()
        in_use = controller.config.selection.labels if controller else {}
        for label, version in config.selection.labels.items():
            may_wait = label not in in_use and self._settings.allow_labels_for_unavailable_versions
            if version not in served and in_use.get(label) != version and not may_wait:
                raise StatusError(
                    Code.FAILED_PRECONDITION,
                    f"Label {label!r} cannot point at version {version} of {config.name!r}, which "
                    "is not available. See --allow_version_labels_for_unavailable_models.",
                )

    async def _apply(self, models: list[ModelConfig]) -> None:
        dropped = self._controllers.keys() - {config.name for config in models}
        await asyncio.gather(*map(self._drop, dropped), *map(self._configure, models))
        self._review()

    async def _drop(self, name: str) -> None:
        controller = self._controllers.pop(name)
        self._tasks.start(controller.stop())
        await asyncio.sleep(0)  # It stops at once, and only its last record takes time.
        self.workers.announce(name, controller.statuses.ended())
        await self.workers.route(name, None)
        await self._remove_snapshots(controller)

    async def _configure(self, config: ModelConfig) -> None:
        controller = self._controllers.get(config.name)
        if controller and controller.config.base == config.base:
            if controller.config != config:
                await controller.configure(config)
                await controller.is_settled.wait()
            return
        if controller:
            self._tasks.start(controller.stop())
            self._replaced.append(controller)
        await self._start(self._add(ServingState(config)))

    def _add(self, saved: ServingState) -> ModelController:
        controller = ModelController(saved, self._context, self._review_soon)
        self._controllers[controller.name] = controller
        return controller

    async def _start(self, controller: ModelController) -> None:
        await controller.start(lambda: self._poll_seconds(controller.config.base))
        await controller.is_settled.wait()

    def _discover_seconds(self) -> float:
        seconds = self._poll_seconds(self._settings.path)
        if isinstance(self._settings.path, BucketPath) and self.workers.is_ready:
            seconds *= _POLLS_A_BUCKET_DISCOVERY
        return max(_DISCOVER_SECONDS, seconds)

    def _poll_seconds(self, location: Location | None) -> float:
        if isinstance(location, BucketPath):
            return self._settings.bucket_poll_seconds
        stretched = min(len(self._controllers) / _POLLS_A_SECOND, _MAX_STRETCHED_POLL_SECONDS)
        return self._settings.poll_seconds and max(self._settings.poll_seconds, stretched)

    def _review_soon(self) -> None:
        if not self._is_save_due:
            self._is_save_due = True
            asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        """Follows a change in what some model serves."""
        self._is_save_due, controllers = False, self._controllers
        # For good, and for any model: one with nothing to serve must not take the others out.
        is_serving = (
            any(each.statuses.available for each in controllers.values()) or not controllers
        )
        if is_serving and self.workers.has_begun.is_set() and not self.workers.is_ready:
            self.workers.become_ready()
        for old in list(self._replaced):
            if old.name not in controllers or controllers[old.name].statuses.available:
                self._replaced.remove(old)
                self._tasks.start(self._remove_snapshots(old))
        pickled = [controller.saved for controller in controllers.values()]
        with contextlib.suppress(OSError):  # The state saved before this one stays whole.
            self._saved_state.save(pickle.dumps((pickled, self.workers.is_ready)))

    async def _remove_snapshots(self, controller: ModelController) -> None:
        self.checker.forget(controller.snapshots.folder, ())
        self.workers.unstage(controller.snapshots.all_but(()))
        await remove([controller.snapshots.folder])

    def _observe(self, seen: Observation) -> None:
        if controller := self._controllers.get(seen.model):
            controller.observe(seen)

    async def _maintain(self) -> None:
        if not self._folder.socket.exists():  # A tmp cleaner has been by.
            await self._listen()
        failing = [each for each in self._controllers.values() if each.failures.is_active]
        loads = self._rates.by_model() if failing else {}
        for controller in failing:
            controller.failures.review(
                loads.get(controller.name, Load()), controller.announcer.alerts
            )
        for controller in self._controllers.values():
            controller.maintain()
        self._tasks.start(self.workers.retry_routes())

    async def _discover(self) -> None:
        """Models that appear under the served path are added. None is dropped for being absent."""
        path, controllers = self._settings.path, self._controllers.values()
        known = {controller.config.base for controller in controllers}
        if any(each.config.base == path and each.versions.view.listed for each in controllers):
            return
        with contextlib.suppress(NightgateError, OSError):
            found = await wait_for_storage(
                self._files, "models", lambda: new_models(self._settings, known)
            )
            if found:
                async with self._reloading:
                    # An empty path was taken for one model's directory until now.
                    kept = [
                        c.config for c in controllers if c.versions.live or c.config.base != path
                    ]
                    await self._apply(list({c.name: c for c in [*found, *kept]}.values()))

    async def _reread_config(self) -> None:
        try:
            models = await wait_for_storage(
                self._files, "config", lambda: configured_models(self._settings)
            )
        except NightgateError as error:
            if str(error) != self._config_fault:
                logs.warning(f"{error} The earlier config still applies.", event="bad_config")
            self._config_fault = str(error)
            return
        self._config_fault = ""
        if models != [controller.config for controller in self._controllers.values()]:
            async with self._reloading:
                await self._apply(models)

    async def _listen(self) -> None:
        self._folder.restore()
        # Kept, because uvloop closes a server that nothing refers to.
        self._server = await asyncio.start_unix_server(self._serve_link, self._folder.socket)

    async def _serve_link(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = _Caller(self)
        handler: ManagerApi = caller
        caller.link = link = Link[Any](reader, writer, handler)
        await link.serve()
        if (pid := self.workers.leave(link)) and (
            culprit := crashed_version(self._folder.crashes, pid)
        ):
            controller = self._controllers.get(culprit[0])
            if controller and controller.watch and controller.watch.live.number == culprit[1]:
                controller.watch.note_crash()
        self.checker.leave(link)


class _Caller:
    """Implements `ManagerApi` for one other process."""

    link: Link[Any]

    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    async def join(self, role: Role, pid: int) -> None:
        if role == "checker":
            self._manager.checker.join(self.link, pid)
        else:
            await self._manager.restore_snapshots()
            await self._manager.workers.join(self.link, pid)

    async def reports(self, name: str | None, *, is_fresh: bool) -> list[ModelReport]:
        return await self._manager.reports(name, is_fresh=is_fresh)

    async def reload(self, models: list[ModelConfig]) -> None:
        await self._manager.reload(models)
