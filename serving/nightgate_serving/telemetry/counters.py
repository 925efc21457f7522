"""Counters in a mapped file for each worker, so that any process can add them up.

A file has the cells at its start, and from a fixed offset a line of JSON for each series.
"""

import bisect
import mmap
import os
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import orjson

from nightgate_core.data.tensors import Array

Series = tuple[str, tuple[tuple[str, str], ...]]  # A name and its labels.

BUCKETS = tuple(10 * 1.8**power for power in range(33))  # TensorFlow Serving's.
_CELL_BYTES = 8
_CAPACITY_BYTES = 64 << 20  # Address space only: the file is sparse.


class LatencyHistogram:
    """A Prometheus histogram. A cell for each bucket, one for larger values, and the sum."""

    __slots__ = ("_cells",)

    def __init__(self, cells: "memoryview[float]") -> None:
        self._cells = cells

    def add(self, value: float) -> None:
        cells = self._cells
        cells[bisect.bisect_left(BUCKETS, value)] += 1
        cells[-1] += value

    def add_all(self, values: list[float]) -> None:
        """Quick when all are in one bucket, as the latencies of one batch mostly are."""
        cells, lowest = self._cells, bisect.bisect_left(BUCKETS, min(values))
        if lowest == bisect.bisect_left(BUCKETS, max(values)):
            cells[lowest] += len(values)
        else:
            for value in values:
                cells[bisect.bisect_left(BUCKETS, value)] += 1
        cells[-1] += sum(values)


class Counters:
    """Writes to an open file, carrying on from the counts of any earlier writer.

    Make series on the event loop only. Each series then needs one writer at a time.
    """

    def __init__(self, file: int) -> None:
        self._file = file
        places, self._index_bytes = _read_index(file)
        os.truncate(file, _CAPACITY_BYTES + self._index_bytes)
        self._cells = memoryview(mmap.mmap(file, _CAPACITY_BYTES)).cast("d")
        self._series = {series: self._cells[place] for series, place in places.items()}
        self._used = max((place.stop for place in places.values()), default=0)

    def counter(self, name: str, **labels: str) -> "memoryview[float]":
        """Add to its only cell."""
        return self._allocate((name, tuple(labels.items())), 1)

    def histogram(self, name: str, **labels: str) -> LatencyHistogram:
        return LatencyHistogram(self._allocate((name, tuple(labels.items())), len(BUCKETS) + 2))

    def _allocate(self, series: Series, size: int) -> "memoryview[float]":
        if series not in self._series:
            start, blank = self._used, bytes(size * _CELL_BYTES)
            self._used += size
            try:
                # Touching a mapped page that a full disk cannot back would kill the process.
                os.pwrite(self._file, blank, start * _CELL_BYTES)
                line = orjson.dumps([*series, start, size]) + b"\n"
                if os.pwrite(self._file, line, _CAPACITY_BYTES + self._index_bytes) == len(line):
                    self._index_bytes += len(line)
                self._series[series] = self._cells[start : self._used]
            except OSError:
                return memoryview(bytearray(blank)).cast("d")
        return self._series[series]


def _read_index(file: int) -> tuple[dict[Series, slice], int]:
    """Each series' cells, and the length of the index without any line that is half written."""
    content = os.pread(file, max(os.fstat(file).st_size - _CAPACITY_BYTES, 0), _CAPACITY_BYTES)
    content = content[: content.rfind(b"\n") + 1]
    places = {
        (name, tuple(map(tuple, labels))): slice(start, start + size)
        for name, labels, start, size in map(orjson.loads, content.splitlines())
    }
    return places, len(content)


def read_totals(files: Iterable[int]) -> dict[Series, Array]:
    """Each series, summed over the files."""
    parts: dict[Series, list[Array]] = defaultdict(list)
    for file in files:
        places = _read_index(file)[0]
        used = max((place.stop for place in places.values()), default=0)
        cells = np.frombuffer(os.pread(file, used * _CELL_BYTES, 0))
        for series, place in places.items():
            parts[series].append(cells[place])
    return {series: np.sum(arrays, axis=0) for series, arrays in sorted(parts.items())}
