"""Cuts rows into segments by a column, and judges a candidate where the user said it matters.

A good overall loss can hide a small segment that got worse, or worse decisions at a threshold.
"""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from statistics import NormalDist

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.data.values import category_identity
from nightgate_core.gate.labelled import Labelled
from nightgate_core.gate.reference import CLEAR_DEVIATIONS, allowed_rise
from nightgate_core.gate.scores import decisions, score
from nightgate_core.personal import harmless_values
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.quality import Score, Threshold
from nightgate_core.versions.verdict import Finding, finding

MISSING, OTHER = "(missing)", "(other)"
MAX_SEGMENTS = 200  # Enough for every country. The smallest beyond these share one segment.
MIN_JUDGED_ROWS = 30  # With fewer, the standard error itself is too uncertain to go by.
_MAX_DISTINCT_NUMBERS = 60  # Hours, weeks and codes stay as they are. More values are a quantity.
_RANGES = 5
_MAX_SHOWN_SEGMENTS = 20  # Every sanity report carries these, so they must stay few.
# Reseeding moves the loss of a part further than that of the whole, so a part gets more room.
_MARGIN_FACTOR = 2
_RANGE = re.compile(r"[-+.0-9e]+ to [-+.0-9e]+")

Segments = dict[str, Array]  # The places of each segment's rows.


def segments_of(cells: Array) -> Segments:
    """`cells` are numbers, or text with "" for missing. A quantity is cut into fifths."""
    numbers = as_numbers(cells)
    if numbers is not None:
        numbers = np.where(np.isfinite(numbers), numbers, np.inf)  # Missing cells then sort last.
        if len(np.unique(numbers)) > _MAX_DISTINCT_NUMBERS:
            return _ranges(numbers)
    if not cells.dtype.hasobject:
        values, places = np.unique(cells, return_inverse=True)
        cells = np.array(["" if v != v else _spelled(v) for v in values], object)[places]
    texts, names = cells.tolist(), dict[str, str]()
    name_of = {
        text: names.setdefault(category_identity(text), text or MISSING)
        for text, _ in Counter(texts).most_common()
    }
    kept, found = set(list(names.values())[:MAX_SEGMENTS]), defaultdict(list)
    for row, text in enumerate(texts):
        found[name_of[text] if name_of[text] in kept else OTHER].append(row)
    order = sorted(found, key=lambda name: name if numbers is None else numbers[found[name][0]])
    return {name: np.array(found[name]) for name in order}


def as_numbers(cells: Array) -> Array | None:
    """None if some cell is no number."""
    with contextlib.suppress(ValueError):
        numbers = np.where(cells == "", "nan", cells) if cells.dtype.hasobject else cells
        return np.asarray(numbers, np.float64)
    return None


def _ranges(numbers: Array) -> Segments:
    known = np.isfinite(numbers)
    edges = np.quantile(numbers[known], np.arange(1, _RANGES) / _RANGES)
    places, found = np.where(known, edges.searchsorted(numbers), _RANGES), {}
    for place in np.unique(places):
        rows = np.flatnonzero(places == place)
        name = f"{numbers[rows].min():.7g} to {numbers[rows].max():.7g}"
        found[MISSING if place == _RANGES else name] = rows
    return found


def _spelled(number: np.floating) -> str:
    return np.format_float_positional(number, trim="-")


def shown_scores(
    truth: Labelled, predictions: Array, column: str, cells: Array, threshold: Threshold | None
) -> dict[str, Score]:
    """For a record that servers show: the largest segments, of those with no personal name."""
    segments = segments_of(cells)
    shown = sorted(_harmless(column, segments), key=lambda name: -len(segments[name]))
    return {
        name: score(truth.only(rows), predictions[rows], threshold)
        for name, rows in segments.items()
        if name in shown[:_MAX_SHOWN_SEGMENTS]
    }


def _harmless(column: str, names: Collection[str]) -> list[str]:
    """A range holds many rows, so its digits name nobody, unless its whole column is personal."""
    plain = {name: "range" if _RANGE.fullmatch(name) else name for name in names}
    allowed = set(harmless_values(column, list(plain.values())))
    return [name for name in names if plain[name] in allowed]


def judge_slices(
    truth: Labelled,
    candidate: Array,
    incumbent: Array,
    slices: Mapping[str, Segments],
    name: str,
    limits: Limits,
) -> Iterator[Finding]:
    """One finding for each column, about its worst segment. `name` is the incumbent's."""
    parts = {
        column: {
            value: (rows, part)
            for value, rows in segments.items()
            if (part := truth.only(rows)).independent_rows >= MIN_JUDGED_ROWS
        }
        for column, segments in slices.items()
    }
    # All the segments together may raise a false alarm only as often as the overall check does.
    chance = NormalDist().cdf(-CLEAR_DEVIATIONS) / max(sum(map(len, parts.values())), 1)
    deviations, overall = -NormalDist().inv_cdf(chance), float(truth.losses(incumbent).mean())
    for column, judged in parts.items():
        check, found = f"slices.{column}", []
        shown = _harmless(column, judged)
        for value, (rows, part) in judged.items():
            ours, theirs = part.losses(candidate[rows]), part.losses(incumbent[rows])
            loss, their_loss = float(ours.mean()), float(theirs.mean())
            # Where a segment is easy, a share of its own tiny loss would be no loss to anyone.
            margin = _MARGIN_FACTOR * allowed_rise(truth, max(their_loss, overall), limits)
            limit = their_loss + margin + deviations * part.error(ours - theirs)
            where = f"where {column!r} is {value!r}" if value in shown else f"of one {column!r}"
            fault = (
                f"On the {len(rows):,} held-out rows {where}, {truth.loss_name.lower()} is "
                f"{loss:.4g}, against {their_loss:.4g} for {name} (limit {limit:.4g}). Look for "
                "what changed in that segment's data."
            )
            found.append(finding(check, sound=loss <= limit, value=loss, limit=limit, fault=fault))
        message = (
            f"No segment of {column!r} has the {MIN_JUDGED_ROWS} held-out rows to judge it by."
        )
        yield max(
            found,
            key=lambda each: (each.value or 0) - (each.limit or 0),
            default=Finding(check, "unverified", message),
        )


def judge_decisions(
    truth: Labelled,
    candidate: Array,
    incumbent: Array,
    threshold: Threshold,
    name: str,
    limits: Limits,
) -> Finding:
    """Choosing a threshold of P says that a false alarm costs P, and a miss 1 - P."""

    def costs(predictions: Array) -> Array:
        is_flagged, is_positive = decisions(truth, predictions, threshold)
        each = np.abs(is_positive - threshold.probability) * (is_flagged != is_positive)
        return np.asarray(each * truth.weights)

    ours, theirs = costs(candidate), costs(incumbent)
    cost, their_cost = float(ours.mean()), float(theirs.mean())
    limit = their_cost * (1 + _MARGIN_FACTOR * limits.loss_margin)
    limit += CLEAR_DEVIATIONS * truth.error(ours - theirs)
    return finding(
        "threshold",
        sound=cost <= limit,
        value=cost,
        limit=limit,
        fault=f"At the threshold {threshold.probability:g}, its wrong decisions cost {cost:.4g} a "
        f"row, against {their_cost:.4g} for {name} (limit {limit:.4g}). Look for what changed in "
        "the data or the settings.",
    )
