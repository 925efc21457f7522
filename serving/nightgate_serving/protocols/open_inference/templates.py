"""Reads a small request by comparing it with an earlier one, which is twice as quick as parsing it.

A client writes the same JSON every time, but for the id and the inputs' data or sizes. A template
is a regular expression of that JSON with holes for those. Whatever it does not match, errors too,
is left to the general reader.
"""

import contextlib
import re
import struct
from collections.abc import Hashable
from typing import Any

import msgspec

from nightgate_serving.protocols.open_inference.codecs import Plan
from nightgate_serving.protocols.open_inference.readers import Data

_MAX_TEMPLATES = 8  # For one version. Callers rarely have more ways of writing a request.
_MAX_BYTES = 16 << 10  # Compiling this much holds up the loop for some tens of milliseconds.
# Each key whose value varies, and what that value may be.
_ID, _DATA, _SIZE = b'"id"', b'"data"', b'"binary_data_size"'
_HOLES = {_ID: rb'"([ !#-\[\]-~]*+)"', _DATA: rb"(\[[^\]]*+\])", _SIZE: rb"(0|[1-9][0-9]{0,8}+)"}
_STRING = re.compile(rb'("(?:[^"\\]|\\.)*+")(\s*:\s*)?', re.DOTALL)
_VALUES = {key: re.compile(hole) for key, hole in _HOLES.items()}
_decode_lists = msgspec.json.Decoder(list[list[Any]]).decode


class Unsuitable(Exception):
    """No template can be made of this request."""


class Template:
    """Made of the JSON of a valid request, with the data and the id that were read from it."""

    def __init__(self, text: bytes, data: Data, id: str, plan: Plan) -> None:
        self.plan, self._is_binary = plan, bool(data) and isinstance(data[0], bytes)
        pattern: list[bytes] = []
        keys, end = [], 0
        for string in _STRING.finditer(text):
            if string.start() < end:
                continue
            if b"\\" in string[1]:  # It could be one of the keys in disguise.
                raise Unsuitable
            if string[2] and string[1] in _HOLES:
                if value := _VALUES[string[1]].match(text, string.end()):
                    pattern += re.escape(text[end : string.end()]), _HOLES[string[1]]
                    keys.append(string[1])
                    end = value.end()
                elif not text.startswith(b"null", string.end()):
                    raise Unsuitable
        self._match = re.compile(b"".join(pattern) + re.escape(text[end:])).match
        self._id_place = keys.index(_ID) if id and _ID in keys else None
        self._count = len(data)
        # A client's own parameters could have the same names as the holes.
        expected = [_SIZE if isinstance(part, bytes) else _DATA for part in data]
        if len(set(expected)) != 1 or sorted(keys) != sorted(expected + [_ID] * bool(id)):
            raise Unsuitable
        if not (self._is_binary or self.read(text, b"")):  # A list was nested, or held NaN.
            raise Unsuitable

    def read(self, body: bytes, length: bytes) -> tuple[Data, str] | None:
        """The data and the id. `length` is the header that gives the length of the JSON, if any."""
        if not (found := self._match(body)):
            return None
        holes, id, end = list(found.groups()), "", found.end()
        if self._id_place is not None:
            id = holes.pop(self._id_place).decode()
        if self._is_binary:
            try:  # The sizes make a format such as `4s11s`, which must cover the rest exactly.
                parts = struct.unpack(b"%bs" % b"s".join(holes), body[end:])
            except struct.error:
                return None
            return (list(parts), id) if length == b"%d" % end else None
        if end != len(body) or length:
            return None
        try:
            data = _decode_lists(b"[%b]" % b",".join(holes))
        except (ValueError, RecursionError):
            return None
        # Each hole has one closing bracket. So with a list for each, none ended inside a string.
        return (data, id) if len(data) == self._count else None


class Templates(list[Template]):
    """Those that suit the requests that one version has been sent so far."""

    def __init__(self) -> None:
        self._tried: set[Hashable] = set()

    def learn(self, key: Hashable, text: bytes, data: Data, id: str, plan: Plan) -> None:
        """With more rows than one, the data takes most of the time, and a template gains little."""
        if plan.rows != 1 or len(self._tried) >= _MAX_TEMPLATES or len(text) > _MAX_BYTES:
            return
        if (tried := (key, bool(id))) not in self._tried:
            self._tried.add(tried)
            with contextlib.suppress(Unsuitable):
                self.append(Template(text, data, id, plan))
