"""Keeps one model's served versions in step with its directory, its config and the gate."""

import asyncio
import contextlib
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from nightgate_core.errors import NightgateError
from nightgate_core.versions.decisions import current_pin
from nightgate_core.versions.manifest import checksums_of, digest_of
from nightgate_core.versions.store import Store
from nightgate_serving.config.models import ModelConfig
from nightgate_serving.ipc.messages import Observation, Route
from nightgate_serving.manager.admission import Admission
from nightgate_serving.manager.entry import BLOCKED, Entry
from nightgate_serving.manager.judge import Judge, Staff
from nightgate_serving.manager.snapshots import has_only_grown, remove_snapshots, stamp_of
from nightgate_serving.manager.survey import take_survey
from nightgate_serving.monitoring.alerts import Alerts
from nightgate_serving.monitoring.monitor import Monitor
from nightgate_serving.telemetry import logs

_MAX_REMEMBERED_VERSIONS = 1000
_TWO_MISSED_NIGHTS_HOURS = 50


@dataclass
class Holding:
    """What a replacement manager needs in order to carry on."""

    config: ModelConfig
    folder: Path
    serving: dict[int, Entry] = field(default_factory=dict)
    live: Entry | None = None  # The one that answers when no version is asked for.
    previous: Entry | None = None  # The one that a rollback returns to.
    labels: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def empty(config: ModelConfig, snapshots: Path) -> "Holding":
        return Holding(config, snapshots / uuid.uuid4().hex)


class Keeper:
    """Hold `turn` to call `reconcile` or `retire`."""

    def __init__(self, holding: Holding, staff: Staff) -> None:
        self.holding, self._staff = holding, staff
        self.name = holding.config.name
        self.turn = asyncio.Lock()
        self.judge = Judge(self.name, Store(holding.config.base, staff.settings.state_dir), staff)
        self.admission = Admission(self.judge, staff, holding.folder)
        self.admission.entries = dict(holding.serving)
        self.alerts = Alerts(self.name, staff.notifier)
        live = holding.live
        self.monitor = Monitor(live.number, live.manifest, []) if live else None
        self._has_sought_previous = holding.previous is not None
        self._was_live_missing = False
        self._told_skipped: frozenset[str] | None = None

    @property
    def pinned(self) -> int | None:
        pin = current_pin(self.judge.survey.decisions)
        return pin.version if pin else None

    @property
    def is_empty(self) -> bool:
        survey = self.judge.survey
        return self._told_skipped is not None and not (survey.versions or survey.storage_fault)

    def is_named(self, number: int) -> bool:
        config = self.holding.config
        return number in (self.pinned, *config.labels.values(), *(config.specific or ()))

    def route(self) -> Route:
        held = self.holding
        versions = {number: entry.path for number, entry in held.serving.items()}
        return Route(
            versions, held.live.number if held.live else None, held.labels, self.judge.mode != "off"
        )

    def observe(self, seen: Observation) -> None:
        self.judge.traffic.add(seen)
        if self.monitor and seen.version == self.monitor.version:
            self.monitor.add(seen)

    async def reconcile(self) -> None:
        held, judge = self.holding, self.judge
        if judge.store.base != held.config.base:
            judge.store = Store(held.config.base, self._staff.settings.state_dir)
            held.previous = None
        judge.survey = survey = await asyncio.to_thread(take_survey, judge.store, judge.survey)
        self._report_survey()
        # One poll of grace, so that a directory being emptied does not look like a rollback.
        is_live_missing = bool(held.live and held.live.number not in survey.versions)
        is_sudden = (
            is_live_missing
            and not self._was_live_missing
            and held.live is not None
            and held.live.base == held.config.base
        )
        self._was_live_missing = is_live_missing
        serving, live = await self._choose(keeps_missing=is_sudden or not survey.versions)
        if live is None and held.live and held.config.specific is None:
            live = held.live  # A doubtful answer is of more use than none.
            serving[live.number] = live
        await self._switch(serving, live or next(iter(serving.values()), None))
        self._report_live()
        await self._tidy()

    async def watch(self) -> bool:
        """Judges the rows that came since the last call. Returns whether to roll back."""
        async with self.turn:
            held, monitor = self.holding, self.monitor
            if not (monitor and held.live):
                return False
            monitor.review(self.judge.survey.limits, self.alerts)
            samples, intact = monitor.take_unreplayed()
            if not (samples or intact) or held.live.verdict in BLOCKED:
                return False
            if held.previous and self.judge.follow_decision(held.previous):
                held.previous, self._has_sought_previous = None, False
            if not (held.previous or self._has_sought_previous):
                # Left until rows arrive, so that start-up loads only what it serves.
                self._has_sought_previous = True
                held.previous = await self.admission.predecessor(held.live)
            if not held.previous:
                return False
            try:
                is_named = self.is_named(held.live.number)
                await self.judge.after_switch(
                    held.live, held.previous, samples, intact, is_named=is_named
                )
                self.alerts.update("replay", None)
            except NightgateError as error:
                self.alerts.update(
                    "replay", f"Live rows could not be replayed. {error}", subjects=["any"]
                )
            return held.live.verdict in BLOCKED

    async def retire(self) -> None:
        await self._switch({}, None)
        self.holding.previous = None
        await self._staff.workers.route(self.name, None)
        await self._tidy()

    async def _choose(self, *, keeps_missing: bool) -> tuple[dict[int, Entry], Entry | None]:
        held, config, pinned = self.holding, self.holding.config, self.pinned
        versions = dict(self.judge.survey.versions)
        if keeps_missing or (config.specific is not None and not versions):
            at_hand = [*held.serving.values(), *filter(None, [held.previous])]
            versions = {
                entry.number: entry.base / str(entry.number) for entry in at_hand
            } | versions
        serving: dict[int, Entry] = {}
        chosen: list[Entry] = []
        for number in sorted(versions, key=lambda number: (number != pinned, -number)):
            if config.specific is not None:
                is_wanted = number in config.specific or number == pinned
            else:
                is_wanted = config.latest is None or len(chosen) < config.latest
            if not (is_wanted or self.is_named(number)):
                continue
            if entry := await self._ready_entry(number, versions[number]):
                serving[number] = entry
                is_ordered = number == pinned or config.specific is not None
                if is_wanted and (is_ordered or entry.verdict not in BLOCKED):
                    chosen.append(entry)
        return serving, chosen[0] if chosen else None

    async def _ready_entry(self, number: int, path: Path) -> Entry | None:
        """The version's entry, if it may be served and every worker has it."""
        held, judge, is_named = self.holding, self.judge, self.is_named(number)
        incumbent = held.live if held.live and held.live.base == path.parent else None
        if incumbent and judge.follow_decision(incumbent):
            incumbent = held.previous or incumbent
        current = held.serving.get(number)
        if current and current.base == path.parent:
            if number in judge.survey.versions and await self._has_grown(current, path):
                entry = await self.admission.look(number, path)
                if await self.admission.admit(entry, path, held.previous, is_named=is_named):
                    return entry
                if entry.verdict in BLOCKED:
                    return None
            is_blocked = judge.follow_decision(current) or current.verdict in BLOCKED
            return current if is_named or not is_blocked else None
        if (previous := held.previous) and previous.number == number:
            entry = self.admission.entries[number] = previous
        else:
            entry = await self.admission.look(number, path)
        return (
            entry if await self.admission.admit(entry, path, incumbent, is_named=is_named) else None
        )

    async def _has_grown(self, entry: Entry, path: Path) -> bool:
        """A version with no manifest can load before its last files arrive. Other changes alert."""
        with contextlib.suppress(NightgateError, OSError):
            stamp = await asyncio.to_thread(stamp_of, path)
            if stamp == entry.stamp:
                return False
            if entry.manifest is None and has_only_grown(entry.stamp, stamp):
                return True
            if await asyncio.to_thread(_digest_of_files, path) != entry.digest and path.exists():
                message = (
                    f"The files of version {entry.number} changed after it was loaded. It is "
                    "served as it was. Publish a change under a new number."
                )
                self.alerts.update("changed", message, subjects=[str(entry.number)])
            else:
                self.alerts.update("changed", None)
            entry.stamp = stamp
        return False

    async def _switch(self, serving: dict[int, Entry], live: Entry | None) -> None:
        held, workers = self.holding, self._staff.workers
        labels = dict(held.config.labels)
        for label, number in labels.items():  # A label moves only once its new version is here.
            if number not in serving and (old := held.serving.get(held.labels.get(label, -1))):
                labels[label], serving[old.number] = old.number, old
        left = [entry for entry in held.serving.values() if serving.get(entry.number) is not entry]
        was_live, held.serving, held.live, held.labels = held.live, serving, live, labels
        if live is not was_live:
            self._start_watching(live, was_live)
        if self.route() != workers.routes.get(self.name) or self.admission.has_leftovers:
            self.admission.has_leftovers = True
            await workers.route(self.name, self.route())
        for entry in left:
            entry.state = "END"
        for entry in serving.values():
            if entry.state != "AVAILABLE":
                entry.state = "AVAILABLE"
                self._announce(entry, is_first=was_live is None)

    def _start_watching(self, live: Entry | None, was_live: Entry | None) -> None:
        held = self.holding
        self.alerts.start_afresh()
        self.monitor = (
            Monitor(live.number, live.manifest, self.judge.traffic.sample.samples) if live else None
        )
        fallbacks = (entry for entry in (was_live, held.previous) if entry and live)
        held.previous = next(
            (
                e
                for e in fallbacks
                if live
                and e.base == live.base
                and e.number < live.number
                and e.verdict not in BLOCKED
            ),
            None,
        )
        self._has_sought_previous = False

    def _announce(self, entry: Entry, *, is_first: bool) -> None:
        is_live = entry is self.holding.live
        event = "live" if is_live else "available"
        text = f"{self.name}: version {entry.number} is {event} ({entry.verdict}). {entry.reason}"
        details = {
            "event": event,
            "model": self.name,
            "version": entry.number,
        }
        if is_live and not is_first:
            self._staff.notifier.tell(text, is_good=True, verdict=entry.verdict, **details)
        else:
            logs.info(text, verdict=entry.verdict, **details)

    async def _tidy(self) -> None:
        held, entries = self.holding, self.admission.entries
        for number, entry in sorted(entries.items(), reverse=True)[_MAX_REMEMBERED_VERSIONS:]:
            if entry.state == "END":
                del entries[number]
        for number, entry in entries.items():
            if entry.state == "LOADING" and number not in self.judge.survey.versions:
                entry.state = "END"
        listed = sorted((entries | held.serving).items(), reverse=True)
        await self._staff.workers.announce(self.name, [entry.status() for _, entry in listed])
        if not self.admission.has_leftovers:
            return
        self.admission.has_leftovers = False
        kept = {entry.path for entry in (*held.serving.values(), held.previous) if entry}
        for entry in entries.values():
            if entry.snapshot and entry.path not in kept:
                entry.snapshot = None
                entry.interfaces = entry.interfaces if entry.verdict == "held" else {}
        compared = [e.path for e in (held.live, held.previous) if e and held.previous]
        with contextlib.suppress(NightgateError):
            await self._staff.checker.call("forget", held.folder, compared)
        await asyncio.to_thread(remove_snapshots, held.folder, kept)

    def _report_survey(self) -> None:
        survey, base = self.judge.survey, self.holding.config.base
        fault = survey.storage_fault or (None if survey.versions else f"{base} has no versions.")
        if self.holding.serving:
            self.alerts.update("storage", fault and f"{fault} What is loaded is still served.")
        elif fault and self._told_skipped is None:
            advice = f"Waiting for a version, such as {base / '1'}."
            if inner := survey.inner_base:
                advice += f" Did you mean to serve {inner}?"
            logs.warning(f"{self.name}: {fault} {advice}")
        self.alerts.update("limits", survey.limits_fault)
        if news := sorted(survey.skipped - (self._told_skipped or frozenset())):
            logs.info(
                f"{self.name}: skipping {', '.join(news[:10])}. A version's name is a whole number."
            )
        self._told_skipped = survey.skipped

    def _report_live(self) -> None:
        live, pinned = self.holding.live, self.pinned
        is_lost = pinned is not None and pinned not in self.holding.serving
        self.alerts.update(
            "pin", f"Version {pinned} is pinned, and cannot be served." if is_lost else None
        )
        doubtful = [e for e in self.holding.serving.values() if e.verdict in (*BLOCKED, "warned")]
        message = " ".join(
            f"Version {e.number} is being served although it failed a check: {e.reason}"
            for e in doubtful
        )
        self.alerts.update("broken", message or None)
        if live:
            hours = self.judge.survey.limits.max_age_hours
            if hours is None and live.manifest and live.manifest.native:
                hours = _TWO_MISSED_NIGHTS_HOURS
            age = live.age_seconds / 3600
            message = f"Version {live.number} is {age:.0f} hours old. Is training running?"
            self.alerts.update("stale", message if hours and age > hours else None)


def _digest_of_files(version: Path) -> str:
    return digest_of(checksums_of(version))
