"""Reads a Delta Lake table as of one commit, without the rows that were deleted by then."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from nightgate_core.buckets import mirror
from nightgate_core.buckets.paths import BucketPath
from nightgate_core.errors import InputError
from nightgate_training.config.read_options import ReadOptions
from nightgate_training.tables.nested import NestedSource
from nightgate_training.tables.source import PLACE, numbered

DELTA_LOG = "_delta_log"
_CHUNK_ROWS = 20_000


def newest_commit(table: Path) -> Path:
    """This file stands for the table. It never changes, and any write makes a newer one."""
    if not (commits := sorted((table / DELTA_LOG).glob("[0-9]" * 20 + ".json"))):
        raise InputError(f"{table} is a Delta table with no commit in {DELTA_LOG}.")
    return commits[-1]


class DeltaSource(NestedSource):
    """A whole Delta table. It is opened by the log file of one commit, and `path` is its folder."""

    unit = "row"

    def __init__(self, commit: Path, options: ReadOptions) -> None:
        super().__init__(commit.parent.parent, options)
        if not commit.stem.isdecimal():
            raise InputError(f"{commit} is part of a Delta table's log. Name {self.path}.")
        self._version = int(commit.stem)
        if isinstance(mirror.origin(self.path), BucketPath):
            self._download()

    def _download(self) -> None:
        """The log, and the files that are current. Those that were replaced stay in the bucket."""
        from deltalake import DeltaTable

        mirror.fill([*(self.path / DELTA_LOG).rglob("*"), *self.path.rglob("deletion_vector_*")])
        with self._explained():
            uris = DeltaTable(self.path, version=self._version).file_uris()
        names = {unquote(uri.rpartition("/")[2]) for uri in uris}
        mirror.fill(path for path in self.path.rglob("*") if path.name in names)

    @cached_property
    def own_names(self) -> tuple[str, ...]:
        with self._scan() as scan:
            return self.flatten(scan.collect_schema())

    def own_chunks(self, names: list[str]) -> Iterator[pl.DataFrame]:
        first = 1
        with self._scan() as scan:
            wanted = scan.select(self.stored_names(names))
            for batch in wanted.collect_batches(chunk_size=_CHUNK_ROWS):
                yield pl.DataFrame(
                    self.selected(batch, names) | {PLACE: numbered(first, len(batch))}
                )
                first += len(batch)

    @contextlib.contextmanager
    def _scan(self) -> Iterator[pl.LazyFrame]:
        with self._explained():
            yield pl.scan_delta(str(self.path.absolute()), version=self._version)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from deltalake.exceptions import DeltaError  # Slow to import.

        try:
            yield
        except (DeltaError, pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"Cannot read the Delta table {self.path}: {cause}") from error
