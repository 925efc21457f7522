"""Where the manager keeps what its replacement would need in order to carry on."""

import os
import struct
import tempfile
import zlib

_HEADER = struct.Struct("<QQI")  # A serial number, and the content's length and checksum.


class SavedState:
    """Two files with no name, which the master opens and every manager inherits.

    On Linux they are in memory, so neither a full disk nor a tmp cleaner can take them away. They
    are written in turn, so that a manager killed in mid-write leaves the one before whole.
    """

    def __init__(self) -> None:
        self._files = [unnamed_file(), unnamed_file()]
        self._serial = 0

    def load(self) -> bytes | None:
        """Call it before `save`."""
        self._serial, content = max(filter(None, map(_read, self._files)), default=(0, None))
        return content

    def save(self, content: bytes) -> None:
        header = _HEADER.pack(self._serial + 1, len(content), zlib.crc32(content))
        os.pwrite(self._files[self._serial % 2], header + content, 0)
        self._serial += 1


def _read(file: int) -> tuple[int, bytes] | None:
    serial, length, checksum = _HEADER.unpack(
        os.pread(file, _HEADER.size, 0).ljust(_HEADER.size, b"\0")
    )
    content = os.pread(file, length, _HEADER.size)
    return (serial, content) if serial and zlib.crc32(content) == checksum else None


def unnamed_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("nightgate-manager")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
