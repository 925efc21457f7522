"""The gate after a switch: follows the live version's traffic, and has fresh rows replayed."""

import asyncio
import time
from collections.abc import Callable

from nightgate_core.errors import NightgateError
from nightgate_core.versions.history import Judgement
from nightgate_core.versions.policy import fallbacks
from nightgate_core.versions.verdict import Finding
from nightgate_serving.ipc.messages import Observation
from nightgate_serving.manager.admission import Admission
from nightgate_serving.manager.model_versions import ModelVersions
from nightgate_serving.manager.server_gate import ServerGate
from nightgate_serving.manager.snapshots import Snapshots
from nightgate_serving.manager.tasks import Tasks
from nightgate_serving.manager.version_state import LoadedVersion
from nightgate_serving.monitoring.alerts import Alerts
from nightgate_serving.monitoring.monitor import Monitor
from nightgate_serving.monitoring.traffic import Unreplayed

# Reviews and replays rest between rounds, so that each takes about this share of one core. A review
# only raises alerts, so it can wait longer than a replay, which may roll a version back.
_REVIEW_SHARE, _REPLAY_SHARE = 0.005, 0.05
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 2.0
_MAX_WITNESSES = 30  # A month of broken nights. Beyond that, the rows are what is broken.
_MAX_CRASHES, _CRASH_SECONDS = 3, 3600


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
        self.live, self.monitor = live, Monitor(live.number, live.manifest)
        self._versions, self._gate, self._admission = versions, gate, admission
        self._snapshots, self._alerts, self._on_judgement = snapshots, alerts, on_judgement
        self._unreplayed = Unreplayed(gate.traffic.inputs.periods)
        self._has_news, self._has_rows, self._tasks = asyncio.Event(), asyncio.Event(), Tasks()
        self._has_sought_witness = False
        self._crash_times: list[float] = []
        self._tasks.repeat(lambda: 0, self._review)
        self._tasks.repeat(lambda: 0, self._replay)

    def stop(self) -> None:
        self._tasks.cancel()
        self._versions.witness = None

    def observe(self, seen: Observation) -> None:
        if seen.version == self.live.number:
            self.monitor.add(seen)
            self._unreplayed.add(seen)
            self._has_news.set()
            self._has_rows.set()

    def note_crash(self) -> None:
        """If the version before this one crashed too, the requests are at fault, and it stays."""
        now, versions, number = time.monotonic(), self._versions, self.live.number
        self._crash_times = [at for at in (*self._crash_times, now) if now - at < _CRASH_SECONDS]
        message = (
            f"Version {number} has crashed a worker {len(self._crash_times)} time(s) in the last "
            "hour, where it should crash none."
        )
        self._alerts.update("crashes", message, subjects=["any"])
        if now - versions.crashed_out_at < _CRASH_SECONDS:
            versions.crashed_out_at = now  # It stays for as long as such requests keep coming.
            return
        has_fallback = next(fallbacks(versions.situation(), number), None) is not None
        is_waived = "crashes" in versions.case(self.live).waived
        if len(self._crash_times) >= _MAX_CRASHES and has_fallback and not is_waived:
            versions.crashed_out_at = now
            found = Finding("crashes", "refused", message, len(self._crash_times), _MAX_CRASHES - 1)
            self._on_judgement(self.live, Judgement("rolled_back", message, (found,)))

    async def _review(self) -> None:
        await self._has_news.wait()
        self._has_news.clear()
        started = time.thread_time()
        self.monitor.review(self._versions.view.limits, self._alerts)
        await _rest((time.thread_time() - started) / _REVIEW_SHARE)

    async def _replay(self) -> None:
        while not self._unreplayed:
            self._has_rows.clear()
            await self._has_rows.wait()
        started, fresh, number = time.monotonic(), self._unreplayed.take(), self.live.number
        try:
            # It is loaded only now, so that start-up loads no more than it serves.
            is_open = not self._versions.situation().is_blocked(number)
            if is_open and (fallback := await self._admission.fallback(number)):
                for version in (self.live, fallback):
                    await self._snapshots.restore(version.snapshot)
                case = self._versions.case(self.live)
                judgement, replayed = await self._gate.after_switch(case, fallback, fresh)
                self.monitor.replayed_roles = replayed.roles
                self._alerts.update("replay", None)
                self._on_judgement(self.live, judgement)
                if replayed.needs_witness and judgement.status != "rolled_back":
                    await self._seek_witness(fallback)
        except (NightgateError, OSError) as error:
            message = f"Live rows could not be replayed. {error}"
            self._alerts.update("replay", message, subjects=["any"])
        await _rest((time.monotonic() - started) / _REPLAY_SHARE)

    async def _seek_witness(self, fallback: LoadedVersion) -> None:
        """The live version and its fallback are broken alike, so this looks further back, once."""
        if self._has_sought_witness:
            return
        self._has_sought_witness, versions, older = True, self._versions, fallback
        try:
            for _ in range(_MAX_WITNESSES):
                if not (witness := await self._admission.fallback(older.number, as_witness=True)):
                    return
                older = witness
                if judgement := await self._gate.ask_witness(versions.case(self.live), witness):
                    # Those in between must pass the gate beside the witness before they serve.
                    versions.release_between(witness.number, self.live.number)
                    self._on_judgement(self.live, judgement)
                    return
        finally:
            versions.witness = None


async def _rest(seconds: float) -> None:
    await asyncio.sleep(min(max(seconds, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS))
