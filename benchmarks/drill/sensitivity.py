"""How large a fault must be before the gate sees it, with labels and without."""

from dataclasses import replace

from benchmarks.drill.candidates import is_stopped, trials_of
from benchmarks.drill.networks import fit
from benchmarks.drill.report import Tally
from benchmarks.drill.tables import night_and_traffic
from benchmarks.drill.trials import run_trials


def run(tables, seeds):
    tally = Tally("Fault, stopped before the switch")
    for trial, objection in run_trials(_trials(tables, seeds)):
        tally.add(trial.kind, trial.way, is_stopped(objection))
    tally.show(total=False)


def _trials(tables, seeds):
    for table in (table for table in tables if len(table.schema.classes) <= 2):
        for seed in seeds:
            night, traffic = night_and_traffic(table, seed)
            network = fit(night.training, seed)
            offers = {kind: (bent, night) for kind, bent in _bent(network, table, seed).items()}
            yield from trials_of(table.name, (network, night), traffic, offers)


def _bent(network, table, seed):
    sign = (-1) ** seed
    if network.is_classifier:
        return {
            f"bias off by {size} logits": network.with_last_layer(plus=sign * size)
            for size in (0.25, 0.5, 1, 2, 3)
        }
    return {
        f"bias off by {size} deviations of the label": network.with_last_layer(
            plus=sign * size * table.labels.std()
        )
        for size in (0.25, 0.5, 1, 2, 4)
    } | {
        f"unit off by a factor of {size}": replace(
            network, finish=lambda y, _, factor=size**sign: y * factor
        )
        for size in (1.25, 2, 4)
    }
