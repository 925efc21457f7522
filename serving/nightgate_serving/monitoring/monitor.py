"""Follows the live version's inputs and outputs from the moment that it goes live."""

import time

import numpy as np

from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.gate.agreement import is_flat
from nightgate_core.gate.bounds import judge_bounds, misspelt_bounds
from nightgate_core.gate.drift import MIN_ROWS, Drift, DriftWindow
from nightgate_core.runtime.kind import is_table_export
from nightgate_core.statistics.sketch import Sketch, merge_into, output_of
from nightgate_core.statistics.summaries import Distribution, Summary
from nightgate_core.versions.limits import Limits, Role
from nightgate_core.versions.manifest import Manifest
from nightgate_serving.ipc.messages import Observation, SampledRows
from nightgate_serving.ipc.report import DriftReport, Histogram, OutputReport
from nightgate_serving.monitoring.alerts import Alerts
from nightgate_serving.monitoring.sample import SeenRows
from nightgate_serving.monitoring.table_rows import TableRows

_MAX_SERIES = 512  # An output of varying width would otherwise add names without end.
_HISTOGRAM_BINS = 20
_MIN_VARIED_ROWS = 10  # Fewer distinct rows than this among the latest are a probe's.
_MAX_NAMED_COLUMNS = 5
_UNWATCHED: tuple[Role, ...] = ("ids", "random", "ignore")  # Their values have no usual range.


class Monitor:
    """Summarises one version's traffic for the report, and raises the alerts about it."""

    def __init__(self, version: int, manifest: Manifest | None) -> None:
        self.version, self.since = version, time.time()
        self.drift = DriftReport("too_little_data", 0, {}, {})
        self.replayed_roles: dict[str, Role] = {}
        self._manifest = manifest
        self._table = TableRows(manifest) if is_table_export(manifest) else None
        self._signature = DEFAULT_SIGNATURE if manifest else None
        self._sketches: dict[str, Sketch] = {}
        self._seen_roles: dict[str, Role] = {}
        self._seen, self._recent_keys = SeenRows(), list[int]()
        self._distinct_rows = 0
        self._outputs, self._inputs = DriftWindow(None, {}), DriftWindow({}, {})
        if manifest:
            self._outputs = DriftWindow(manifest.output_distributions, manifest.output_variations)
            self._inputs = DriftWindow(manifest.input_distributions, manifest.input_variations)

    def add(self, seen: Observation) -> None:
        has_room, known = len(self._sketches) < _MAX_SERIES, self._sketches
        merge_into(known, {k: s for k, s in seen.sketches.items() if has_room or k in known})
        self._seen_roles |= seen.roles
        for sampled, outputs in seen.samples:
            self._signature = self._signature or seen.signature
            if self._table:
                self._add_rows(*self._table.read(sampled, outputs))
            elif seen.signature == self._signature:
                self._add_rows(sampled, {}, outputs)

    def roles(self, limits: Limits) -> dict[str, Role]:
        """A replay knows more than a worker does, because it can run a row twice."""
        found = self._seen_roles | self.replayed_roles
        settings = {name: limits.outputs.get(name.rpartition("/")[2]) for name in found}
        return {name: set_.role if (set_ := settings[name]) else found[name] for name in found}

    def review(self, limits: Limits, alerts: Alerts) -> None:
        is_varied = len(set(self._recent_keys)) >= _MIN_VARIED_ROWS
        roles = self.roles(limits)
        chances = [k for k in self._sketches if self._role(k, roles) == "probabilities"]
        inputs, outputs = (
            window.drift(limits.max_drift, are_recent_rows_varied=is_varied, unitless=unitless)
            for window, unitless in ((self._inputs, []), (self._outputs, chances))
        )
        outputs = {k: v for k, v in outputs.items() if self._role(k, roles) not in _UNWATCHED}
        moved = {f"column {name!r}": drift for name, drift in inputs.items() if drift.drifted}
        moved |= {f"output {name!r}": drift for name, drift in outputs.items() if drift.drifted}
        if moved:
            self.drift = DriftReport("drifted", self._distinct_rows, inputs, outputs)
        else:
            is_steady = bool(inputs or outputs)
            self.drift = DriftReport(
                "steady" if is_steady else "too_little_data", self._distinct_rows, inputs, outputs
            )
        alerts.update("drift", _drift_message(moved) if moved else None, subjects=moved)
        self._review_outputs(limits, alerts, roles)

    def outputs(self) -> dict[str, OutputReport]:
        reference = self._manifest.outputs if self._manifest else {}
        live = {name: sketch.summary() for name, sketch in self._sketches.items()}
        return {
            name: OutputReport(live.get(name, Summary(0, 0)), reference.get(name))
            for name in reference | live
        }

    def histograms(self) -> dict[str, Histogram]:
        reference, latest = self._outputs.held_out or {}, self._outputs.distinct.latest()
        found = {
            name: _histogram(reference.get(name), latest.get(name, np.empty(0)))
            for name in {*reference, *latest}
        }
        return {name: histogram for name, histogram in sorted(found.items()) if histogram}

    def _add_rows(self, sampled: SampledRows, inputs: Tensors, outputs: Tensors) -> None:
        new_rows = self._seen.admit(sampled)
        self._distinct_rows += len(new_rows)
        self._recent_keys = [*self._recent_keys, *sampled.keys.tolist()][-MIN_ROWS:]
        self._inputs.add(inputs, new_rows)
        self._outputs.add(outputs, new_rows)

    def _role(self, series_name: str, roles: dict[str, Role]) -> Role:
        prefix = "" if self._signature == DEFAULT_SIGNATURE else f"{self._signature}/"
        return roles.get(prefix + output_of(series_name), "quantity")

    def _review_outputs(self, limits: Limits, alerts: Alerts, roles: dict[str, Role]) -> None:
        window, version = self._outputs.distinct.latest(), self.version
        flat = {
            name: cells[-1]
            for name, cells in window.items()
            if len(cells) >= MIN_ROWS and self._has_collapsed(name, cells[-MIN_ROWS:], roles)
        }
        values = ", ".join(f"{name} is {value:.3g}" for name, value in flat.items())
        message = (
            f"Version {version} gives one value for each of the latest {MIN_ROWS} distinct rows: "
            f"{values}. See whether callers send blanks, and otherwise roll it back."
        )
        alerts.update("collapse", message if flat else None, subjects=flat)

        latest = {name: Sketch(values).summary() for name, values in window.items()}
        broken = {
            name: summary.non_finite / (summary.count + summary.non_finite)
            for name, summary in latest.items()
            if summary.non_finite and self._role(name, roles) != "ignore"
        }
        shares = ", ".join(f"{name} on {share:.1%}" for name, share in broken.items())
        message = (
            f"Version {version} gives NaN or infinity, where it should give none, for {shares} of "
            "the latest rows. Look for such inputs, and otherwise roll it back."
        )
        alerts.update("non_finite", message if broken else None, subjects=broken)

        if latest and len(self._outputs.distinct) >= limits.min_rows:
            findings = [
                *judge_bounds(latest, limits.bounds),
                *misspelt_bounds(list(latest), limits.bounds),
            ]
            faults = {found.check: found.message for found in findings if found.status != "passed"}
            alerts.update("bounds", " ".join(faults.values()) or None, subjects=faults)

    def _has_collapsed(self, name: str, cells: Array, roles: dict[str, Role]) -> bool:
        """One class may rightly win every row, and an embedding may have a fixed length."""
        role, finite = self._role(name, roles), cells[np.isfinite(cells)]
        if role in ("ignore", "classes") or name.endswith("[norm]") or not len(finite):
            return False
        if role == "ids":
            return bool((finite == finite[0]).all())
        reference = (self._outputs.held_out or {}).get(name)
        usual = [reference.quantile(0.05), reference.quantile(0.95)] if reference else None
        return is_flat(finite, role) and not (usual and is_flat(np.array(usual), role))


def _drift_message(moved: dict[str, Drift]) -> str:
    """Gross changes of an input come first, because they explain the rest."""
    order = sorted(moved, key=lambda name: moved[name].part not in ("missing values", "scale"))
    parts = [
        f"{name} ({moved[name].part}) usually has {moved[name].usual}, "
        f"and now {moved[name].present}"
        for name in order[:_MAX_NAMED_COLUMNS]
    ]
    more = (
        f" So have {', '.join(order[_MAX_NAMED_COLUMNS:])}." if order[_MAX_NAMED_COLUMNS:] else ""
    )
    return (
        f"Live traffic has drifted: {'; '.join(parts)}.{more} Check what callers send, and "
        "retrain if the change is real."
    )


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
    return Histogram(
        edges.tolist(),
        live.round(4).tolist(),
        usual.round(4).tolist(),
        len(values),
        float(np.median(values)) if len(values) else None,
        reference.quantile(0.5) if reference and reference.edges else None,
    )
