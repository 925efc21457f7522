"""What every file format gives the reader: named columns of raw cells, a chunk at a time."""

import abc
import contextlib
import copy
import functools
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple, Self, cast
from urllib.parse import unquote

import polars as pl

from nightgate_core.errors import InputError
from nightgate_training.config.read_options import ReadOptions

PLACE = "\0place"  # A column in each chunk: the line, row or record that a row came from.
CHUNK_BYTES = 8 << 20  # Large enough to hide the cost of a call into Polars, on wide tables too.
GZIP_MAGIC = b"\x1f\x8b"
_GZIP_RATIO = 8  # About how much a table grows when it is unpacked.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# More faulty rows than this are no accident: they are data that is being read the wrong way.
_MAX_STRAY_ROWS, _MAX_STRAY_SHARE = 3, 0.001


class Joined(NamedTuple):
    """The cells of several files, and how many rows each of them gave."""

    columns: dict[str, pl.Series]
    rows: list[int]


class Source(abc.ABC):
    """One file of a table. Each format is a subclass, which gives `own_names` and `own_chunks`.

    A folder such as `region=north` on the file's path adds a column to those of the file.
    """

    unit = "line"
    is_sparse = False  # Whether a row says that a cell is missing by not naming its column.
    is_joined = False  # Whether it stands for several files, whose conventions may differ.
    # Whether `1.234` may be a thousand and more, as it is where commas mark decimals.
    may_group_with_points = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options
        self.notes: list[str] = []
        self.dropped: Counter[str] = Counter()  # By reason, in the latest pass.
        self.first_dropped: dict[str, int] = {}
        # These two are known once the names have been read.
        self.containers: set[str] = set()  # Columns whose fields are columns too.
        self.index_names: set[str] = set()  # Columns in which pandas stored its index.

    @property
    @abc.abstractmethod
    def own_names(self) -> tuple[str, ...]:
        """The columns that are in the file itself."""

    @abc.abstractmethod
    def own_chunks(self, names: list[str]) -> Iterator[pl.DataFrame]:
        """These of its own columns, and `PLACE`. Cells are text unless the format has types."""

    @property
    def shape(self) -> Hashable:
        """Small files with equal shapes can be read together by `join`. None if this cannot."""
        return None

    @classmethod
    def join(cls, sources: Sequence[Self], names: list[str]) -> Joined | None:
        """These columns of several small files. None if they must be read one by one."""
        return None

    @cached_property
    def size(self) -> int:
        """About how many bytes its cells take."""
        return self.path.stat().st_size * (_GZIP_RATIO if self.path.suffix == ".gz" else 1)

    @cached_property
    def partition(self) -> dict[str, str | None]:
        """The columns that its folders give it, with their values."""
        folders = (part.partition("=") for part in self.path.absolute().parts[:-1])
        return {
            unquote(name): None if value == _NULL_PARTITION else unquote(value)
            for name, equals, value in folders
            if name and equals and folded(unquote(name)) not in map(folded, self.own_names)
        }

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.own_names, *self.partition)

    def chunks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The named columns, `PLACE`, and perhaps other columns."""
        own = [name for name in names if name not in self.partition]
        added = [name for name in names if name in self.partition]
        # Some formats cannot count their rows without reading a column.
        for chunk in self.own_chunks(own or [self.own_names[0]]):
            yield chunk.hstack([self.partition_cells(n, len(chunk)).alias(n) for n in added])

    def partition_cells(self, name: str, rows: int) -> pl.Series:
        return pl.Series([self.partition[name]], dtype=pl.String).new_from_index(0, rows)

    @cached_property
    def _folded_names(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(folded(name), []).append(name)
        return found

    def find(self, name: str) -> str | None:
        """This file's spelling of a column's name."""
        alike = self._folded_names.get(folded(name), [])
        return alike[0] if len(alike) == 1 else name if name in alike else None

    def twin(self) -> Self:
        """The same file, with counts of its own, for a look at it in the middle of a pass."""
        twin = copy.copy(self)
        twin.dropped, twin.first_dropped = Counter(), {}
        return twin

    def number(self, place: int) -> int:
        """The number under which a user finds the line, row or record at `place`."""
        return place

    def at(self, place: int) -> str:
        return f"{self.path}, {self.unit} {self.number(place)}"

    def drop(self, reason: str, places: Sequence[int]) -> None:
        self.dropped[reason] += len(places)
        self.first_dropped.setdefault(reason, self.number(places[0]))

    def reject(self, places: Sequence[int], fault: str, *, among: int) -> None:
        """Stops at the bad rows of a chunk of `among` rows, or counts them if the user asked."""
        if not self.options.skip_bad_rows:
            raise InputError(f"{self.at(places[0])}: {fault} {skip_advice(len(places), among)}")
        self.drop("unreadable", places)

    @contextlib.contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """The file as text, in which every kind of line end reads as a line feed."""
        encoding = self.options.encoding
        with open_bytes(self.path) as stream:
            # The wrapper must outlive the error, because it closes the stream when it goes.
            text = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
            try:
                yield text
            except UnicodeError as error:
                raise InputError(
                    f"{self.at(_line_of(error, stream))} is not {encoding} text. Correct that "
                    "line, or if the whole file has another encoding, name it, such as "
                    "--encoding cp1252 or --encoding utf-16."
                ) from error


def _line_of(error: UnicodeError, stream: IO[bytes]) -> int:
    """The error counts bytes within the piece that was read last."""
    if not isinstance(error, UnicodeDecodeError):
        return 1
    left, line = stream.tell() - len(error.object) + error.start, 1
    stream.seek(0)
    while left > 0 and (piece := stream.read(min(left, CHUNK_BYTES))):
        left, line = left - len(piece), line + piece.count(b"\n")
    return line


def skip_advice(faulty: int, rows: int) -> str:
    """Offers to leave rows out only when there are so few that no good data can be among them."""
    if faulty == rows:
        return "No row in this part of the file can be read."
    if faulty <= max(_MAX_STRAY_ROWS, _MAX_STRAY_SHARE * rows):
        return "--skip-bad-rows leaves such rows out."
    return f"{faulty:,} of {rows:,} rows in this part of the file are like it."


def numbered(first: int, rows: int) -> pl.Series:
    """The `PLACE` column of rows that follow one another."""
    return pl.int_range(first, first + rows, eager=True).alias(PLACE)


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            is_gzip = file.peek(3).startswith(GZIP_MAGIC + b"\x08")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzip else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut short or damaged: {error}.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


@functools.lru_cache(maxsize=1 << 14)  # Each of many files has the same names.
def folded(name: str) -> str:
    """Names match whatever their letter case, and whatever stands between their words."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
