"""Picks the live rows that go on to be replayed, evenly over time."""

import math
import pickle
from collections import defaultdict
from time import monotonic

import numpy as np

from nightgate_core.data.rows import join, row_form, take
from nightgate_core.data.tensors import Tensors
from nightgate_core.runtime.feed import Feed
from nightgate_core.statistics.sketch import series
from nightgate_serving.ipc.messages import SampledRows

# Ordinary traffic stays under the rate, and so does a burst after a quiet spell.
_ROWS_A_SECOND, _MAX_BURST_ROWS = 1000, 10_000
_MIN_SHARE_ROWS = 100  # Of a large request, even if that overdraws the allowance.
# Rows are joined and pickled a few at a time, because doing a whole burst would hold up callers.
_JOINED_BATCHES = 32
_PICKLED_ROWS, _PICKLED_BYTES = 500, 1 << 20
# Between two collections. Rows that fail or give no finite answer have places of their own.
_MAX_BYTES, _MAX_NON_FINITE_ROWS = 16 << 20, 250
_MAX_FAILED_REQUESTS, _MAX_FAILED_ROWS = 32, 1000

_ByForm = dict[tuple[bool, object, object], list[tuple[Feed, Tensors]]]


class Sampler:
    """Runs in a worker, for one signature. `collect` hands over what it has picked."""

    def __init__(self, signature: str, columns: tuple[str, ...]) -> None:
        self._signature, self._columns = signature, columns
        self._random = np.random.default_rng()
        self._busy_until = -math.inf  # When the rate will have paid for the rows taken so far.
        self._taken: list[tuple[Feed, Tensors, bool]] = []
        self._joined: _ByForm = defaultdict(list)
        self._taken_rows = self._taken_bytes = 0
        self._pickled: list[bytes] = []
        self._failed: list[SampledRows] = []
        self._batch_rows = 1
        self._renew_places()

    def offer(self, feed: Feed, outputs: Tensors, rows: int, size: int, *, whole: bool) -> None:
        """`outputs` are the numeric ones, and `size` is the requests' bytes."""
        if self._bytes_left <= 0:
            return
        now, chosen = monotonic(), None
        if now > self._busy_until:
            paid_until = max(self._busy_until, now - _MAX_BURST_ROWS / _ROWS_A_SECOND)
            places = max(int((now - paid_until) * _ROWS_A_SECOND), _MIN_SHARE_ROWS)
            self._busy_until = paid_until + min(rows, places) / _ROWS_A_SECOND
            if rows <= places:
                self._take(feed, outputs, rows, size, whole)
                return
            chosen = np.sort(self._random.choice(rows, places, replace=False))
        if self._non_finite_left and not _are_finite(outputs):
            finite = [np.isfinite(a).reshape(rows, -1).all(axis=1) for a in outputs.values()]
            broken = np.flatnonzero(~np.all(finite, axis=0))[: self._non_finite_left]
            self._non_finite_left -= len(broken)
            chosen = broken if chosen is None else np.union1d(chosen, broken)
        if chosen is not None:
            share = size * len(chosen) // rows
            self._take(feed.take(chosen), take(outputs, chosen), len(chosen), share, whole)

    def offer_failure(self, feed: Feed) -> None:
        """The previous version may be able to answer this request."""
        if feed and (rows := feed.rows) != 0 and len(self._failed) < _MAX_FAILED_REQUESTS:
            kept = feed.take(slice(_MAX_FAILED_ROWS)) if rows else feed.stacked()
            request = SampledRows(self._signature, kept.inputs(), not rows, kept.rows or 1)
            if request.bytes <= self._bytes_left:
                self._bytes_left -= request.bytes
                self._failed.append(request)

    def take_failed(self) -> list[SampledRows]:
        failed, self._failed = self._failed, []
        return failed

    def collect(self) -> list[bytes]:
        self._pickle_taken()
        pickled, self._pickled = self._pickled, []
        self._renew_places()
        return pickled

    def _renew_places(self) -> None:
        self._bytes_left, self._non_finite_left = _MAX_BYTES, _MAX_NON_FINITE_ROWS

    def _take(self, feed: Feed, outputs: Tensors, rows: int, size: int, whole: bool) -> None:
        self._taken.append((feed, outputs, whole))
        if len(self._taken) >= _JOINED_BATCHES:
            self._join_taken()
        self._batch_rows = max(self._batch_rows, rows)
        self._taken_rows += rows
        self._taken_bytes += size
        if self._taken_rows >= _PICKLED_ROWS or self._taken_bytes >= _PICKLED_BYTES:
            self._pickle_taken()

    def _join_taken(self) -> None:
        alike: _ByForm = defaultdict(list)
        for feed, outputs, whole in self._taken:
            alike[whole, feed.row_form, row_form(outputs)].append((feed, outputs))
        self._taken = []
        for form, batches in alike.items():
            self._joined[form].append(_joined(batches))

    def _pickle_taken(self) -> None:
        self._join_taken()
        for (whole, *_), batches in self._joined.items():
            feed, outputs = _joined(batches)
            self._pickle(feed, series(outputs, self._columns), whole=whole)
        self._joined.clear()
        self._taken_rows, self._taken_bytes, self._batch_rows = 0, 0, 1

    def _pickle(self, feed: Feed, columns: Tensors, *, whole: bool) -> None:
        sampled = SampledRows(self._signature, feed.inputs(), whole, self._batch_rows)
        room, size = max(self._bytes_left, 0), sampled.bytes
        if size > room:
            kept = slice(len(sampled) * room // size)
            sampled, columns = sampled.only(kept), take(columns, kept)
        if len(sampled):
            self._bytes_left -= size
            self._pickled.append(pickle.dumps((sampled, columns), pickle.HIGHEST_PROTOCOL))


def _are_finite(outputs: Tensors) -> bool:
    for array in outputs.values():  # noqa: SIM110  # This runs for each batch, and `all` is slower.
        if np.count_nonzero(np.isfinite(array)) != array.size:
            return False
    return True


def _joined(batches: list[tuple[Feed, Tensors]]) -> tuple[Feed, Tensors]:
    if len(batches) == 1:
        return batches[0]
    feeds, outputs = zip(*batches, strict=True)
    return Feed.join(feeds), join(outputs)
