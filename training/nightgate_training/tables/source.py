"""What every file format gives the reader: named columns of raw cells, a chunk at a time."""

import abc
import contextlib
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, cast

import polars as pl

from nightgate_core.errors import InputError
from nightgate_training.config.read_options import ReadOptions

PLACE = "\0place"  # A column in each chunk: the line, row or record that a row came from.
CHUNK_BYTES = 8 << 20  # Large enough to hide the cost of a call into Polars, on wide tables too.
SKIP_ADVICE = "--skip-bad-rows leaves such rows out."
GZIP_MAGIC = b"\x1f\x8b"


class Source(abc.ABC):
    """One file."""

    unit = "line"
    is_sparse = False  # Whether a row says that a cell is missing by not naming its column.
    # Whether `1.234` may be a thousand and more, as it is where commas mark decimals.
    may_group_with_points = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.options = options
        self.notes: list[str] = []
        self.dropped: Counter[str] = Counter()  # By reason, in the latest pass.
        self.first_dropped: dict[str, int] = {}

    @property
    @abc.abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @abc.abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The named columns and `PLACE`. Cells are text unless the format has types."""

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

    def at(self, place: int) -> str:
        return f"{self.path}, {self.unit} {place}"

    def drop(self, reason: str, places: Sequence[int]) -> None:
        self.dropped[reason] += len(places)
        self.first_dropped.setdefault(reason, places[0])

    def reject(self, place: int, fault: str) -> None:
        """Stops at a bad row, or counts it if the user asked for that."""
        if not self.options.skip_bad_rows:
            raise InputError(f"{self.at(place)}: {fault} {SKIP_ADVICE}")
        self.drop("unreadable", [place])

    @contextlib.contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Every kind of line end reads as a line feed."""
        encoding = self.options.encoding
        with open_bytes(self.path) as stream:
            try:
                yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
            except UnicodeError as error:
                raise InputError(
                    f"{self.path} is not {encoding} text ({error}). Save it as UTF-8, or name its "
                    "encoding, such as --encoding cp1252 or --encoding utf-16."
                ) from error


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


def folded(name: str) -> str:
    """Names match whatever their letter case, and whatever stands between their words."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def shown(value: object) -> str:
    """A cell in a message: quoted, with control characters escaped, and short."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str], limit: int = 30) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(shown, names[:limit])) + more
