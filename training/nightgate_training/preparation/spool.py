"""Keeps encoded rows in a temporary file, the spool, so that a table need not fit in memory.

Training rows are dealt into piles like cards. Each pile is then a fair sample of the whole table,
however that was sorted, and is small enough to shuffle in memory.
"""

import itertools
import os
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from nightgate_core.data.tensors import Array

PILE_BYTES = 32 << 20
FOLDS = 5


class Segment(Struct, frozen=True):
    """A run of rows in the spool."""

    start: int  # In rows.
    rows: int


class Spool(Struct, frozen=True):
    """Says where the training, validation and gate rows are in the spool's file.

    The file has no name, so that a killed run leaves nothing behind. Methods take its descriptor.
    For an ensemble, each encoded row is followed by its fold.
    """

    width: int
    piles: tuple[Segment, ...]
    validation: Segment
    gate: Segment

    @staticmethod
    def sized(width: int, training: int, validation: int, gate: int, workers: int) -> "Spool":
        count = workers * -(-training * width * 4 // (PILE_BYTES * workers))
        sizes = [len(range(pile, training, count)) for pile in range(count)] + [validation, gate]
        segments = list(map(Segment, itertools.accumulate(sizes, initial=0), sizes))
        return Spool(width, tuple(segments[:-2]), segments[-2], segments[-1])

    @property
    def training_rows(self) -> int:
        return sum(pile.rows for pile in self.piles)

    def shortened(self, training: int, validation: int, gate: Segment) -> "Spool":
        """A view of only the training rows that were dealt first, and the first validation rows."""
        count = len(self.piles)
        piles = (Segment(p.start, len(range(i, training, count))) for i, p in enumerate(self.piles))
        return Spool(self.width, tuple(piles), Segment(self.validation.start, validation), gate)

    def share(self, worker: int, workers: int) -> tuple[Segment, ...]:
        return self.piles[worker::workers]

    def read(self, file: int, segment: Segment) -> Array:
        content = os.pread(file, segment.rows * self.width * 4, segment.start * self.width * 4)
        return np.frombuffer(content, np.float32).reshape(segment.rows, self.width)

    def read_all(self, file: int) -> Array:
        """The training rows at once."""
        return np.concatenate([self.read(file, pile) for pile in self.piles])

    def deal(self, file: int, dealt: int, rows: Array) -> None:
        """Writes rows to the piles in turn. `dealt` is the number of rows before these."""
        count = len(self.piles)
        for turn in range(min(count, len(rows))):
            place, pile = divmod(dealt + turn, count)
            write_rows(file, self.piles[pile].start + place, rows[turn::count])


def write_rows(file: int, start: int, rows: Array) -> None:
    content = np.ascontiguousarray(rows, np.float32).reshape(-1).view(np.uint8)
    offset = start * rows.shape[1] * 4
    while len(content):  # A full disk first shows as a short write.
        written = os.pwrite(file, content.data, offset)
        content, offset = content[written:], offset + written


class RowStream:
    """Piles of training rows as an endless stream, shuffled anew for each pass.

    It can be read from any place, which lets a run resume.
    """

    def __init__(
        self, sizes: Sequence[int], load: Callable[[int], Array], seed: Sequence[int]
    ) -> None:
        """`load` gives the rows of a pile, by its place among the `sizes`."""
        self._sizes, self._load, self._seed = sizes, load, seed
        self._loaded: int | None = None
        self._content: Array = np.empty(0)
        self._order: Array = np.empty(0)
        self._start = self._end = 0

    @staticmethod
    def of_share(spool: Spool, file: int, worker: int, workers: int, seed: int) -> "RowStream":
        piles = spool.share(worker, workers)
        sizes = [pile.rows for pile in piles]
        return RowStream(sizes, lambda place: spool.read(file, piles[place]), (seed, worker))

    @staticmethod
    def of_rows(rows: Array, seed: Sequence[int]) -> "RowStream":
        return RowStream([len(rows)], lambda _: rows, seed)

    def read(self, start: int, out: Array) -> None:
        """Fills `out` with the rows from place `start` on."""
        while len(out):
            if not self._start <= start < self._end:
                self._turn_to(start)
            chosen = self._order[start - self._start :][: len(out)]
            self._content.take(chosen, axis=0, out=out[: len(chosen)], mode="clip")
            start, out = start + len(chosen), out[len(chosen) :]

    def _turn_to(self, place: int) -> None:
        epoch = place // sum(self._sizes)
        self._end = epoch * sum(self._sizes)
        for pile in np.random.default_rng([*self._seed, 0, epoch]).permutation(len(self._sizes)):
            self._start, self._end = self._end, self._end + self._sizes[pile]
            if place < self._end:
                break
        if pile != self._loaded:
            self._loaded, self._content = pile, self._load(pile)
        random = np.random.default_rng([*self._seed, 1, self._start])
        self._order = random.permutation(self._sizes[pile])
