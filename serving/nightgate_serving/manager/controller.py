"""Keeps what one model serves in step with its store, its config and the gate."""

import asyncio
import contextlib
import functools
import pickle
import socket
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from nightgate_core.errors import NightgateError
from nightgate_core.versions.decisions import Decision
from nightgate_core.versions.history import BLOCKED, Judgement
from nightgate_core.versions.locations import bases_in, open_store
from nightgate_core.versions.policy import Choice, choose
from nightgate_core.versions.records import ServerRecord
from nightgate_core.versions.store import Stamp
from nightgate_core.versions.version_files import has_only_grown
from nightgate_serving.config.models import ModelConfig
from nightgate_serving.ipc.messages import Observation, Route
from nightgate_serving.ipc.report import Load, ModelReport
from nightgate_serving.manager.admission import Admission
from nightgate_serving.manager.announcer import Announcer
from nightgate_serving.manager.context import ManagerContext
from nightgate_serving.manager.live_watch import LiveWatch
from nightgate_serving.manager.model_versions import ModelVersions
from nightgate_serving.manager.poller import SERVER_DEADLINE_SECONDS, Poller, ask
from nightgate_serving.manager.recorder import Recorder
from nightgate_serving.manager.reporting import ServableStatuses, model_report, server_record
from nightgate_serving.manager.server_gate import ServerGate
from nightgate_serving.manager.snapshots import Snapshots, remove
from nightgate_serving.manager.tasks import Tasks
from nightgate_serving.manager.version_state import LoadedVersion, VersionState
from nightgate_serving.monitoring.failures import FailureWatch

_MAX_FOLLOWED_VERSIONS = 20


@dataclass
class ServingState:
    """What a replacement manager needs in order to carry on with one model."""

    config: ModelConfig
    folder_name: str = field(default_factory=lambda: uuid.uuid4().hex)  # Of its snapshots.
    states: dict[int, VersionState] = field(default_factory=dict)
    choice: Choice = field(default_factory=Choice)
    own_decisions: list[Decision] = field(default_factory=list)


class ModelController:
    """Asks the version policy what to serve whenever anything changes, and brings that about.

    `update` is the one place where that happens, and it never waits. Whatever takes time runs as a
    task that calls it again, so no storage, worker, checker or other model can hold up a rollback.
    """

    def __init__(
        self, saved: ServingState, context: ManagerContext, on_switch: Callable[[], None]
    ) -> None:
        self.config, self.name, self._context = saved.config, saved.config.name, context
        self.is_settled = asyncio.Event()  # Nothing that is wanted is still on its way.
        self.saved = pickle.dumps(saved)
        self.watch: LiveWatch | None = None
        self.failures = FailureWatch()
        self._on_switch, self._tasks = on_switch, Tasks()

        settings, base = context.settings, self.config.base
        self.versions = versions = ModelVersions(self.config.selection, settings.sanity)
        versions.states, versions.choice = saved.states, saved.choice
        versions.own_decisions = saved.own_decisions
        versions.merge_decisions()
        self.announcer = Announcer(self.name, base, versions, context.notifier)
        self._store = store = open_store(base, settings.state_dir, SERVER_DEADLINE_SECONDS)
        self.poller = Poller(store, self._followed, self.update)
        self.snapshots = Snapshots(
            store, context.folder, context.folder.snapshots / saved.folder_name
        )
        self._gate, self._recorder = ServerGate(context), Recorder(self.name, store)
        self._admission = Admission(
            self.name,
            context,
            store,
            versions,
            self.snapshots,
            self._gate,
            self._recorder,
            self.update,
        )
        self.statuses = ServableStatuses(set(saved.choice.served))
        self._switching: asyncio.Task[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._kept: set[Path] | None = None  # None if there may be snapshots to remove.
        self._is_running = False
        if versions.live:
            context.workers.routes[self.name] = self._route()

    async def start(self, poll_seconds: Callable[[], float]) -> None:
        await self.poller.poll()
        await self._read_predecessors()
        self._is_running = True
        self.update()
        if poll_seconds():
            self.poller.start(poll_seconds)
        if not (self.poller.view.listed or self.versions.live):
            inner = []  # Someone may have named the wrong level.
            with contextlib.suppress(NightgateError, OSError):
                inner = await ask(self._store, "inner", lambda: bases_in(self.config.base))
            self.announcer.tell_empty(next(iter(inner), None))

    async def stop(self) -> None:
        """The workers go on serving what they have."""
        self._is_running = False
        for part in (self.poller, self._admission, self.watch):
            if part:
                part.stop()
        self._tasks.cancel()
        self.is_settled.set()
        await self._recorder.close()
        with contextlib.suppress(OSError):
            await asyncio.to_thread(self._store.remove_copies)

    async def configure(self, config: ModelConfig) -> None:
        """Takes up a new selection of versions. The base path must be the same."""
        self.config, self.versions.selection = config, config.selection
        await self.poller.poll()
        self.update()

    def maintain(self) -> None:
        """Does the chores that no event prompts. Call it every few seconds."""
        if self._is_running:
            self.announcer.review()
            self._recorder.write()
            self._tasks.start(self.restore_snapshots())

    async def restore_snapshots(self) -> None:
        for state in list(self.versions.states.values()):
            with contextlib.suppress(NightgateError, OSError):  # The storage alert tells of it.
                if state.loaded:
                    await self.snapshots.restore(state.loaded.snapshot)

    def report(self, load: Load) -> ModelReport:
        monitor = self.watch.monitor if self.watch else None
        parts = (self.versions, self.poller.view, self.announcer, self.statuses)
        return model_report(self.config, *parts, monitor, load, self.failures.cause)

    def observe(self, seen: Observation) -> None:
        if seen.error and (live := self.versions.live):
            inputs = {name for each in live.interfaces.values() for name in each.inputs}
            self.failures.note(seen.error, sorted(inputs))
        self._gate.traffic.add(seen, self.versions.view.limits.min_rows)
        if self.watch:
            self.watch.observe(seen)
        if seen.request_shapes and self._lift_holds():
            self.update()

    def update(self) -> None:
        if not self._is_running:
            return
        versions = self.versions
        self._see_store()
        self._lift_holds()
        was, choice = versions.choice, choose(versions.situation())
        if was.live is None and choice.pending:
            # With nothing live yet, the first to load must not get in ahead of a better one.
            choice = replace(choice, live=None, served=(), labels={})
        versions.choice = choice
        self._switch(was)
        if not self._admission.running:
            self._release_unneeded()
        self._start_loading()
        self.announcer.review()
        self._publish()

    def _see_store(self) -> None:
        versions, view = self.versions, self.poller.view
        if view is versions.view:
            return
        stamps = view.stamps if view.stamps is not versions.view.stamps else {}
        versions.see(view)
        listed = set(view.listed)
        for number, state in list(versions.states.items()):
            if number in self._admission.running:
                continue
            is_changed = stamps.get(number, state.stored.stamp) != state.stored.stamp
            if number in versions.choice.served:
                if is_changed and number in listed:
                    self._notice_change(state, stamps[number])
            elif (is_changed and number in listed) or not (state.loaded or number in listed):
                del versions.states[number]  # It is described afresh if it is ever wanted.
                versions.overwritten.pop(number, None)

    def _notice_change(self, state: VersionState, stamp: Stamp) -> None:
        """A version with no manifest can load before its last files arrive. Other changes alert."""
        number, before = state.number, state.stored
        state.stored = replace(before, stamp=stamp)
        if before.verdict is None and has_only_grown(before.stamp, stamp):
            self._admission.reload(number)
            return

        async def compare() -> None:
            describe = functools.partial(self._store.describe, number, reads_weights=True)
            with contextlib.suppress(NightgateError):
                now = await ask(self._store, number, describe)
                message = (
                    f"The files of version {number} changed after it was loaded. It is served as "
                    "it was. Publish a change under a new number."
                )
                is_other = bool(now.stamp) and now.digest != before.digest
                self.versions.overwritten[number] = now.digest if is_other else None
                self.announcer.alerts.update(
                    "changed", message if is_other else None, subjects=[str(number)]
                )
                self.update()

        self._tasks.start(compare())

    def _lift_holds(self) -> bool:
        """A hold ends by itself once the callers have changed so that nothing would break."""
        live, is_lifted = self.versions.live, False
        for state in self.versions.states.values():
            is_held = live and state.is_held and state.number != live.number
            if live and is_held and not self._gate.breaking_changes(state.interfaces, live):
                state.judgement, is_lifted = None, True
        return is_lifted

    def _route(self) -> Route:
        versions, choice = self.versions, self.versions.choice
        paths = {n: loaded.path for n in choice.served if (loaded := versions.loaded(n))}
        return Route(paths, choice.live, choice.labels, versions.mode != "off", self.config.base)

    def _switch(self, was: Choice) -> None:
        versions, workers, route = self.versions, self._context.workers, self._route()
        if (live := versions.live) is not (self.watch and self.watch.live):
            self._start_watching(live)
        # After a change of base path, the old one's versions serve until this one has any.
        is_premature = not (route.versions or was.served) and self.name in workers.routes
        if route == workers.routes.get(self.name) or is_premature:
            return
        switched, choice = workers.route(self.name, route), versions.choice

        async def confirm() -> None:
            await switched
            if self._switching is not asyncio.current_task():
                return
            before, self._switching = self.statuses.available, None
            self.statuses.available = set(choice.served)
            for number in choice.served:
                if number not in before or number == choice.live != was.live:
                    is_live = number == choice.live
                    self.announcer.tell_available(number, is_live=is_live, is_first=not before)
            self.update()

        self._switching = self._tasks.start(confirm())
        self._save()

    def _start_watching(self, live: LoadedVersion | None) -> None:
        if self.watch:
            self.watch.stop()
        self.announcer.alerts.start_afresh()
        parts = (self.versions, self._gate, self._admission, self.snapshots, self.announcer.alerts)
        self.watch = LiveWatch(live, *parts, self._judge_live) if live else None

    def _judge_live(self, live: LoadedVersion, judgement: Judgement) -> None:
        """Later rows can verify a version or condemn it. They take back no pass or warning."""
        state = self.versions.states[live.number]
        was = self.versions.judgement(state.stored).status
        is_better = was == "unverified" or was == judgement.status == "passed"
        if is_better or (judgement.status in BLOCKED and was != "warned"):
            self.versions.judge(state, judgement, self._recorder.add)
            self.update()

    def _release_unneeded(self) -> None:
        """Keeps what is served, and one version to fall back to."""
        versions, choice = self.versions, self.versions.choice
        first = choice.live if choice.live is not None else next(iter(choice.pending), None)
        if self._switching or (choice.live is None and choice.pending and self._is_early()):
            return
        fallback = None if first is None else versions.loaded_fallback(first)
        needed = {*choice.served, fallback and fallback.number, versions.witness}
        for state in versions.states.values():
            if state.loaded and state.number not in needed:
                state.release()
        kept = {state.loaded.path for state in versions.states.values() if state.loaded}
        if kept != self._kept:
            self._kept, unneeded = kept, self.snapshots.all_but(kept)
            compared = [v.path for v in (versions.live, fallback) if v and fallback]
            self._context.checker.forget(self.snapshots.folder, compared)
            self._context.workers.unstage(unneeded)
            self._tasks.start(remove(unneeded))
            self._save()

    def _is_early(self) -> bool:
        """Whether some versions are loaded, and wait for the others that the config asks for."""
        return bool(choose(self.versions.situation()).served)

    def _start_loading(self) -> None:
        """Loads one candidate at a time, and beside it the version that a rollback needs."""
        versions, choice, admission = self.versions, self.versions.choice, self._admission
        earlier = [n for n in choice.pending if choice.live is not None and n < choice.live]
        retries = {number: versions.states[number].retry_at for number in choice.failed}
        retries = {number: at for number, at in retries.items() if number not in admission.running}
        due = [number for number, at in retries.items() if at <= time.monotonic()]
        for number in (*choice.pending[:1], *earlier[:1], *([] if admission.running else due[:1])):
            admission.advance(number)
        if admission.running:
            self._kept = None
        if self._retry:
            self._retry.cancel()
        if not admission.running and (soonest := min(retries.values(), default=0)) < float("inf"):
            pause = soonest - time.monotonic() + 0.01
            loop = asyncio.get_running_loop()
            self._retry = loop.call_later(pause, self.update) if retries else None

    def _publish(self) -> None:
        """Brings the status call, the server's record and the manager up to date."""
        settings, versions = self._context.settings, self.versions
        self._context.workers.announce(self.name, self.statuses.update(versions))
        if versions.view.listed and versions.mode != "follow":
            port = settings.http_port or settings.grpc_port or settings.grpc_socket_path
            address = f"{socket.gethostname()}:{port}/{self.name}"
            self._recorder.describe_server(server_record(address, versions))
        if self._switching or versions.choice.pending:
            self.is_settled.clear()
        elif not self.is_settled.is_set():
            self.is_settled.set()
            self._on_switch()

    def _save(self) -> None:
        versions = self.versions
        states = {number: state for number, state in versions.states.items() if state.loaded}
        choice = replace(versions.choice, pending=(), failed=())
        name = self.snapshots.folder.name
        self.saved = pickle.dumps(
            ServingState(self.config, name, states, choice, versions.own_decisions)
        )
        self._on_switch()

    def _followed(self) -> list[int]:
        """The versions whose files matter: those at hand, and any that could come to be live."""
        live = self.versions.choice.live or 0
        states = self.versions.states.values()
        numbers = [s.number for s in states if s.loaded or s.fault or s.number > live]
        return sorted(numbers, reverse=True)[:_MAX_FOLLOWED_VERSIONS]

    async def _read_predecessors(self) -> None:
        """Finds out from the servers' records what was live before this server began."""
        records: list[ServerRecord] = []
        with contextlib.suppress(NightgateError):
            records = await ask(self._store, "servers", self._store.servers)
        view = self.poller.view
        self._admission.served_before = {record.live for record in records}
        if not records and all(decision.person for decision in view.scan.decisions):
            self.versions.inherited = next(iter(view.listed), None)
        else:
            known = (record.inherited for record in records if record.inherited is not None)
            self.versions.inherited = max(known, default=None)
