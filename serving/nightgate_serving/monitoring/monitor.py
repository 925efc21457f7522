"""Follows the live version's inputs and outputs from the moment that it goes live."""

import time

import numpy as np

from nightgate_core.data.rows import take
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.tensors import Array
from nightgate_core.gate.bounds import judge_bounds, misspelt_bounds
from nightgate_core.gate.drift import DriftWindow
from nightgate_core.runtime.kind import is_table_export
from nightgate_core.statistics.sketch import Sketch, merge_into
from nightgate_core.statistics.summaries import Distribution, Summary
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest
from nightgate_serving.ipc.messages import Observation, SampledRows
from nightgate_serving.ipc.report import DriftReport, Histogram, OutputReport
from nightgate_serving.monitoring.alerts import Alerts
from nightgate_serving.monitoring.sample import Sample, SeenRows
from nightgate_serving.monitoring.traffic import batch_request

_MAX_UNREPLAYED_ROWS = 10_000
_MAX_SERIES = 512  # An output of varying width would otherwise add names without end.
_HISTOGRAM_BINS = 20


class Monitor:
    def __init__(
        self, version: int, manifest: Manifest | None, earlier_rows: list[SampledRows]
    ) -> None:
        """`earlier_rows` show the replay what is usual before any new row can mislead it."""
        self.version, self.since = version, time.time()
        self._manifest = manifest
        self._signature = DEFAULT_SIGNATURE if manifest else None
        self._sketches: dict[str, Sketch] = {}
        self._seen, self._replayed = SeenRows(), SeenRows()
        self._unreplayed, self._intact = Sample(_MAX_UNREPLAYED_ROWS), list[SampledRows]()
        self._outputs = DriftWindow(manifest.output_distributions if manifest else None)
        self._inputs = DriftWindow(manifest.input_distributions if manifest else {})
        # Dates always move on, so they are not watched.
        columns = manifest.schema.columns if is_table_export(manifest) else ()
        self._watched_inputs = [column.name for column in columns if column.kind != "date"]
        self._distinct_rows = self._reviewed_rows = 0
        self.drift = DriftReport("too_little_data", 0, {}, {})
        self.earlier_rows = earlier_rows
        for sampled in earlier_rows:
            self._replayed.admit(sampled)

    def add(self, seen: Observation) -> None:
        room = len(self._sketches) < _MAX_SERIES
        merge_into(
            self._sketches, {k: s for k, s in seen.sketches.items() if room or k in self._sketches}
        )
        if (request := batch_request(seen)) and len(self._replayed.admit(request)):
            self._intact = [*self._intact[-15:], request]
        for sampled, columns in seen.samples:
            if not len(rows := self._seen.admit(sampled)):
                continue
            fresh = sampled.only(rows)
            self._unreplayed.add(fresh.only(self._replayed.admit(fresh)))
            self._signature = self._signature or seen.signature
            if seen.signature == self._signature:
                self._distinct_rows += len(rows)
                self._outputs.add(take(columns, rows))
                self._inputs.add({name: fresh.inputs[name] for name in self._watched_inputs})

    def take_unreplayed(self) -> tuple[list[SampledRows], list[SampledRows]]:
        """Fresh rows, and intact requests."""
        if self.earlier_rows:
            earlier, self.earlier_rows = self.earlier_rows, []
            return earlier, []
        taken = self._unreplayed.samples, self._intact
        self._unreplayed, self._intact = Sample(_MAX_UNREPLAYED_ROWS), []
        return taken

    def review(self, limits: Limits, alerts: Alerts) -> None:
        if self._distinct_rows == self._reviewed_rows:
            return
        self._reviewed_rows = self._distinct_rows
        inputs, outputs = (
            self._inputs.drift(limits.max_drift),
            self._outputs.drift(limits.max_drift),
        )
        moved = {
            f"{side} {name!r}": drift.part
            for side, columns in (("column", inputs), ("output", outputs))
            for name, drift in columns.items()
            if drift.drifted
        }
        status = "drifted" if moved else "steady" if inputs or outputs else "too_little_data"
        self.drift = DriftReport(status, self._distinct_rows, inputs, outputs)  # type: ignore[arg-type]
        parts = ", ".join(f"{subject} ({part})" for subject, part in moved.items())
        alerts.update(
            "drift", f"Live traffic has drifted: {parts}." if moved else None, subjects=moved
        )
        self._review_outputs(limits, alerts)

    def _review_outputs(self, limits: Limits, alerts: Alerts) -> None:
        latest = {name: Sketch(values).summary() for name, values in self._outputs.latest().items()}
        flat = self._outputs.collapsed()
        message = f"Version {self.version} gives one value for all recent rows: {', '.join(flat)}."
        alerts.update("collapse", message if flat else None, subjects=flat)
        broken = [name for name, summary in latest.items() if summary.non_finite]
        message = (
            f"Version {self.version} gives NaN or infinity for some rows: {', '.join(broken)}."
        )
        alerts.update("non_finite", message if broken else None, subjects=broken)
        if latest and self._outputs.rows >= limits.min_rows:
            findings = [
                *judge_bounds(latest, limits.bounds),
                *misspelt_bounds(list(latest), limits.bounds),
            ]
            faults = {found.check: found.message for found in findings if found.status != "passed"}
            alerts.update("bounds", " ".join(faults.values()) or None, subjects=faults)

    def outputs(self) -> dict[str, OutputReport]:
        reference = self._manifest.outputs if self._manifest else {}
        live = {name: sketch.summary() for name, sketch in self._sketches.items()}
        return {
            name: OutputReport(live.get(name, Summary(0, 0)), reference.get(name))
            for name in reference | live
        }

    def histograms(self) -> dict[str, Histogram]:
        reference, latest = self._outputs.reference or {}, self._outputs.latest()
        found = {
            name: _histogram(reference.get(name), latest.get(name, np.empty(0)))
            for name in {*reference, *latest}
        }
        return {name: histogram for name, histogram in sorted(found.items()) if histogram}


def _histogram(reference: Distribution | None, values: Array) -> Histogram | None:
    values = values[np.isfinite(values)].clip(-1e38, 1e38)
    ends = [*np.quantile(values, [0.005, 0.995])] if len(values) else []
    if reference and reference.edges:
        ends += [reference.edges[0], reference.quantile(0.975)]
    if not ends:
        return None
    low, high = min(ends), max(ends)
    edges = np.linspace(low, max(high, low + max(abs(low) * 1e-3, 1e-9)), _HISTOGRAM_BINS + 1)
    live = np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / max(len(values), 1)
    usual = np.empty(0)
    if reference and reference.edges:
        below = np.interp(edges[1:-1], reference.edges, reference.below, left=0)
        usual = np.diff(below, prepend=0, append=reference.below[-1])
    return Histogram(edges.tolist(), live.round(4).tolist(), usual.round(4).tolist())
