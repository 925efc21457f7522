"""What servers answered for rows that had an id, and the files that a store keeps that in.

Each writer adds to files of its own, so replicas need no lock. A file is a line of JSON that
states its format, and then blocks in MessagePack, each after its length and its CRC-32.
"""

import contextlib
import os
import re
import struct
import time
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from nightgate_core.buckets.connections import in_parallel
from nightgate_core.buckets.paths import BucketPath
from nightgate_core.files import flush
from nightgate_core.versions.deadlines import progress_callback
from nightgate_core.versions.formats import decode_stored

FORMAT = 1
_NAME = re.compile(r"([0-9]+)-[0-9a-f]{32}\.answers")  # The number is when it was begun.
_FRAME = struct.Struct("<II")
# A file is removed whole and read whole, so it must be neither long in time nor large.
_FILE_SECONDS, _FILE_BYTES = 3600, 64 << 20
# An object cannot be appended to, so it is uploaded again with each addition, while it is small.
_OBJECT_BYTES = 256 << 10


class AnswerBlock(Struct, frozen=True, gc=False):
    """One version's answers over about a second."""

    time: float
    version: int
    labels: tuple[str, ...]
    classes: tuple[str, ...]
    ids: bytes  # Little-endian 64-bit hashes, from `data.row_ids`.
    predictions: bytes  # Little-endian float32, as [rows, classes] or [rows, labels].


class _Header(Struct):
    format: int = FORMAT


class AnswerFiles(ABC):
    """Adds to, reads and removes one model's files of answers."""

    @property
    @abstractmethod
    def is_tidying_due(self) -> bool:
        """True before the first `append`, and about once an hour after it."""

    @abstractmethod
    def append(self, blocks: Sequence[AnswerBlock]) -> None: ...

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> list[AnswerBlock]: ...

    @abstractmethod
    def remove_before(self, moment: float) -> None: ...


class AnswerFolder(AnswerFiles):
    """The files in a folder on a disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._current: tuple[Path, float] | None = None  # With when it was begun.

    @property
    def is_tidying_due(self) -> bool:
        return not self._current or time.time() - self._current[1] > _FILE_SECONDS

    def append(self, blocks: Sequence[AnswerBlock]) -> None:
        """After a failure the next call begins a new file, so half a block is only ever last."""
        current, self._current = None if self.is_tidying_due else self._current, None
        if is_new := current is None:
            self._folder.mkdir(parents=True, exist_ok=True)
        now = time.time()
        path, begun = current or (self._folder / _new_name(now), now)
        # A file that someone has removed must not come back without its first line.
        with path.open("xb" if is_new else "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(_encode(blocks, is_first=is_new))
            file.flush()
            os.fsync(file.fileno())
            size = file.tell()
        if is_new:
            flush(self._folder)
        self._current = (path, begun) if size < _FILE_BYTES else None

    def names(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return sorted(
                path.name for path in self._folder.iterdir() if _NAME.fullmatch(path.name)
            )
        return []

    def read(self, name: str) -> list[AnswerBlock]:
        with contextlib.suppress(FileNotFoundError):
            return _decode(name, (self._folder / name).read_bytes())
        return []

    def remove_before(self, moment: float) -> None:
        for name in _ended_before(moment, self.names()):
            (self._folder / name).unlink(missing_ok=True)


class AnswerObjects(AnswerFiles):
    """The files in a bucket. They are small, so each of `names` stands for many."""

    def __init__(self, folder: BucketPath) -> None:
        self._folder = folder
        self._name, self._content, self._begun, self._tidied = "", b"", 0.0, 0.0
        self._groups: dict[str, list[str]] = {}

    @property
    def is_tidying_due(self) -> bool:
        return time.time() - self._tidied > _FILE_SECONDS

    def append(self, blocks: Sequence[AnswerBlock]) -> None:
        """A failure changes nothing here, so blocks that are offered again are stored once."""
        now = time.time()
        if len(self._content) > _OBJECT_BYTES or now - self._begun > _FILE_SECONDS:
            self._name, self._content, self._begun = _new_name(now), b"", now
        content = self._content + _encode(blocks, is_first=not self._content)
        (self._folder / self._name).write_bytes(content)
        self._content = content

    def names(self) -> list[str]:
        self._groups, room = {}, 0
        for name, size in self._sizes().items():
            if size > room:
                group, room = self._groups.setdefault(name, []), _FILE_BYTES
            group.append(name)
            room -= size
        return list(self._groups)

    def read(self, name: str) -> list[AnswerBlock]:
        note_progress = progress_callback()

        def read_one(name: str) -> list[AnswerBlock]:
            note_progress()
            with contextlib.suppress(FileNotFoundError):
                return _decode(name, (self._folder / name).read_bytes())
            return []

        parts = in_parallel(read_one, self._groups.get(name, [name]))
        return [block for blocks in parts for block in blocks]

    def remove_before(self, moment: float) -> None:
        """Names sort by time, so the listing stops at the first that is recent enough."""
        self._tidied, old = time.time(), []
        for page in self._folder.pages():
            names = list(filter(_NAME.fullmatch, page))
            old += (ended := _ended_before(moment, names))
            if len(ended) < len(names):
                break
        self._folder.unlink_all(old, progress_callback())

    def _sizes(self) -> dict[str, int]:
        files = self._folder.walk(progress_callback())
        return {name: e.size for name, e in files.items() if e.size and _NAME.fullmatch(name)}


def _new_name(now: float) -> str:
    return f"{now:.0f}-{uuid.uuid4().hex}.answers"


def _ended_before(moment: float, names: list[str]) -> list[str]:
    return [name for name in names if int(name.partition("-")[0]) + _FILE_SECONDS < moment]


def _encode(blocks: Sequence[AnswerBlock], *, is_first: bool) -> bytes:
    parts = [msgspec.json.encode(_Header()) + b"\n"] if is_first else []
    for content in map(msgspec.msgpack.encode, blocks):
        parts += [_FRAME.pack(len(content), zlib.crc32(content)), content]
    return b"".join(parts)


def _decode(name: str, file: bytes) -> list[AnswerBlock]:
    """The whole blocks. The last may be half written, or cut short by a crash."""
    blocks, decoder = [], msgspec.msgpack.Decoder(AnswerBlock)
    start = file.find(b"\n") + 1
    with contextlib.suppress(msgspec.DecodeError):
        decode_stored(file[:start], _Header, name, newest_format=FORMAT)
        rest = memoryview(file)[start:]
        while len(rest) >= _FRAME.size:
            size, checksum = _FRAME.unpack_from(rest)
            content, rest = rest[_FRAME.size :][:size], rest[_FRAME.size + size :]
            if zlib.crc32(content) != checksum:
                break
            blocks.append(decoder.decode(content))
    return blocks
