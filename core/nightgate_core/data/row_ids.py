"""Hashes the ids of rows, so that served answers can be found again without storing the ids.

The hashes are stored, so they must never change. They are worked out for many ids at once, because
a call to `hashlib` for each would cost more than a small model does. A whole number and its text
have different hashes, since spelling out numbers is slow too. Whoever joins must look for both.
"""

import contextlib
import hashlib
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.data.values import MAX_EXACT_FLOAT

NO_ID = 0  # The hash of null, of empty text, and of anything else that names no row.
_MAX_WORDS = 8  # Text is hashed in words of 8 bytes. Longer text is first shortened by SHA-256.
_ODD = 0x9E3779B97F4A7C15
_FACTORS = np.array([pow(_ODD, place + 1, 2**64) for place in range(_MAX_WORDS + 1)], np.uint64)
_MASKS = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)


def hash_ids(ids: Sequence[Any]) -> Array:
    """`ids` may hold whatever a caller sent. It is quickest if all are of the first one's type."""
    with contextlib.suppress(TypeError, ValueError, struct.error):
        if isinstance(ids[0], str):
            return _hash_texts("\0".join(ids).encode(), len(ids))
        if isinstance(ids[0], bytes):
            return _hash_texts(b"\0".join(ids), len(ids))
        return hash_whole_numbers(np.frombuffer(struct.pack(f"{len(ids)}q", *ids), np.int64))
    plain = list(map(_plain, ids))
    is_number = [isinstance(each, int) for each in plain]
    numbers = np.array([each if isinstance(each, int) else 0 for each in plain], np.int64)
    texts = b"\0".join(each if isinstance(each, bytes) else b"" for each in plain)
    return np.where(is_number, hash_whole_numbers(numbers), _hash_texts(texts, len(ids)))


def hash_whole_numbers(numbers: Array) -> Array:
    return _mixed(numbers.view(np.uint64) * _FACTORS[-1] + np.uint64(_ODD))


def _plain(value: object) -> int | bytes:
    """A number that fits 64 bits, or text that `_hash_texts` takes."""
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_FLOAT:
        return int(value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else _plain(str(value))
    if isinstance(value, str):
        value = value.encode(errors="replace")
    if not isinstance(value, bytes):
        return b""
    is_plain = len(value) <= 8 * _MAX_WORDS and 0 not in value
    return value if is_plain else hashlib.sha256(value).hexdigest().encode()


def _hash_texts(joined: bytes, count: int) -> Array:
    """A zero byte parts the texts. Raises `ValueError` if one is too long, or holds a zero too."""
    content = np.frombuffer(joined + bytes(8 * _MAX_WORDS + 8), np.uint8)
    length = (len(joined) + 1) // count - 1
    if (
        0 < length <= 8 * _MAX_WORDS
        and np.count_nonzero(content) == count * length == len(joined) + 1 - count
        and not content[length : len(joined) : length + 1].any()
    ):
        return _hash_alike(content, count, length)
    ends = np.flatnonzero(content[: len(joined) + 1] == 0)
    starts = np.append(0, ends[:-1] + 1)
    lengths = ends - starts
    if (longest := lengths.max()) > 8 * _MAX_WORDS or len(ends) != count:
        raise ValueError("A text is too long, or holds a zero byte.")
    word_at = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
    hashes, shortest = np.zeros(count, np.uint64), lengths.min()
    for offset in range(0, longest, 8):
        words = word_at[offset:][starts]
        if offset + 8 > shortest:  # What lies past a text's end becomes zeros, which add nothing.
            words &= _MASKS.take(lengths - offset, mode="clip")
        hashes += _mixed(words * _FACTORS[offset // 8])
    return hashes


def _hash_alike(content: Array, count: int, length: int) -> Array:
    """The same hashes in half the time, for texts of one length, as UUIDs and most ids are."""
    size = -(-length // 8)
    words = np.ndarray((size, count), "<u8", content, strides=(8, length + 1)).copy()
    words[-1] &= _MASKS[length - 8 * (size - 1)]
    words *= _FACTORS[:size, None]
    return np.asarray(_mixed(words).sum(axis=0))


def _mixed(words: Array) -> Array:
    """Adding the input at the end keeps the steps from being undone one by one."""
    mixed: Array = words >> np.uint64(32)
    mixed ^= words
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(29)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(32)
    mixed += words
    return mixed
