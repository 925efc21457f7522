"""Takes a version from the store to the point where it can be served.

The steps are: describe it, copy it, have the checker load it, put it through the gate, and have
every worker load it. Each version has a task of its own, so none waits for another.
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from nightgate_core.errors import Code, NightgateError, StatusError
from nightgate_core.versions.completeness import Incomplete
from nightgate_core.versions.history import Judgement
from nightgate_core.versions.policy import choose, fallbacks
from nightgate_core.versions.store import StoredVersion, VersionStore, storage_fault
from nightgate_serving.manager.context import ManagerContext
from nightgate_serving.manager.model_versions import ModelVersions
from nightgate_serving.manager.poller import ask
from nightgate_serving.manager.recorder import Recorder
from nightgate_serving.manager.server_gate import ServerGate
from nightgate_serving.manager.snapshots import Snapshots
from nightgate_serving.manager.tasks import Tasks
from nightgate_serving.manager.version_state import LoadedVersion, VersionState
from nightgate_serving.statuses import as_status

_MAX_FALLBACKS_TRIED = 3  # If so many in a row do not load, the fault is probably this machine's.


class Admission:
    """Loads the versions that the controller asks for, and calls `on_change` after each."""

    def __init__(
        self,
        name: str,
        context: ManagerContext,
        store: VersionStore,
        versions: ModelVersions,
        snapshots: Snapshots,
        gate: ServerGate,
        recorder: Recorder,
        on_change: Callable[[], None],
    ) -> None:
        self.running: dict[int, asyncio.Task[None]] = {}
        self.served_before: set[int | None] = set()  # Live on some server, before this one began.
        self._name, self._context, self._store, self._versions = name, context, store, versions
        self._snapshots, self._gate, self._recorder = snapshots, gate, recorder
        self._on_change, self._tasks = on_change, Tasks()

    def stop(self) -> None:
        self._tasks.cancel()

    def advance(self, number: int, *, is_candidate: bool = True) -> "asyncio.Task[None]":
        """Describes the version if that is yet to be done, and otherwise loads it."""
        if number not in self.running:
            if state := self._versions.states.get(number):
                state.start_loading()
                self._start(number, self._load(state, is_candidate=is_candidate))
            else:
                self._start(number, self._describe(number))
        return self.running[number]

    def reload(self, number: int) -> None:
        """Loads a version again while it goes on being served, and swaps the two if that works."""

        async def reload() -> None:
            fresh = VersionState(self._versions.states[number].stored)
            fresh.start_loading()
            await self._load(fresh, is_candidate=True)
            if fresh.loaded:
                self._versions.states[number] = fresh

        if number not in self.running:
            self._start(number, reload())

    async def fallback(self, number: int, *, as_witness: bool = False) -> LoadedVersion | None:
        """The version to compare `number` with, which is loaded if none is at hand.

        Only the live version's fallback is kept loaded, unless `as_witness`.
        """
        versions, failures = self._versions, 0
        while not (found := versions.loaded_fallback(number)) and failures < _MAX_FALLBACKS_TRIED:
            if (earlier := next(fallbacks(versions.situation(), number), None)) is None:
                break
            versions.witness = earlier if as_witness else versions.witness
            await asyncio.shield(self.advance(earlier, is_candidate=False))
            failures += earlier not in versions.states or bool(versions.states[earlier].fault)
        return found

    def _start(self, number: int, work: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            try:
                await work
            finally:
                del self.running[number]
            self._on_change()

        self.running[number] = self._tasks.start(run())

    async def _describe(self, number: int) -> None:
        try:
            stored = await ask(self._store, number, functools.partial(self._store.describe, number))
        except NightgateError as error:
            stored = StoredVersion(number=number, fault=as_status(error))
        self._versions.states[number] = state = VersionState(replace(stored, fault=None))
        if stored.fault:
            self._fail(state, stored.fault)

    async def _load(self, state: VersionState, *, is_candidate: bool) -> None:
        live = self._versions.choice.live
        is_rollback = is_candidate and live is not None and state.number < live
        try:
            snapshot = await self._snapshots.take(state.number)
            state.stored = snapshot.stored
            inspection = await self._context.checker.inspect(snapshot.path, is_urgent=is_rollback)
            if inspection.probes and inspection.probes.status == "refused":
                # The fault may be this machine's, so it is no verdict for other replicas to follow.
                raise StatusError(Code.FAILED_PRECONDITION, inspection.probes.message)
            loaded = LoadedVersion(snapshot, inspection.interfaces)
            state.interfaces = inspection.interfaces
            if is_candidate and (judgement := await self._judge(loaded)):
                self._versions.judge(state, judgement, self._recorder.add)
            if is_candidate and self._would_be_served(state):
                signatures = self._gate.traffic.signatures
                await self._context.workers.stage(self._name, loaded.path, signatures)
        except OSError as error:
            self._fail(state, storage_fault(error, str(self._snapshots.folder)))
        except Exception as error:
            self._fail(state, as_status(error))
        else:
            state.finish_loading(loaded)

    async def _judge(self, candidate: LoadedVersion) -> Judgement | None:
        """None if a decision already settles it."""
        versions, case = self._versions, self._versions.case(candidate)
        if case.decision and case.decision.action not in ("accepted", "held"):
            return None
        if versions.mode == "off":
            return Judgement("unverified", "The gate is off.")
        incumbent = versions.loaded_fallback(candidate.number)
        is_new = not (case.is_established or candidate.number in self.served_before)
        if incumbent is None and versions.choice.live is None and is_new:
            incumbent = await self.fallback(candidate.number)
        if incumbent:
            await self._snapshots.restore(incumbent.snapshot)
        return await self._gate.before_switch(case, incumbent)

    def _would_be_served(self, state: VersionState) -> bool:
        situation = self._versions.situation()
        facts = {**situation.facts, state.number: replace(state.facts(), load="loaded")}
        return state.number in choose(replace(situation, facts=facts)).served

    def _fail(self, state: VersionState, fault: StatusError) -> None:
        state.fail(fault, self._context.settings, is_counted=not isinstance(fault, Incomplete))
