"""Sound and broken candidates, each offered with a manifest and without one."""

import itertools
from functools import partial

import numpy as np

from benchmarks.drill.deliveries import (
    around_the_switch,
    as_bursts,
    copy_in,
    install_on_labels,
    publish_on_labels,
)
from benchmarks.drill.faults import broken_networks, broken_tables
from benchmarks.drill.networks import fit
from benchmarks.drill.report import Tally
from benchmarks.drill.tables import Night, night_and_traffic
from benchmarks.drill.trials import Trial, run_trials

WAYS = {"With a manifest": True, "Without": False}
RARE_SHARE = 0.01


def run_sound(tables, seeds):
    _run(Tally("Accepted"), _sound_cases, lambda objection: not objection, tables, seeds)


def run_broken(tables, seeds):
    _run(Tally("Stopped before the switch"), _broken_cases, is_stopped, tables, seeds)


def _run(tally, cases, is_right, tables, seeds):
    trials = (
        trial
        for seed, table in itertools.product(seeds, tables)
        for case in cases(table, seed)
        for trial in trials_of(f"{table.name}, seed {seed}", *case)
    )
    for trial, objection in run_trials(trials):
        tally.add(trial.kind, trial.way, is_right(objection), f"{trial.case}: {objection}")
    tally.show()


def is_stopped(objection):
    return objection is not None and objection.stage != "after switching"


def trials_of(case, incumbent, traffic, offers, ways=WAYS):
    """The incumbent and each offer are a network and the night that it was trained on."""
    bursts = [as_bursts(part.columns) for part in around_the_switch(traffic)]
    for way, (kind, offer) in itertools.product(ways, offers.items()):
        deliveries = partial(copy_in, incumbent[0]), partial(copy_in, offer[0])
        if WAYS[way]:
            deliveries = partial(install_on_labels, *incumbent), partial(publish_on_labels, *offer)
        yield Trial(kind, way, case, *deliveries, *bursts)


def _trained(night, seed=0, **options):
    return fit(night.training, seed, **options), night


def _sound_cases(table, seed):
    night, traffic = night_and_traffic(table, seed)
    first, second = _trained(night, 2 * seed), _trained(night, 2 * seed + 1)
    half = Night(night.table[: len(night.table) // 2])
    collapsed = broken_networks(first[0], night, traffic, seed)["collapsed to 0"]
    incumbents = {
        "reseeded": first,
        "twice the data": _trained(half, 2 * seed),
        "network after a linear model": _trained(night, linear=True),
        "repair of a collapsed incumbent": (collapsed, night),
    }
    for kind, incumbent in incumbents.items():
        yield incumbent, traffic, {kind: second}, WAYS
    if len(table.schema.classes) != 2:
        return
    draws = np.random.default_rng(seed).random(len(table))
    kept = (night.table.labels != seed % 2) | (draws[: len(night.table)] < 0.75)
    parts = [np.flatnonzero(kept & (night.is_held_out == flag)) for flag in (True, False)]
    moved = Night(night.table[_interleaved(*parts)])
    yield first, traffic, {"base rate's odds moved by a third": _trained(moved, 2 * seed + 1)}, WAYS
    odds = table.labels.mean() / (1 - table.labels.mean())
    rare = table[(table.labels == 0) | (draws < RARE_SHARE / odds)]
    night, traffic = night_and_traffic(rare, seed, len(rare))
    offers = {"1% positives": _trained(night, 2 * seed + 1)}
    yield _trained(night, 2 * seed), traffic, offers, WAYS


def _interleaved(held_out, training):
    """Puts the held-out rows back in every tenth place."""
    tens = min(len(held_out), len(training) // 9)
    return np.column_stack([held_out[:tens], training[: 9 * tens].reshape(tens, 9)]).ravel()


def _broken_cases(table, seed):
    night, traffic = night_and_traffic(table, seed)
    incumbent = _trained(night, 2 * seed)
    networks = broken_networks(incumbent[0], night, around_the_switch(traffic)[0], seed)
    yield incumbent, traffic, {kind: (network, night) for kind, network in networks.items()}, WAYS
    offers = {
        kind: _trained(Night(broken), linear=True)
        for kind, broken in broken_tables(night.table, seed).items()
    }
    yield _trained(night, linear=True), traffic, offers, ["With a manifest"]
