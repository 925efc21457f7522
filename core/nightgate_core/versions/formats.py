"""Reads the JSON files that outlive a release. Each states the version of its format."""

from typing import TypeVar

import msgspec

from nightgate_core.errors import Code, StatusError

T = TypeVar("T")


class _Header(msgspec.Struct):
    format: int


def decode_stored(content: bytes, kind: type[T], name: str, *, newest_format: int) -> T:
    """The format is read first, so that a newer file is not mistaken for a damaged one."""
    if (found := msgspec.json.decode(content, type=_Header).format) > newest_format:
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"{name} has format {found}, and this release reads up to {newest_format}. "
            "Upgrade nightgate.",
        )
    return msgspec.json.decode(content, type=kind)
