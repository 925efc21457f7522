"""Weighs the periods of traffic against each other, so that no one burst or probe decides.

Each period votes on each check that its rows can tell about, and the majority stands.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.gate.agreement import OutputComparison, is_extreme
from nightgate_core.gate.bounds import judge_bounds
from nightgate_core.gate.pairs import Pairs, ReplayContext, finite_in_both
from nightgate_core.gate.roles import roles_of
from nightgate_core.statistics.distribution import distance
from nightgate_core.statistics.sketch import series, summarise
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.limits import Role
from nightgate_core.versions.verdict import DISAGREEMENTS, Finding, finding

FULL_VOTE_ROWS = 500  # A period with more rows counts no more.
_MIN_ADDED_SECONDS = 0.01  # No caller would notice less.
# As a share of the rows in a column: how far is still alike, and how far is far.
_ALIKE, _FAR = 0.25, 0.5
_FORM = ("probabilities", "width")  # Even a probe's rows pass these.
_ALWAYS_OPEN = ("slowdown", "rejections")


@dataclass
class _Tally:
    sound: int = 0  # In rows.
    against: int = 0
    periods_against: int = 0
    is_extreme: bool = False  # Whether a collapse was to an answer far from the usual ones.
    latest_sound: Finding | None = None
    latest_against: Finding | None = None


class Votes:
    """The votes so far on one candidate, for one signature."""

    def __init__(self, context: ReplayContext) -> None:
        self.roles: dict[str, Role] = {}
        self._context = context
        self._tallies: dict[tuple[str, str], _Tally] = {}

    def add(self, pairs: Pairs, *, may_settle: bool = False) -> None:
        """With `may_settle`, a check that enough rows have passed stays passed.

        A model never changes, so a later disagreement shows only that the traffic has.
        """
        pairs = pairs.only(slice(max(2 * FULL_VOTE_ROWS, self._context.limits.min_rows)))
        self.roles |= (roles := roles_of(pairs, self._context))
        weight = min(pairs.rows, FULL_VOTE_ROWS)
        for output, found in _judge_period(pairs, roles, self._context):
            tally = self._tallies.setdefault((output, found.check), _Tally())
            is_open = found.check in _ALWAYS_OPEN or found.check.startswith("bounds")
            is_settled = tally.sound >= max(FULL_VOTE_ROWS, tally.against + 1)
            is_settled |= found.status != "passed" and found.check in self._context.passed_before
            if may_settle and not is_open and is_settled:
                continue
            if found.status == "passed":
                tally.sound, tally.latest_sound = tally.sound + weight, found
            else:
                tally.against, tally.latest_against = tally.against + weight, found
                tally.periods_against += 1
                if found.check == "collapse":
                    ours, theirs = finite_in_both(*pairs.shared_outputs()[output])
                    tally.is_extreme |= is_extreme(ours, theirs, roles[output])

    def copy(self) -> "Votes":
        twin = Votes(self._context)
        twin.roles = dict(self.roles)
        twin._tallies = {key: replace(tally) for key, tally in self._tallies.items()}
        return twin

    @property
    def has_told(self) -> bool:
        """Whether any period varied enough to show how the outputs compare."""
        return any(output and check not in _FORM for output, check in self._tallies)

    def findings(self, *, min_periods: int = 1) -> Iterator[Finding]:
        """It takes `min_periods` to convict, except for a collapse to an extreme answer.

        A middling answer is what a sound model gives to unknown users. So that convicts only a
        version that has never been seen to tell rows apart.
        """
        for (_, check), tally in self._tallies.items():
            against, sound = tally.latest_against, tally.latest_sound
            is_excused = check == "collapse" and not tally.is_extreme and tally.sound > 0
            is_enough = tally.periods_against >= min_periods or tally.is_extreme
            if against is None or tally.sound > tally.against:
                yield from [sound] if sound else []
            elif tally.against > tally.sound and is_enough and not is_excused:
                yield against
            else:
                yield Finding(check, "unverified", f"On some of the traffic: {against.message}")


def _judge_period(
    pairs: Pairs, roles: dict[str, Role], context: ReplayContext
) -> Iterator[tuple[str, Finding]]:
    """Each finding with the output that it is about, or with none."""
    limits = context.limits
    if pairs.rows < limits.min_rows:
        return
    for found in (_judge_rejections(pairs, context), *_judge_speed(pairs, context)):
        yield "", found
    if pairs.is_invented or pairs.answered < limits.min_rows:
        return
    yield from (("", found) for found in _judge_means(pairs, context))
    outputs = {name: finite_in_both(*both) for name, both in pairs.shared_outputs().items()}
    chances = [name for name, role in roles.items() if role in ("probabilities", "logits")]
    has_one_winner = any(_has_one_winner(outputs[name][0], roles[name]) for name in chances)
    label_checks = ("order",) if has_one_winner else ("order", "collapse")
    disagrees = False
    for name, (ours, theirs) in outputs.items():
        if ours.shape != theirs.shape:
            yield name, _judge_width(name, ours.shape[2], theirs.shape[2], roles[name], context)
            continue
        comparison = OutputComparison(name, context.incumbent_name, limits)
        for found in comparison.compare(ours, theirs, roles[name]):
            # A small shift can tip every label, so the probabilities are the better witness.
            if chances and roles[name] == "classes" and found.check not in label_checks:
                continue
            if found.check in DISAGREEMENTS and context.vouched:
                disagrees |= found.status == "refused"
            else:
                yield name, found
    if context.vouched:
        yield from (("", found) for found in _judge_self_agreement(pairs, context, disagrees))


def _has_one_winner(chances: Array, role: Role) -> bool:
    """Whether the same class is the likeliest in nearly every row, which explains one label."""
    is_lone = chances.shape[2] == 1
    winners = chances > (0 if role == "logits" else 0.5) if is_lone else chances.argmax(axis=2)
    return bool(np.bincount(winners.ravel(), minlength=1).max() >= 0.95 * winners.size)


def _judge_width(name: str, ours: int, theirs: int, role: Role, context: ReplayContext) -> Finding:
    """A classifier may learn a new class, if its manifest keeps the old ones in place."""
    classes = context.schema.classes if context.schema else ()
    message = (
        f"Output {name!r} has {ours} values a row, and {context.incumbent_name} gives {theirs}."
    )
    is_sound = ours == theirs or role in ("ignore", "random") or theirs < ours == len(classes)
    return finding("width", sound=is_sound, value=ours, limit=theirs, fault=message)


def _judge_rejections(pairs: Pairs, context: ReplayContext) -> Finding:
    """A few invalid requests are their callers' fault. If most are, the version breaks them."""
    share = pairs.rejected / pairs.rows
    return finding(
        "rejections",
        sound=share <= 0.5,
        value=share,
        limit=0.5,
        fault=f"It finds {share:.0%} of rows invalid, and {context.incumbent_name} answers them.",
    )


def _judge_speed(pairs: Pairs, context: ReplayContext) -> Iterator[Finding]:
    if pairs.seconds:
        (ours, theirs), limit = pairs.seconds, context.limits.max_slowdown
        ratio = ours / max(theirs, 1e-6)
        yield finding(
            "slowdown",
            sound=ratio <= limit or ours - theirs < _MIN_ADDED_SECONDS,
            value=ratio,
            limit=limit,
            fault=f"It takes {ours * 1000:.3g} ms for a batch that {context.incumbent_name} "
            f"answers in {theirs * 1000:.3g} ms. If callers can wait that long, promote it.",
        )


def _judge_means(pairs: Pairs, context: ReplayContext) -> Iterator[Finding]:
    return (found for found in judge_own_bounds(pairs, context) if found.check.endswith("_mean"))


def judge_own_bounds(pairs: Pairs, context: ReplayContext) -> Iterator[Finding]:
    """A bound that both versions break is the traffic's doing."""
    if bounds := context.limits.bounds:
        ours, theirs = (
            judge_bounds(summarise(outputs, context.output_columns), bounds)
            for outputs in (pairs.candidate, pairs.incumbent)
        )
        shared = {found.check for found in theirs if found.status == "refused"}
        yield from (found for found in ours if found.check not in shared)


def _judge_self_agreement(
    pairs: Pairs, context: ReplayContext, disagrees: bool
) -> Iterator[Finding]:
    """Labels vouch for the model that the trainer saw. This shows if another is being served."""
    inputs = context.held_out_inputs
    if not inputs or not inputs.keys() <= pairs.inputs.keys():
        return
    names = context.output_columns
    theirs = _farthest(series(pairs.incumbent, names), context.incumbents_outputs)
    if _farthest(pairs.inputs, inputs) > _ALIKE or theirs > _FAR:
        return
    ours = _farthest(series(pairs.candidate, names), context.held_out_outputs)
    yield finding(
        "self_agreement",
        sound=ours <= _FAR or not disagrees,
        value=ours,
        limit=_FAR,
        fault=f"On live rows that look like its held-out ones, {ours:.0%} of its outputs have "
        "moved from those it was published with, and it disagrees with "
        f"{context.incumbent_name}.",
    )


def _farthest(columns: Tensors, references: Mapping[str, Distribution]) -> float:
    shared = columns.keys() & references.keys()
    return max((distance(references[name], columns[name])[0] for name in shared), default=0.0)
