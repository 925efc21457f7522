"""Summarises a signature's live outputs and samples its inputs, many batches at a time."""

import time
from collections import defaultdict
from itertools import groupby

import numpy as np

from nightgate_core.packing import Packing
from nightgate_core.rows import join, row_count, take
from nightgate_core.runtime import DEFAULT_SIGNATURE
from nightgate_core.sketch import Sketch, merge_into, series
from nightgate_core.tensors import Array, Tensors
from nightgate_serving.messages import Habit, Observation, Piece

# Every output is counted, but only this many rows go on to be replayed. Ordinary traffic stays
# under the rate, and so does a burst after a quiet spell.
SAMPLED_ROWS_A_SECOND = 1000
MAX_SAMPLED_BURST = 10_000
_SPARE_ROWS = 500  # Held beyond the allowance, so that there is a choice.
_MAX_SAMPLE_BYTES = 16 << 20
_MAX_INTACT_BYTES = 1 << 20
_MAX_PENDING_BYTES = 4 << 20
_BYTES_A_BATCH = 1000  # What holding on to one costs, apart from its values.
_MAX_LOOSE_BATCHES = 64
_MAX_FAILED_ROWS = 1000
_MAX_HABITS = 64


class Observer:
    def __init__(
        self,
        model: str,
        version: int,
        signature: str,
        packing: Packing | None,
        columns: tuple[str, ...],
    ) -> None:
        self._subject = (model, version, signature)
        self._prefix = "" if signature == DEFAULT_SIGNATURE else f"{signature}/"
        self._packing, self._columns = packing, columns
        self._seen = Observation(*self._subject)
        self._pending: list[tuple[Tensors, Tensors]] = []
        self._unsampled: list[Tensors] = []
        self._pending_rows = self._compacted = self._loose_batches = 0
        self._pending_bytes = self._sample_bytes = self._sample_rows = self._failed_rows = 0
        self._allowance, self._allowed_at = float(MAX_SAMPLED_BURST), time.monotonic()
        self._random = np.random.default_rng()

    def note(self, habit: Habit) -> None:
        habits = self._seen.habits
        habits.add(habit if len(habits) < _MAX_HABITS else Habit())

    def answered(self, feed: Tensors, outputs: Tensors, request_bytes: int) -> None:
        rows = row_count(feed)
        has_plenty = self._pending_rows > self._allowance + _SPARE_ROWS
        if has_plenty and rows and rows == row_count(outputs) and _is_finite(outputs):
            # Inputs that are let go at once are still in the processor's cache for the next ones.
            self._unsampled.append(outputs)
        else:
            self._pending.append((feed, outputs))
            self._pending_rows += rows or 1
            self._pending_bytes += request_bytes
        self._pending_bytes += _BYTES_A_BATCH
        for array in outputs.values():
            self._pending_bytes += array.nbytes
        self._loose_batches += 1
        if self._pending_bytes > _MAX_PENDING_BYTES:
            self._digest()
        elif self._loose_batches == _MAX_LOOSE_BATCHES:
            self._compact()

    def failed(self, feed: Tensors) -> None:
        """The previous version may be able to answer these."""
        if feed and (rows := row_count(feed)) != 0 and self._failed_rows < _MAX_FAILED_ROWS:
            piece = self._piece(feed if rows else _stacked(feed), whole=not rows)
            kept = np.arange(min(len(piece), _MAX_FAILED_ROWS))
            self._failed_rows += len(kept)
            self._keep(piece.only(kept), {})

    def collect(self) -> Observation | None:
        self._digest()
        seen, self._seen = self._seen, Observation(*self._subject)
        self._sample_bytes = self._sample_rows = self._failed_rows = 0
        return seen if seen.habits or seen.samples or seen.sketches else None

    def _compact(self) -> None:
        """Joins batches as they come, because joining a thousand at once holds up callers."""
        self._loose_batches = 0
        self._unsampled = _joined_alike(self._unsampled)
        recent = self._pending[self._compacted : -1]  # The last may yet be wanted as it came.
        if (
            len(recent) > 1
            and _is_rows(*recent[0])
            and (len({self._kind(*batch) for batch in recent}) == 1)
        ):
            feeds, answers = zip(*recent, strict=True)
            self._pending[self._compacted : -1] = [(join(feeds), join(answers))]
        self._compacted = max(len(self._pending) - 1, 0)

    def _kind(self, feed: Tensors, outputs: Tensors) -> object:
        return tuple(outputs) if self._packing else _form(feed, outputs)

    def _digest(self) -> None:
        pending, unsampled = self._pending, self._unsampled
        self._pending, self._unsampled, self._pending_rows, self._pending_bytes = [], [], 0, 0
        self._compacted = self._loose_batches = 0
        for outputs in _joined_alike(unsampled):
            self._sketch(series(outputs, self._columns))
        now = time.monotonic()
        earned = (now - self._allowed_at) * SAMPLED_ROWS_A_SECOND
        self._allowance, self._allowed_at = min(self._allowance + earned, MAX_SAMPLED_BURST), now
        if not pending:
            return
        alike: dict[object, list[tuple[Tensors, Tensors]]] = defaultdict(list)
        for batch in pending:
            alike[self._kind(*batch)].append(batch)
        for batches in alike.values():
            self._digest_alike(batches)
        if not self._packing and not self._seen.intact:
            intact = self._piece(_stacked(pending[-1][0]), whole=True)
            if intact.inputs and intact.bytes <= _MAX_INTACT_BYTES:
                self._seen.intact = intact

    def _digest_alike(self, batches: list[tuple[Tensors, Tensors]]) -> None:
        feeds, answers = zip(*batches, strict=True)
        whole = not self._packing and not _is_rows(feeds[0], answers[0])
        outputs = join([_stacked(answer) for answer in answers] if whole else answers)
        columns = series(outputs, self._columns)
        sketches = self._sketch(columns)
        if feeds[0] and self._allowance >= 1 and self._sample_rows < MAX_SAMPLED_BURST:
            feed = join([_stacked(feed) for feed in feeds] if whole else feeds)
            broken = any(sketch.non_finite for sketch in sketches.values())
            chosen = self._choose(row_count(feed) or 0, columns if broken else {})
            self._allowance -= len(chosen)
            self._keep(self._piece(take(feed, chosen), whole=whole), take(columns, chosen))

    def _sketch(self, columns: Tensors) -> dict[str, Sketch]:
        sketches = {self._prefix + name: Sketch(values) for name, values in columns.items()}
        merge_into(self._seen.sketches, sketches)
        return sketches

    def _choose(self, rows: int, columns: Tensors) -> Array:
        """Rows with a non-finite value in `columns` get up to half of the places."""
        places = int(self._allowance)
        if rows <= places:
            return np.arange(rows)
        broken = np.zeros(rows, bool)
        for values in columns.values():
            broken |= ~np.isfinite(values)
        first = np.flatnonzero(broken)[: places // 2]
        return np.union1d(first, self._random.choice(rows, places - len(first), replace=False))

    def _piece(self, feed: Tensors, *, whole: bool) -> Piece:
        return Piece(self._subject[2], self._packing.unpack(feed) if self._packing else feed, whole)

    def _keep(self, piece: Piece, columns: Tensors) -> None:
        room, size = _MAX_SAMPLE_BYTES - self._sample_bytes, piece.bytes
        if size > room:
            kept = np.arange(len(piece) * max(room, 0) // size)
            piece, columns, size = piece.only(kept), take(columns, kept), room
        if len(piece):
            self._sample_bytes += size
            self._sample_rows += len(piece)
            self._seen.samples.append((piece, columns))


def _joined_alike(answers: list[Tensors]) -> list[Tensors]:
    return [join(list(alike)) for _, alike in groupby(answers, lambda each: _form({}, each))]


def _is_finite(outputs: Tensors) -> bool:
    return all(np.isfinite(array).all() for array in outputs.values() if not array.dtype.hasobject)


def _is_rows(feed: Tensors, outputs: Tensors) -> bool:
    rows = row_count(feed)
    return bool(rows) and rows == row_count(outputs)


def _form(feed: Tensors, outputs: Tensors) -> object:
    """Batches of one form can be joined."""
    shapes = [array.shape for array in (*feed.values(), *outputs.values())]
    if len({shape[:1] for shape in shapes}) == 1 and shapes[0][:1] > (0,):
        return True, *feed, *outputs, *[shape[1:] for shape in shapes]
    return False, *feed, *outputs, *shapes


def _stacked(tensors: Tensors) -> Tensors:
    return {name: array[None] for name, array in tensors.items()}
