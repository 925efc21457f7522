"""What servers answered for rows that had an id, and the files that a directory keeps that in.

Each writer appends to files of its own, so replicas need no lock. A file is a line of JSON that
states its format, and then blocks in MessagePack, each after its length and its CRC-32.
"""

import contextlib
import os
import re
import struct
import time
import uuid
import zlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from nightgate_core.files import flush
from nightgate_core.versions.formats import decode_stored

FORMAT = 1
_NAME = re.compile(r"([0-9]+)-[0-9a-f]{32}\.answers")  # The number is when it was begun.
_FRAME = struct.Struct("<II")
# A file is removed whole and read whole, so it must be neither long in time nor large.
_FILE_SECONDS, _FILE_BYTES = 3600, 64 << 20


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


class AnswerFolder:
    """Appends to, reads and removes the files in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._current: tuple[Path, float] | None = None  # With when it was begun.

    @property
    def needs_new_file(self) -> bool:
        return not self._current or time.time() - self._current[1] > _FILE_SECONDS

    def append(self, blocks: Sequence[AnswerBlock]) -> None:
        """After a failure the next call begins a new file, so half a block is only ever last."""
        current, self._current = None if self.needs_new_file else self._current, None
        parts = []
        if is_new := current is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            parts.append(msgspec.json.encode(_Header()) + b"\n")
        now = time.time()
        path, begun = current or (self._folder / f"{now:.0f}-{uuid.uuid4().hex}.answers", now)
        for content in map(msgspec.msgpack.encode, blocks):
            parts += [_FRAME.pack(len(content), zlib.crc32(content)), content]
        # A file that someone has removed must not come back without its first line.
        with path.open("xb" if is_new else "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.writelines(parts)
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
        """The whole blocks. The last may be half written, or cut short by a crash."""
        blocks, decoder = [], msgspec.msgpack.Decoder(AnswerBlock)
        with (
            contextlib.suppress(FileNotFoundError, msgspec.DecodeError),
            (self._folder / name).open("rb") as file,
        ):
            decode_stored(file.readline(), _Header, name, newest_format=FORMAT)
            rest = memoryview(file.read())
            while len(rest) >= _FRAME.size:
                size, checksum = _FRAME.unpack_from(rest)
                content, rest = rest[_FRAME.size :][:size], rest[_FRAME.size + size :]
                if zlib.crc32(content) != checksum:
                    break
                blocks.append(decoder.decode(content))
        return blocks

    def remove_before(self, moment: float) -> None:
        for name in self.names():
            if int(name.partition("-")[0]) + _FILE_SECONDS < moment:
                (self._folder / name).unlink(missing_ok=True)
