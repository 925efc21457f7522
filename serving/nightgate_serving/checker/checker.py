"""Loads its own copies of versions, and runs the gate's replays on them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import TypeVar

from nightgate_core.data.rows import row_count
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.errors import Code, StatusError
from nightgate_core.gate.pairs import Pairs, ReplayContext, join_pairs
from nightgate_core.gate.replay import judge_replay
from nightgate_core.gate.roles import roles_of
from nightgate_core.gate.rollback import RollbackJudge
from nightgate_core.runtime.libtensorflow import api
from nightgate_core.runtime.probes import judge_probes
from nightgate_core.versions.limits import Role
from nightgate_core.versions.verdict import Verdict
from nightgate_serving.checker.comparison import Comparison, Randomness
from nightgate_serving.config.settings import Settings
from nightgate_serving.inference.buffers import give_back_memory
from nightgate_serving.inference.servable import Servable
from nightgate_serving.inference.warmup import read_warmup
from nightgate_serving.ipc.messages import (
    Inspection,
    LiveInputs,
    ReplayRequest,
    ReplayResult,
    SampledRows,
)
from nightgate_serving.monitoring.sample import SeenRows

T = TypeVar("T")

_MAX_THREADS = 64  # Started only as needed. The manager has calls take turns.
_REPLAY_SECONDS, _WATCH_SECONDS = 2.0, 0.25  # For each signature.
_MIN_VOTING_PERIODS, _APPEAL_SECONDS = 3, 20
_IDLE_SECONDS = 60  # Then a version is unloaded, until more rows come.


@dataclass
class _Watch:
    """What has been learned about one signature of a live version. It holds no model."""

    context: ReplayContext
    judge: RollbackJudge
    randomness: Randomness = field(default_factory=Randomness)


class Checker:
    """Implements `CheckerApi`. Calls run side by side, so that a slow load delays no replay."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._threads = ThreadPoolExecutor(_MAX_THREADS)
        self._loaded: dict[Path, Servable] = {}
        self._used_at: dict[Path, float] = {}
        self._watches: dict[tuple[Path, Path], dict[str, _Watch]] = defaultdict(dict)
        self._idle_check: asyncio.TimerHandle | None = None
        api()

    async def inspect(self, path: Path) -> Inspection:
        return await self._do(lambda: self._inspect(path))

    async def replay(self, request: ReplayRequest, may_use_warmup_rows: bool) -> ReplayResult:
        return await self._do(lambda: self._replay(request, may_use_warmup_rows))

    async def watch(self, request: ReplayRequest) -> ReplayResult:
        return await self._do(lambda: self._watch(request))

    async def forget(self, folder: Path, but: Collection[Path]) -> None:
        def is_gone(path: Path) -> bool:
            return path.parent == folder and path not in but

        for paths in [paths for paths in list(self._watches) if any(map(is_gone, paths))]:
            del self._watches[paths]
        self._unload(list(filter(is_gone, list(self._loaded))))

    async def _do(self, work: Callable[[], T]) -> T:
        loop = asyncio.get_running_loop()
        self._idle_check = self._idle_check or loop.call_later(_IDLE_SECONDS, self._unload_idle)
        return await loop.run_in_executor(self._threads, work)

    def _unload_idle(self) -> None:
        now, loop = monotonic(), asyncio.get_running_loop()
        self._unload([path for path, at in list(self._used_at.items()) if now - at > _IDLE_SECONDS])
        later = _IDLE_SECONDS / 2
        self._idle_check = loop.call_later(later, self._unload_idle) if self._used_at else None

    def _unload(self, paths: list[Path]) -> None:
        leaving = [self._loaded.pop(path, None) for path in paths]
        for path in paths:
            self._used_at.pop(path, None)

        def close() -> None:
            leaving.clear()
            give_back_memory()

        if leaving:
            self._threads.submit(close)

    def _load(self, path: Path) -> Servable:
        self._used_at[path] = monotonic()
        try:
            servable = self._loaded.get(path) or Servable(path, self._settings)
        except StatusError as error:
            message = error.message.replace(f"{path}/", "").replace(str(path), "the version")
            raise StatusError(error.code, message) from error
        self._loaded[path], self._used_at[path] = servable, monotonic()
        return servable

    def _inspect(self, path: Path) -> Inspection:
        servable = self._load(path)
        if not servable.model.signatures:
            raise StatusError(
                Code.FAILED_PRECONDITION, "It has no signatures, so nothing can call it."
            )
        servable.warm_up(())
        manifest = servable.manifest
        probes = judge_probes(servable.model.signature(), manifest.probes) if manifest else None
        return Inspection(servable.adapter.interfaces(), probes)

    def _replay(self, request: ReplayRequest, may_use_warmup_rows: bool) -> ReplayResult:
        candidate, incumbent = self._load(request.candidate), self._load(request.incumbent)
        context, min_rows = request.context, request.context.limits.min_rows
        inputs = request.inputs
        if may_use_warmup_rows and sum(len(s) for p in inputs.periods for s in p) < min_rows:
            filled = self._with_warmup_rows(inputs.periods, incumbent, candidate)
            inputs = replace(inputs, periods=filled)
        verdicts, roles = [], dict[str, Role]()
        for name, part in _by_signature(inputs, candidate, incumbent):
            comparison = Comparison(name, candidate.adapter, incumbent.adapter, Randomness())
            least_rows, end = max(min_rows, 32), monotonic() + _APPEAL_SECONDS
            periods = list(_run_periods(comparison, part, _REPLAY_SECONDS, least_rows))
            requests = _run_requests(comparison, part)
            verdict = judge_replay([*periods, requests], context)
            # A slow model may have had time only for the oddest period, which must not decide.
            for period in part.periods[len(periods) : _MIN_VOTING_PERIODS]:
                if verdict.status != "passed" and monotonic() < end:
                    periods.append(comparison.period(period, 0, least_rows))
                    verdict = judge_replay([*periods, requests], context)
            verdicts.append(verdict)
            roles |= _named(name, roles_of(periods[0], context) if periods else {})
        return ReplayResult(_overall(verdicts, context), roles)

    def _with_warmup_rows(
        self, periods: list[list[SampledRows]], *servables: Servable
    ) -> list[list[SampledRows]]:
        """One period for each signature, since there are so few rows."""
        offered = [sampled for period in periods for sampled in period]
        for servable in servables if self._settings.warmup_iterations else ():
            for signature, inputs in read_warmup(servable.path, servable.model):
                if rows := row_count(inputs):
                    offered.append(SampledRows(signature.name, inputs, batch_rows=rows))
        seen, by_signature = SeenRows(), defaultdict(list)
        for sampled in offered:
            by_signature[sampled.signature].append(sampled.only(seen.admit(sampled)))
        return list(by_signature.values())

    def _watch(self, request: ReplayRequest) -> ReplayResult:
        candidate, incumbent = self._load(request.candidate), self._load(request.incumbent)
        context, watches = request.context, self._watches[request.candidate, request.incumbent]
        for name, part in _by_signature(request.inputs, candidate, incumbent):
            watch = watches.get(name)
            randomness = watch.randomness if watch else Randomness()
            comparison = Comparison(name, candidate.adapter, incumbent.adapter, randomness)
            if watch is None or watch.context != context:
                judge = RollbackJudge(replace(context, reads_more=comparison.reads_more))
                watch = watches[name] = _Watch(context, judge, randomness)
            seconds = _WATCH_SECONDS if len(part.periods) == 1 else _REPLAY_SECONDS
            for pairs in _run_periods(comparison, part, seconds, 1):
                watch.judge.add(pairs)
            watch.judge.add(_run_requests(comparison, part))
        judges = {name: watch.judge for name, watch in watches.items()}
        return ReplayResult(
            _overall([judge.verdict() for judge in judges.values()], context),
            {k: v for name, judge in judges.items() for k, v in _named(name, judge.roles).items()},
            needs_witness=any(judge.needs_witness for judge in judges.values()),
        )


def _by_signature(inputs: LiveInputs, *servables: Servable) -> Iterator[tuple[str, LiveInputs]]:
    """The inputs for each signature that both versions have."""
    samples = (*(period[0] for period in inputs.periods), *inputs.failed, *inputs.intact)
    for name in dict.fromkeys(sampled.signature for sampled in samples):
        if all(name in servable.model.signatures for servable in servables):
            periods = [period for period in inputs.periods if period[0].signature == name]
            failed, intact = (
                [sampled for sampled in given if sampled.signature == name]
                for given in (inputs.failed, inputs.intact)
            )
            yield name, LiveInputs(periods, failed, intact)


def _run_periods(
    comparison: Comparison, inputs: LiveInputs, seconds: float, min_rows: int
) -> Iterator[Pairs]:
    """Shares the time among the periods. With a slow model, the later ones get none."""
    end = monotonic() + seconds
    for done, period in enumerate(inputs.periods):
        if (left := end - monotonic()) > 0:
            yield comparison.period(period, left / (len(inputs.periods) - done), min_rows)


def _run_requests(comparison: Comparison, inputs: LiveInputs) -> Pairs:
    end, found = monotonic() + _REPLAY_SECONDS, []
    runs = [(comparison.failed_request, inputs.failed), (comparison.intact_request, inputs.intact)]
    for run, requests in runs:
        found += [run(sampled) for sampled in reversed(requests) if monotonic() < end]
    return join_pairs(found)


def _named(signature: str, roles: dict[str, Role]) -> dict[str, Role]:
    """As the sanity report names the outputs."""
    prefix = "" if signature == DEFAULT_SIGNATURE else f"{signature}/"
    return {prefix + name: role for name, role in roles.items()}


def _overall(verdicts: list[Verdict], context: ReplayContext) -> Verdict:
    """Any signature can fail a version. One that few callers use cannot hold up a pass."""
    order = ("refused", "passed", "unverified")
    nothing = judge_replay([], context)
    return min(verdicts, key=lambda verdict: order.index(verdict.status), default=nothing)
