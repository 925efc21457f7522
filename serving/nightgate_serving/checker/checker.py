"""Loads its own copies of versions, and runs the gate's replays on them."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from nightgate_core.data.rows import row_count
from nightgate_core.errors import Code, StatusError
from nightgate_core.gate.replay import Pairs, ReplayContext, judge_replay
from nightgate_core.gate.rollback import RollbackJudge
from nightgate_core.runtime.libtensorflow import api
from nightgate_core.runtime.probes import judge_probes
from nightgate_core.versions.verdict import Verdict
from nightgate_serving.checker.comparison import Comparison
from nightgate_serving.config.settings import Settings
from nightgate_serving.inference.servable import Servable
from nightgate_serving.inference.warmup import read_warmup
from nightgate_serving.ipc.messages import Inspection, ReplayRequest, SampledRows
from nightgate_serving.monitoring.sample import SeenRows

T = TypeVar("T")

_MAX_THREADS = 64  # Started only as needed. The manager has calls take turns.
_REPLAY_SECONDS = 2.0
_WATCH_SECONDS = 0.25
_MISSING_OP = re.compile(r"Op type not registered '([^']+)'")


class Checker:
    """Implements `CheckerApi`. Calls run side by side, so that a slow load delays no request."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._threads = ThreadPoolExecutor(_MAX_THREADS)
        api()
        self._loaded: dict[Path, Servable] = {}
        self._watches: dict[
            tuple[Path, Path, str], tuple[Comparison, RollbackJudge, ReplayContext]
        ] = {}

    async def inspect(self, path: Path) -> Inspection:
        return await self._do(lambda: self._inspect(path))

    async def replay(self, request: ReplayRequest, may_use_warmup_rows: bool) -> Verdict:
        return await self._do(lambda: self._replay(request, may_use_warmup_rows))

    async def watch(self, request: ReplayRequest) -> Verdict:
        return await self._do(lambda: self._watch(request))

    async def forget(self, folder: Path, but: Collection[Path]) -> None:
        gone = {path for path in list(self._loaded) if path.parent == folder and path not in but}
        leaving: list[object] = [self._loaded.pop(path) for path in gone]
        leaving += [self._watches.pop(key) for key in list(self._watches) if gone & set(key)]
        await self._do(leaving.clear)  # Closing a model takes a while.

    async def _do(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def _load(self, path: Path) -> Servable:
        try:
            if path not in self._loaded:
                self._loaded[path] = Servable(path, self._settings)
            return self._loaded[path]
        except StatusError as error:
            message = error.message.replace(f"{path}/", "").replace(str(path), "the version")
            if op := _MISSING_OP.search(message):
                message = f"It needs the custom op {op[1]!r}, which stock TensorFlow does not have."
            raise StatusError(error.code, message) from error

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

    def _replay(self, request: ReplayRequest, may_use_warmup_rows: bool) -> Verdict:
        candidate, incumbent = self._load(request.candidate), self._load(request.incumbent)
        samples = request.samples
        if may_use_warmup_rows and sum(map(len, samples)) < request.context.limits.min_rows:
            seen = SeenRows()
            offered = [*samples, *self._warmup_pieces(incumbent), *self._warmup_pieces(candidate)]
            samples = [sampled.only(seen.admit(sampled)) for sampled in offered]
        verdicts = []
        for name in dict.fromkeys(sampled.signature for sampled in samples):
            comparison = Comparison(name, candidate, incumbent)
            pairs = comparison.pairs(
                _of(name, samples), _of(name, request.intact), _REPLAY_SECONDS, 1
            )
            verdicts.append(judge_replay(pairs, request.context))
        return _overall(verdicts, request.context)

    def _warmup_pieces(self, servable: Servable) -> list[SampledRows]:
        calls = (
            read_warmup(servable.path, servable.model) if self._settings.warmup_iterations else []
        )
        return [
            SampledRows(signature.name, inputs) for signature, inputs in calls if row_count(inputs)
        ]

    def _watch(self, request: ReplayRequest) -> Verdict:
        candidate, incumbent = self._load(request.candidate), self._load(request.incumbent)
        verdicts = []
        for name in dict.fromkeys(
            sampled.signature for sampled in (*request.samples, *request.intact)
        ):
            key = (request.candidate, request.incumbent, name)
            if key not in self._watches or self._watches[key][2] != request.context:
                fresh = Comparison(name, candidate, incumbent), RollbackJudge(request.context)
                self._watches[key] = (*fresh, request.context)
            comparison, judge, _ = self._watches[key]
            condensed = set(comparison.condensed)
            pairs = comparison.pairs(
                _of(name, request.samples),
                _of(name, request.intact),
                _WATCH_SECONDS,
                request.context.limits.rollback_rows,
            )
            if comparison.condensed != condensed:  # Earlier rows no longer line up with these.
                judge = RollbackJudge(request.context)
                self._watches[key] = (comparison, judge, request.context)
            verdicts.append(judge.judge(pairs))
        return _overall(verdicts, request.context)


def _of(signature: str, samples: Iterable[SampledRows]) -> list[SampledRows]:
    return [sampled for sampled in samples if sampled.signature == signature]


def _overall(verdicts: list[Verdict], context: ReplayContext) -> Verdict:
    """Any signature can fail a version. One that few callers use cannot hold up a pass."""
    order = ("refused", "passed", "unverified")
    nothing = judge_replay(Pairs({}, {}), context)
    return min(verdicts, key=lambda verdict: order.index(verdict.status), default=nothing)
