"""Writes the output of `predict` and `convert`. A file appears whole or not at all."""

import contextlib
import gzip
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, cast

import polars as pl

from nightgate_core.buckets import mirror
from nightgate_core.buckets.paths import BucketPath, Location
from nightgate_core.errors import InputError
from nightgate_core.files import replacing

_GZIP_LEVEL = 3  # Three times the speed of the default, for a tenth more bytes.
_FORMULA = r"^[-+=@\t\r](?s:.)"
_SIGNED_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@contextlib.contextmanager
def open_output(path: Location | None, inputs: Sequence[Path]) -> Iterator[IO[bytes]]:
    """Standard output if there is no `path`. A name that ends in `.gz` is compressed."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if path.is_dir():
        raise InputError(f"--output {path} is a directory. Name a file.")
    if isinstance(path, BucketPath):
        is_input = path in map(mirror.origin, inputs)
    else:
        is_input = path.exists() and any(map(path.samefile, inputs))
    if is_input:
        raise InputError(f"--output {path} is one of the files being read. Name another.")
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(_staged(path))
        try:
            stream: IO[bytes] = stack.enter_context(target.open("wb"))
        except OSError as error:
            raise InputError(f"Cannot write to {path}: {error.strerror}.") from error
        if path.suffix == ".gz":
            packed = gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0)
            stream = cast(IO[bytes], stack.enter_context(packed))
        yield stream


@contextlib.contextmanager
def _staged(path: Location) -> Iterator[Path]:
    """A local file to write to, which becomes `path` if the block finishes."""
    if isinstance(path, BucketPath):
        yield (scratch := mirror.new_folder() / "output")
        with path.connection.patiently():
            path.upload(scratch)
    elif path.exists() and not path.is_file():  # A pipe or /dev/null must not be replaced.
        yield path
    else:
        with replacing(path.resolve()) as scratch:
            yield scratch


def as_csv(frame: pl.DataFrame) -> bytes:
    """The rows, without a header. No text in them runs as a formula in a spreadsheet."""
    columns = [_inert(cells) if cells.dtype == pl.String else cells for cells in frame]
    return pl.DataFrame(columns).write_csv(include_header=False).encode()


def csv_header(names: Sequence[str]) -> bytes:
    return as_csv(pl.DataFrame([list(names)], orient="row"))


def _inert(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(_FORMULA)
    if not is_formula.any():
        return text
    is_formula &= ~text.str.contains(_SIGNED_NUMBER)
    return (
        pl.select(pl.when(is_formula).then("'" + text).otherwise(text)).to_series().alias(text.name)
    )
