"""After a switch: decides from a stream of replayed rows whether only the new version broke."""

import dataclasses
from collections import deque
from collections.abc import Iterator

import numpy as np

from nightgate_core.distribution import Distribution, describe
from nightgate_core.gate.replay import DISAGREEMENTS, Match, Pairs, judge_replay, judge_rows
from nightgate_core.gate.statistics import logit
from nightgate_core.limits import Bounds
from nightgate_core.rows import join
from nightgate_core.sketch import series
from nightgate_core.tensors import Array
from nightgate_core.verdict import Finding, Verdict, finding

SHORT_WINDOW_ROWS = 500  # For faults of all the traffic, which should show quickly.
LONG_WINDOW_ROWS = 10_000  # For faults of a small part of it.
_MAX_WINDOW_BYTES = 32 << 20
_MIN_BASELINE_ROWS = 100


def join_pairs(parts: list[Pairs]) -> Pairs:
    answered = [part for part in parts if part.answered] or [Pairs({}, {})]
    return Pairs(
        join([part.candidate for part in answered]),
        join([part.incumbent for part in answered]),
        sum(part.failed for part in parts),
        next((part.failure for part in parts if part.failure), ""),
    )


class RollbackJudge:
    """The first sound rows show what is usual for each version. Later rows are held to that."""

    def __init__(self, match: Match) -> None:
        self._match = match
        self._published = match.candidate_usual or {}
        self._has_baseline = False
        self._window: deque[Pairs] = deque()
        self._rows = self._bytes = 0

    def judge(self, fresh: Pairs) -> Verdict:
        self._slide(fresh)
        long, short = join_pairs(list(self._window)), self._latest()
        limits = self._match.limits
        tolerated = min(max(limits.min_rows - 1, long.rows // 2), limits.rollback_rows - 1)
        if not self._has_baseline:
            verdict = judge_replay(long, self._match, tolerated_rows=tolerated)
            if not verdict.refused and long.answered >= _MIN_BASELINE_ROWS:
                self._learn_usual(long)
            return verdict
        long = dataclasses.replace(self._calm(long), failed=long.failed, failure=long.failure)
        findings = [
            *judge_rows(long, self._match, tolerated),
            *self._judge_segments(long, tolerated),
            *self._judge_whole(self._calm(short)),
        ]
        findings = [found for found in findings if found.check not in self._match.waived]
        passed = (
            f"Sound beside {self._match.incumbent_name} on {self._rows:,} recent distinct rows."
        )
        return Verdict.of(findings, if_passed=passed)

    def _slide(self, fresh: Pairs) -> None:
        window = self._window
        self._rows, self._bytes = self._rows + fresh.rows, self._bytes + _bytes(fresh)
        if window and window[-1].rows < SHORT_WINDOW_ROWS // 5:  # Keeps the parts few.
            fresh = join_pairs([window.pop(), fresh])
        window.append(fresh)
        while len(window) > 1 and (
            self._rows - window[0].rows >= LONG_WINDOW_ROWS or self._bytes > _MAX_WINDOW_BYTES
        ):
            old = window.popleft()
            self._rows, self._bytes = self._rows - old.rows, self._bytes - _bytes(old)

    def _latest(self) -> Pairs:
        parts: list[Pairs] = []
        for part in reversed(self._window):
            if sum(kept.answered for kept in parts) < SHORT_WINDOW_ROWS:
                parts.insert(0, part)
        return join_pairs(parts).only(slice(-SHORT_WINDOW_ROWS, None))

    def _learn_usual(self, pairs: Pairs) -> None:
        ours, theirs = (
            {name: describe(values) for name, values in self._series(outputs).items()}
            for outputs in (pairs.candidate, pairs.incumbent)
        )
        self._match = dataclasses.replace(self._match, candidate_usual=ours, incumbent_usual=theirs)
        self._has_baseline = True

    def _series(self, outputs: dict[str, Array]) -> dict[str, Array]:
        return series(outputs, self._match.column_names)

    def _calm(self, pairs: Pairs) -> Pairs:
        """Without the rows that drive the previous version to an extreme: they upset both."""
        upset = np.zeros(pairs.answered, bool)
        for name, values in self._series(pairs.incumbent).items():
            usual = (self._match.incumbent_usual or {}).get(name)
            if usual and _is_probability(usual, values):
                upset |= (np.abs(logit(values)) > 6) & _beyond(usual, values, reach=0.25)
        return pairs.only(~upset)

    def _judge_whole(self, pairs: Pairs) -> Iterator[Finding]:
        match = self._match
        if pairs.answered < min(SHORT_WINDOW_ROWS, self._rows, match.limits.rollback_rows):
            return
        findings = judge_replay(pairs, match, tolerated_rows=pairs.rows).findings
        faults = [found for found in findings if found.status == "refused"]
        if faults and match.has_moved(pairs.incumbent, match.incumbent_usual):
            # The traffic changed. Only a collapse on rows that really differ still tells.
            excused = DISAGREEMENTS if self._still_varies(pairs) else DISAGREEMENTS | {"collapse"}
            faults = [found for found in faults if found.check not in excused]
        yield from faults

    def _still_varies(self, pairs: Pairs) -> bool:
        usual = self._match.incumbent_usual or {}
        return not usual or any(
            _varies(usual[name], values)
            for name, values in self._series(pairs.incumbent).items()
            if name in usual
        )

    def _judge_segments(self, pairs: Pairs, tolerated: int) -> Iterator[Finding]:
        """Counts rows on which the new version alone is far off, or is stuck on one value."""
        match, theirs_by_name = self._match, self._series(pairs.incumbent)
        for name, ours in self._series(pairs.candidate).items():
            usual = (match.candidate_usual or {}).get(name)
            their_usual = (match.incumbent_usual or {}).get(name)
            if not (usual and usual.edges and their_usual and their_usual.edges):
                continue
            theirs = theirs_by_name[name]
            strays = _beyond(usual, ours, reach=1.0) & ~_beyond(their_usual, theirs, reach=0.25)
            stuck = _stuck(usual, ours, their_usual, theirs)
            if (published := self._published.get(name)) and published.edges:
                # The live baseline may be narrow. What held-out rows gave is no surprise.
                strays &= (ours < published.edges[0]) | (ours > published.edges[-1])
                stuck &= not _is_common(published, ours[stuck])
            bounds = match.limits.bounds.get(name, Bounds())
            broken = strays | stuck | (_outside(bounds, ours) & ~_outside(bounds, theirs))
            if (count := int(broken.sum())) > tolerated:
                yield finding(
                    "segment",
                    sound=False,
                    value=count,
                    limit=tolerated,
                    fault=f"Output {name!r} is stuck or far out of its range on {count:,} of "
                    f"{len(ours):,} distinct rows: typically {np.median(ours[broken]):.3g}, where "
                    f"{match.incumbent_name} gives {np.median(theirs[broken]):.3g}.",
                )
                return


def _bytes(pairs: Pairs) -> int:
    return sum(array.nbytes for array in (*pairs.candidate.values(), *pairs.incumbent.values()))


def _is_probability(usual: Distribution, values: Array) -> bool:
    edges = usual.edges
    return bool(
        edges and edges[0] >= 0 and edges[-1] <= 1 and not ((values < 0) | (values > 1)).any()
    )


def _scaled(usual: Distribution, values: Array) -> tuple[Array, float, float]:
    """The values, and the ends of their usual range. Probabilities become logits."""
    ends = np.array([usual.quantile(0.025), usual.quantile(0.975)])
    if _is_probability(usual, values):
        values, ends = logit(values), logit(ends)
    return values, float(ends[0]), float(ends[1])


def _beyond(usual: Distribution, values: Array, *, reach: float) -> Array:
    """Out of the usual range by more than `reach` times its width, or 3 logits if that is less."""
    scaled, low, high = _scaled(usual, values)
    if _is_probability(usual, values):
        margin = reach * 3
    else:  # A narrow baseline must not make every ordinary change look large.
        margin = reach * max(high - low, abs(low) / 2, abs(high) / 2)
    return np.asarray((scaled < low - margin) | (scaled > high + margin))


def _varies(usual: Distribution, values: Array) -> bool:
    scaled, low, high = _scaled(usual, values[np.isfinite(values)])
    if not len(scaled) or not high > low:
        return False
    return bool(np.ptp(np.quantile(scaled, [0.1, 0.9])) > 0.15 * (high - low))


def _is_common(usual: Distribution, values: Array) -> bool:
    """Whether the first of `values` is one that the version always gave a lot, as trees do."""
    jumps = np.diff(usual.below, prepend=0) > 0.04
    return bool(len(values) and np.isclose(np.array(usual.edges)[jumps], values[0]).any())


def _stuck(usual: Distribution, ours: Array, their_usual: Distribution, theirs: Array) -> Array:
    """Rows that newly share one value, although the previous version tells them well apart."""
    values, counts = np.unique(ours.astype(np.float32), return_counts=True)
    stuck: Array = (ours.astype(np.float32) == values[counts.argmax()]) & np.isfinite(theirs)
    if _is_common(usual, ours[stuck]) or not _varies(their_usual, theirs[stuck]):
        return np.zeros(len(ours), bool)
    return stuck


def _outside(bounds: Bounds, values: Array) -> Array:
    low = -np.inf if bounds.min is None else bounds.min
    high = np.inf if bounds.max is None else bounds.max
    return np.asarray((values < low) | (values > high))
