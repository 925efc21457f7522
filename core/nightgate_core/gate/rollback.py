"""After a switch: decides from a stream of replayed rows whether only the new version broke."""

import dataclasses
import math
from collections import Counter, deque
from collections.abc import Iterator

import numpy as np

from nightgate_core.data.rows import join
from nightgate_core.data.tensors import Array
from nightgate_core.gate.baseline import Baseline
from nightgate_core.gate.replay import (
    MOVED,
    Pairs,
    ReplayContext,
    judge_replay,
    judge_rows,
)
from nightgate_core.statistics.sketch import series
from nightgate_core.versions.limits import Bounds
from nightgate_core.versions.verdict import DISAGREEMENTS, Finding, Verdict, finding

SHORT_WINDOW_ROWS = 500  # For faults of all the traffic, which should show quickly.
LONG_WINDOW_ROWS = 10_000  # For faults of a small part of it.
# Rarer faults add up in a tally, from which every thousand rows take one away.
_FORGIVEN_SHARE, _TALLY_TIMES = 0.001, 2
_TALLIED = {
    "failures": "fails",
    "finite": "gives NaN or infinity",
    "segment": "is stuck or far off",
}
_SLIGHTLY_MOVED = 0.15
_MAX_WINDOW_BYTES = 32 << 20
_MIN_BASELINE_ROWS = 100

_Column = tuple[str, Baseline, Array, Array]  # With the new and the previous version's values.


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

    def __init__(self, context: ReplayContext) -> None:
        self._context = context
        self._baselines: dict[str, Baseline] | None = None
        self._unusual_share = 0.0  # At most, of sound traffic.
        self._steady_rows = 0  # Since the traffic last looked changed.
        self._window: deque[Pairs] = deque()
        self._rows = self._bytes = 0
        self._tallies = dict.fromkeys(_TALLIED, 0.0)

    def judge(self, fresh: Pairs) -> Verdict:
        self._slide(fresh)
        long, context = join_pairs(list(self._window)), self._context
        limits = context.limits
        tolerated = min(max(limits.min_rows - 1, long.rows // 2), limits.rollback_rows - 1)
        if self._baselines is None:
            verdict = judge_replay(long, context, tolerated_rows=tolerated)
            if not verdict.refused and long.answered >= _MIN_BASELINE_ROWS:
                self._learn_usual(long)
            return verdict
        calm, fresh = self._calm(long), self._calm(fresh)
        # Wild traffic also throws off some rows that leave the previous version in its range.
        excused = 2 * self._unusual_rows(long)
        short, columns = self._latest(), self._columns(calm)
        is_steady = not self._has_traffic_changed(short)
        self._steady_rows = self._steady_rows + fresh.answered if is_steady else 0
        gross = {name: usual.stuck_or_wild(ours, theirs) for name, usual, ours, theirs in columns}
        findings = [
            *judge_rows(calm, context, tolerated),
            *self._judge_segments(columns, gross, tolerated, excused),
            *self._judge_whole(self._calm(short)),
            *self._judge_tallies(fresh, [rows for rows in gross.values() if rows.sum() > excused]),
        ]
        findings = [found for found in findings if found.check not in context.waived]
        passed = f"Sound beside {context.incumbent_name} on {self._rows:,} recent distinct rows."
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
        published = self._context.candidate_usual or {}
        self._baselines = baselines = {
            name: baseline
            for name, ours, theirs in self._series(pairs)
            if (baseline := Baseline.learn(ours, theirs, published.get(name)))
        }
        self._context = dataclasses.replace(
            self._context,
            candidate_usual={name: usual.ours for name, usual in baselines.items()},
            incumbent_usual={name: usual.theirs for name, usual in baselines.items()},
        )
        unusual = self._unusual_rows(pairs)
        self._unusual_share = (unusual + 3 * math.sqrt(unusual)) / pairs.answered

    def _series(self, pairs: Pairs) -> list[tuple[str, Array, Array]]:
        names = self._context.column_names
        ours, theirs = series(pairs.candidate, names), series(pairs.incumbent, names)
        return [(name, ours[name], theirs[name]) for name in ours if name in theirs]

    def _columns(self, pairs: Pairs) -> list[_Column]:
        known = self._baselines or {}
        return [
            (n, known[n], ours, theirs) for n, ours, theirs in self._series(pairs) if n in known
        ]

    def _calm(self, pairs: Pairs) -> Pairs:
        upset = np.zeros(pairs.answered, bool)
        for _, usual, _, theirs in self._columns(pairs):
            upset |= usual.upsets_both(theirs)
        if not upset.any():
            return pairs
        return dataclasses.replace(pairs.only(~upset), failed=pairs.failed, failure=pairs.failure)

    def _unusual_rows(self, pairs: Pairs) -> float:
        """How many more rows than usual take the previous version out of its range."""
        rows = np.zeros(pairs.answered, bool)
        for _, usual, _, theirs in self._columns(pairs):
            rows |= usual.unusual_for_previous(theirs)
        return max(float(rows.sum()) - self._unusual_share * len(rows), 0.0)

    def _judge_whole(self, pairs: Pairs) -> Iterator[Finding]:
        context = self._context
        if pairs.answered < min(SHORT_WINDOW_ROWS, self._rows, context.limits.rollback_rows):
            return
        findings = judge_replay(pairs, context, tolerated_rows=pairs.rows).findings
        faults = [found for found in findings if found.status == "refused"]
        if faults and self._has_traffic_changed(pairs):
            # Only a collapse on rows that really differ still tells.
            varied = [usual.varies(theirs) for _, usual, _, theirs in self._columns(pairs)]
            excused = DISAGREEMENTS if any(varied or [True]) else DISAGREEMENTS | {"collapse"}
            faults = [found for found in faults if found.check not in excused]
        yield from faults

    def _has_traffic_changed(self, pairs: Pairs) -> bool:
        context = self._context
        # A slight move of the previous version is no excuse for a gross one of the new.
        is_gross = context.has_moved(pairs.candidate, context.candidate_usual)
        has_moved = context.has_moved(
            pairs.incumbent, context.incumbent_usual, MOVED if is_gross else _SLIGHTLY_MOVED
        )
        return has_moved or self._unusual_rows(pairs) > 0.1 * pairs.answered

    def _judge_segments(
        self, columns: list[_Column], gross: dict[str, Array], tolerated: int, excused: float
    ) -> Iterator[Finding]:
        """Counts rows on which the new version alone is far off, or is stuck on one value."""
        context = self._context
        for name, usual, ours, theirs in columns:
            bounds = context.limits.bounds.get(name, Bounds())
            is_steady = np.arange(len(ours)) >= len(ours) - self._steady_rows
            broken = gross[name] | (usual.strays(ours, theirs) & is_steady)
            broken &= broken.sum() > excused
            broken |= _outside(bounds, ours) & ~_outside(bounds, theirs)
            if (count := int(broken.sum())) > tolerated:
                yield finding(
                    "segment",
                    sound=False,
                    value=count,
                    limit=tolerated,
                    fault=f"Output {name!r} is stuck or far out of its range on {count:,} of "
                    f"{len(ours):,} distinct rows: typically {np.median(ours[broken]):.3g}, where "
                    f"{context.incumbent_name} gives {np.median(theirs[broken]):.3g}.",
                )
                return

    def _judge_tallies(self, fresh: Pairs, gross: list[Array]) -> Iterator[Finding]:
        """Mere strays are left out, because a better model may rightly be bolder on a few rows."""
        counts = Counter[str]()
        for found in judge_rows(fresh, self._context, 0):
            counts[found.check] = max(counts[found.check], int(found.value or 0))
        if gross and fresh.answered:
            counts["segment"] = int(np.any(gross, axis=0)[-fresh.answered :].sum())
        limit = _TALLY_TIMES * self._context.limits.rollback_rows
        for check, fault in _TALLIED.items():
            tally = self._tallies[check] + counts[check] - _FORGIVEN_SHARE * fresh.rows
            self._tallies[check] = max(tally, 0.0)
            if tally >= limit:
                message = (
                    f"It {fault} on a steady trickle of rows that {self._context.incumbent_name} "
                    f"handles well: at least {tally:,.0f} distinct ones so far."
                )
                yield Finding(check, "refused", message, round(tally), limit)


def _bytes(pairs: Pairs) -> int:
    return sum(array.nbytes for array in (*pairs.candidate.values(), *pairs.incumbent.values()))


def _outside(bounds: Bounds, values: Array) -> Array:
    low = -np.inf if bounds.min is None else bounds.min
    high = np.inf if bounds.max is None else bounds.max
    return np.asarray((values < low) | (values > high))
