"""Builds a model's sanity report."""

from nightgate_serving.ipc.report import DriftReport, Load, ModelReport
from nightgate_serving.manager.keeper import Keeper

_LISTED_VERSIONS = 100


def report_on(keeper: Keeper, load: Load) -> ModelReport:
    held, monitor, judge = keeper.holding, keeper.monitor, keeper.judge
    if monitor:
        monitor.review(judge.survey.limits, keeper.alerts, now=True)
    entries = keeper.admission.entries | held.serving
    versions = judge.survey.unloaded | {n: entry.report() for n, entry in entries.items()}
    alerts = list(keeper.alerts)
    manifest = held.live.manifest if held.live else None
    return ModelReport(
        model=keeper.name,
        sanity=judge.mode,
        live_version=held.live.number if held.live else None,
        live_since=monitor.since if monitor else None,
        age_seconds=held.live.age_seconds if held.live else None,
        pinned_version=keeper.pinned,
        storage="degraded"
        if judge.survey.storage_fault or any(a.kind == "storage" for a in alerts)
        else "ok",
        alerts=alerts,
        load=load,
        outputs=monitor.outputs() if monitor else {},
        histograms=monitor.histograms() if monitor else {},
        drift=monitor.drift if monitor else DriftReport("too_little_data", 0, {}, {}),
        versions=[versions[number] for number in sorted(versions, reverse=True)[:_LISTED_VERSIONS]],
        example_row=(
            {name: cells[0] for name, cells in manifest.probes.inputs.items()}
            if manifest and manifest.native
            else None
        ),
    )
