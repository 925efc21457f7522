"""Numbers the categories of a column as they stream past, and picks those worth learning."""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from nightgate_core.data.spelling import plain_spelling
from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError
from nightgate_training.tables import FALSE_SPELLINGS, TRUE_SPELLINGS

MAX_TRACKED = 1_000_000  # Bounds memory. A category that first appears after these is rare.
MAX_CLASSES = 1000
UNTRACKED = "\ufffd"  # Stands for all such categories, and has code 0.
SYNONYMS = (TRUE_SPELLINGS, FALSE_SPELLINGS)
_FIRST_SYNONYM = {word: group[0] for group in SYNONYMS for word in group}


class Codes:
    """Missing is the category "". The spellings of true share a code, as do those of false."""

    def __init__(self) -> None:
        self.names = [UNTRACKED]
        self._codes: dict[str, int] = {}
        self._hashes = np.zeros(1, np.uint64)

    def encode(self, cells: pl.Series) -> tuple[Array, Array]:
        """Each cell's code, and a hash of it that is the same on every night and machine."""
        cells = cells.fill_null("")
        distinct = cells.unique(maintain_order=True)
        names = distinct.to_list()
        codes = np.array([self._codes.get(name) or self._add(name) for name in names])
        added = map(_hash, self.names[len(self._hashes) :])
        self._hashes = np.concatenate([self._hashes, np.fromiter(added, np.uint64)])
        hashes = self._hashes[codes]
        for place in np.flatnonzero(codes == 0):
            hashes[place] = _hash(names[place])
        places = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
        return codes[places], hashes[places]

    def _add(self, name: str) -> int:
        if len(self.names) > MAX_TRACKED:
            return 0
        shared = _FIRST_SYNONYM.get(name, name)
        if shared not in self._codes:
            self._codes[shared] = len(self.names)
            self.names.append(name)
        return self._codes.setdefault(name, self._codes[shared])


def _hash(name: str) -> int:
    content = _FIRST_SYNONYM.get(name, name).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def common_codes(names: Sequence[str], counts: Array, limit: int) -> list[int]:
    """Most frequent first. The rest share the bucket that unseen categories will fall in."""
    # Among a few categories even a pair of rows says something. Among many, it is noise.
    least = 2 if np.count_nonzero(counts) <= 100 else 5
    codes = (np.flatnonzero(counts[1:] >= least) + 1).tolist()
    tally = counts.tolist()
    return sorted(codes, key=lambda code: (-tally[code], names[code]))[:limit]


def choose_classes(
    label: str, names: Sequence[str], earlier: Sequence[str]
) -> tuple[tuple[str, ...], Array]:
    """The classes, with the incumbent's first and in its order, and the class of each code."""

    def identity(name: str) -> str:
        if name[:1] == "0" and name[1:2].isdigit():  # A code, such as 007.
            return name
        return _FIRST_SYNONYM.get(name) or plain_spelling(name) or name

    present = {identity(name): name for name in reversed(names[1:])}
    if len(present) < 2:
        raise InputError(
            f"Every row has the same {label!r}, {names[1]!r}, so there is only one class. "
            "Training needs at least two."
        )
    if len(present) > MAX_CLASSES:
        raise InputError(
            f"The label {label!r} has {len(present):,} different values, and the limit is "
            f"{MAX_CLASSES:,} classes. If it is a quantity, pass --task regression."
        )
    classes = {identity(name): name for name in earlier}
    try:
        order = sorted(present, key=float)
    except ValueError:
        order = sorted(present)
    classes |= {key: present[key] for key in order if key not in classes}
    places = {key: place for place, key in enumerate(classes)}
    return tuple(classes.values()), np.array([0, *(places[identity(n)] for n in names[1:])])
