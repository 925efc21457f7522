"""Runs the gate's three stages in this process: the real publisher and the real checker."""

import asyncio
import itertools
import shutil

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.errors import StatusError
from nightgate_core.gate.interface import Callers, breaking_changes
from nightgate_core.gate.replay import ReplayContext
from nightgate_core.publishing.publish import publish
from nightgate_core.versions import controls
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.locations import open_store
from nightgate_core.versions.manifest import content_digest, read_manifest
from nightgate_serving.checker.checker import Checker, ReplayRequest
from nightgate_serving.config.settings import Settings
from nightgate_serving.ipc.messages import SampledRows
from nightgate_serving.monitoring.sample import SeenRows

REPLAYED_ROWS = 2000  # As many as a server keeps.


class Stages:
    """One model's directory, with or without manifests. An objection is None if there is none."""

    def __init__(self, base, *, manifests):
        self._base, self._store, self._manifests = base, open_store(base), manifests
        self._checker, self._numbers = Checker(Settings()), itertools.count(1)
        self._live = self._newest = None

    def install(self, network, night):
        """Makes it the incumbent, as `promote` would if the gate refused it."""
        if self._arrive(network, night):
            number = controls.promote(self._store, max(self._store.refused_exports()), None)
            self._newest = self._store.locate(number)
        self._live = self._newest
        return self

    def offer(self, network, night, before, after, *, keep=False):
        """`before` and `after` are the traffic on either side of the switch."""
        self._newest = None
        try:
            objection = self._arrive(network, night) or asyncio.run(self._serve(before, after))
        except StatusError as error:
            objection = "does not load", str(error)
        if keep and not objection:
            self._live = self._newest
        elif self._newest:
            shutil.rmtree(self._newest)
        if self._live:
            asyncio.run(self._checker.forget(self._base, [self._live]))
        return objection

    def _arrive(self, network, night):
        if not self._manifests:
            self._newest = network.export(self._base / str(next(self._numbers)))
            return None
        with self._store.reserve() as attempt:
            network.export(attempt.export)
            outcome = publish(attempt, night.evidence(), native=False, training={})
        if outcome.published:
            self._newest = self._base / str(outcome.version)
        return _objection("before publishing", outcome.verdict)

    async def _serve(self, before, after):
        checker, old, new = self._checker, self._live, self._newest
        if not old:
            return None
        interfaces = [(await checker.inspect(v)).interfaces[DEFAULT_SIGNATURE] for v in (old, new)]
        if changes := list(breaking_changes(*interfaces, Callers())):
            return "before switching", "; ".join(changes)
        match = ReplayContext("the incumbent", Limits())
        match = match.informed_by(read_manifest(new), read_manifest(old), content_digest(old))
        seen = SeenRows()

        def trial(rows):
            piece = SampledRows(DEFAULT_SIGNATURE, rows.columns)
            return ReplayRequest(new, old, match, [piece.only(seen.admit(piece))], [])

        earlier = trial(before)
        if objection := _objection("before switching", await checker.replay(earlier, False)):
            return objection
        for later in (earlier, *(trial(after[i : i + 500]) for i in range(0, len(after), 500))):
            if objection := _objection("after switching", await checker.watch(later)):
                return objection
        return None


def around_the_switch(traffic):
    rows = min(REPLAYED_ROWS, len(traffic) // 2)
    return traffic[:rows], traffic[rows : 2 * rows]


def _objection(stage, verdict):
    return (stage, verdict.reason) if verdict.refused else None
