"""Durable writes, copies, locks and content hashes of local files."""

import contextlib
import fcntl
import hashlib
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from msgspec import Struct

_CHUNK_BYTES = 1 << 20


class Checksum(Struct, frozen=True):
    """A file's size and hash, which show whether a copy is whole."""

    bytes: int
    sha256: str


def files_under(folder: Path) -> dict[str, Path]:
    """Every file by its relative name. Links are followed and an unreadable folder raises."""

    def fail(error: OSError) -> None:
        raise error

    found = (
        Path(parent, name)
        for parent, _, names in os.walk(folder, onerror=fail, followlinks=True)
        for name in names
    )
    return {path.relative_to(folder).as_posix(): path for path in sorted(found)}


def checksum(path: Path, on_progress: Callable[[], None] = lambda: None) -> Checksum:
    digest, size = hashlib.sha256(), 0
    for chunk in _chunks(path, on_progress):
        digest.update(chunk)
        size += len(chunk)
    return Checksum(size, digest.hexdigest())


def copy_file(source: Path, target: Path, on_progress: Callable[[], None]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        file.writelines(_chunks(source, on_progress))


def _chunks(path: Path, on_progress: Callable[[], None]) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            on_progress()
            yield chunk


def open_locked(path: Path, *, wait: bool = False) -> IO[str]:
    """The lock lasts until the file is closed, or its process ends in any way.

    Without `wait`, raises `BlockingIOError` if another process holds it.
    """
    file = path.open("a+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        file.close()
        raise
    return file


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        # SMB and many FUSE mounts cannot flush a directory, and its change has been made anyway.
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise
    finally:
        os.close(descriptor)


def flush_tree(folder: Path, on_progress: Callable[[], None]) -> None:
    for path in (*folder.rglob("*"), folder):
        flush(path)
        on_progress()


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write to. It becomes `path` only if the block finishes."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    flush(path.parent)
