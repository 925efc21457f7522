"""Parquet."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl

from nightgate_core.errors import InputError
from nightgate_training.tables.source import CHUNK_BYTES, PLACE, Source

_BYTES_A_CELL = 8


class ParquetSource(Source):
    unit = "row"

    @cached_property
    def names(self) -> tuple[str, ...]:
        with self._scan() as scan:
            return tuple(scan.collect_schema().names())

    def chunks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        rows = max(CHUNK_BYTES // (_BYTES_A_CELL * len(self.names)), 1000)
        with self._scan() as scan:
            wanted = scan.with_row_index(PLACE, offset=1).select(*names, PLACE)
            yield from wanted.collect_batches(chunk_size=min(rows, 50_000))

    @contextlib.contextmanager
    def _scan(self) -> Iterator[pl.LazyFrame]:
        try:
            yield pl.scan_parquet(self.path.absolute(), glob=False, hive_partitioning=False)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.path} is cut short, or is not Parquet: {cause}") from error
