"""Chooses what a model's page draws from its report. The templates do the drawing."""

from dataclasses import dataclass
from typing import TypeVar

from nightgate_core.gate.drift import Drift
from nightgate_serving.ipc.report import Histogram, ModelReport

T = TypeVar("T")

MAX_HISTOGRAMS = 6
_PROBABILITIES = "probabilities"


@dataclass(frozen=True)
class ClassShare:
    """The mean probability of one class, on live rows and on the held-out ones."""

    name: str
    live: float | None
    held_out: float | None


def class_shares(report: ModelReport) -> dict[str, list[ClassShare]]:
    """For each output with three or more classes.

    Each class is near 0 on most rows, so histograms of them would all look empty.
    """
    found: dict[str, list[ClassShare]] = {}
    for series, output in report.outputs.items():
        name, _, label = series.removesuffix("]").partition("[")
        if label and report.roles.get(name, name) == _PROBABILITIES:
            held_out = output.reference.mean if output.reference else None
            found.setdefault(name, []).append(ClassShare(label, output.live.mean, held_out))
    return {name: shares for name, shares in found.items() if len(shares) > 2}


def histograms(report: ModelReport) -> list[tuple[str, Histogram]]:
    """Of the outputs that `class_shares` leaves. Those that moved most come first."""
    moved = {name: drift.value for name, drift in report.drift.outputs.items() if drift.drifted}
    of_classes = class_shares(report)
    charts = [c for c in _without_mirror(report.histograms) if c[0].split("[")[0] not in of_classes]
    return sorted(charts, key=lambda chart: -moved.get(chart[0], 0))


def drifts(report: ModelReport) -> list[tuple[str, Drift]]:
    """Those that have drifted come first, and then those nearest to their limit."""
    entries = [*report.drift.inputs.items(), *_without_mirror(report.drift.outputs)]
    return sorted(entries, key=lambda e: (not e[1].drifted, -e[1].value / (e[1].limit or 1)))


def _without_mirror(outputs: dict[str, T]) -> list[tuple[str, T]]:
    """The probability of one of two classes says all there is to say about the other."""
    is_pair = len(outputs) == 2 and all(name.startswith(f"{_PROBABILITIES}[") for name in outputs)
    return [(name, outputs[name]) for name in sorted(outputs)[is_pair:]]
