"""Reads many small files as one, so that they cost little more than their rows do."""

from collections.abc import Iterator, Sequence
from typing import Self

import msgspec
import numpy as np
import polars as pl

from nightgate_core.errors import InputError
from nightgate_training.tables.source import CHUNK_BYTES, PLACE, Source, numbered

# From this size on, a file's rows cost more than the calls into Polars that read them.
MAX_JOINED_FILE_BYTES = CHUNK_BYTES // 8


def group_small_files(sources: Sequence[Source]) -> list[list[Source]]:
    """Runs of small files with one shape, each of about a chunk. Any other file is alone."""
    groups: list[list[Source]] = []
    last_key, size = None, 0
    for source in sources:
        is_small = source.shape is not None and source.size <= MAX_JOINED_FILE_BYTES
        key = (type(source), source.shape, tuple(source.partition)) if is_small else None
        if key is None or key != last_key or size >= CHUNK_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(source)
        last_key, size = key, size + (source.size if is_small else 0)
    return groups


class JoinedSource(Source):
    """A group of small files as one chunk.

    It raises `InputError` at anything irregular, but cannot say where. The caller then reads the
    files one by one, each under its own conventions.
    """

    is_joined = True

    def __init__(self, sources: Sequence[Source]) -> None:
        first, self._sources = sources[0], sources
        super().__init__(first.path, msgspec.structs.replace(first.options, skip_bad_rows=False))
        self.may_group_with_points = first.may_group_with_points
        self._counts: list[int] = []

    @property
    def own_names(self) -> tuple[str, ...]:
        return self._sources[0].own_names

    def twin(self) -> Self:
        return type(self)([source.twin() for source in self._sources])

    def own_chunks(self, names: list[str]) -> Iterator[pl.DataFrame]:
        for source in self._sources:
            source.dropped.clear()
        if not (joined := type(self._sources[0]).join(self._sources, names)):
            raise InputError("These files are too irregular to be read together.")
        self._counts = joined.rows
        yield pl.DataFrame(joined.columns | {PLACE: numbered(1, sum(joined.rows))})

    def partition_cells(self, name: str, rows: int) -> pl.Series:
        values = pl.Series([source.partition[name] for source in self._sources], dtype=pl.String)
        return values.gather(np.arange(len(values)).repeat(self._counts))
