"""The gate after a switch: follows the live version's traffic, and has fresh rows replayed."""

import asyncio
import time
from collections.abc import Callable

from nightgate_core.errors import NightgateError
from nightgate_core.versions.history import Judgement
from nightgate_serving.ipc.messages import Observation
from nightgate_serving.manager.admission import Admission
from nightgate_serving.manager.model_versions import ModelVersions
from nightgate_serving.manager.server_gate import ServerGate
from nightgate_serving.manager.snapshots import Snapshots
from nightgate_serving.manager.tasks import Tasks
from nightgate_serving.manager.version_state import LoadedVersion
from nightgate_serving.monitoring.alerts import Alerts
from nightgate_serving.monitoring.monitor import Monitor

# Replays rest between rounds, so that they take about this share of one core.
_REPLAY_SHARE = 0.05
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 2.0


class LiveWatch:
    """Watches one version for as long as it is live. It costs nothing while no calls come."""

    def __init__(
        self,
        live: LoadedVersion,
        versions: ModelVersions,
        gate: ServerGate,
        admission: Admission,
        snapshots: Snapshots,
        alerts: Alerts,
        on_judgement: Callable[[LoadedVersion, Judgement], None],
    ) -> None:
        self.live = live
        self.monitor = Monitor(live.number, live.manifest, gate.traffic.sample.samples)
        self._versions, self._gate, self._admission = versions, gate, admission
        self._snapshots, self._alerts, self._on_judgement = snapshots, alerts, on_judgement
        self._has_news, self._tasks = asyncio.Event(), Tasks()
        self._pause_seconds = 0.0
        self._tasks.repeat(lambda: 0, self._review)
        self._tasks.repeat(lambda: self._pause_seconds, self._replay)
        self._has_rows = asyncio.Event()
        if self.monitor.earlier_rows:
            self._has_rows.set()

    def stop(self) -> None:
        self._tasks.cancel()

    def observe(self, seen: Observation) -> None:
        if seen.version == self.live.number:
            self.monitor.add(seen)
            self._has_news.set()
            self._has_rows.set()

    async def _review(self) -> None:
        await self._has_news.wait()
        self._has_news.clear()
        started = time.monotonic()
        self.monitor.review(self._versions.view.limits, self._alerts)
        await asyncio.sleep(_pause_after(started))

    async def _replay(self) -> None:
        await self._has_rows.wait()
        self._has_rows.clear()
        started, number = time.monotonic(), self.live.number
        samples, intact = self.monitor.take_unreplayed()
        if not (samples or intact):
            return
        self._has_rows.set()  # There may be more behind these.
        if self._versions.situation().is_blocked(number):
            return
        try:
            # It is loaded only now, so that start-up loads no more than it serves.
            if fallback := await self._admission.fallback(number):
                for version in (self.live, fallback):
                    await self._snapshots.restore(version.snapshot)
                case = self._versions.case(self.live)
                judgement = await self._gate.after_switch(case, fallback, samples, intact)
                self._alerts.update("replay", None)
                self._on_judgement(self.live, judgement)
        except (NightgateError, OSError) as error:
            message = f"Live rows could not be replayed. {error}"
            self._alerts.update("replay", message, subjects=["any"])
        self._pause_seconds = _pause_after(started)


def _pause_after(started: float) -> float:
    rest = (time.monotonic() - started) / _REPLAY_SHARE
    return min(max(rest, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS)
