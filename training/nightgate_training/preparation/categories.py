"""Numbers the categories of a column as they stream past, and picks those worth learning."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from nightgate_core.data.spelling import plain_spelling
from nightgate_core.data.tensors import Array
from nightgate_core.data.values import FLAG_WORDS, are_flags, category_identity
from nightgate_core.errors import InputError

MAX_TRACKED = 1_000_000  # Bounds memory. A category that first appears after these is rare.
MAX_CLASSES = 1000
UNTRACKED = "\ufffd"  # Stands for all such categories, and has code 0.
_FEW, _FEW_HELD_BACK = 100, 5000  # Categories in a column.


class Codes:
    """Gives each category of one column a number. `names` has the category of each number.

    Spellings that mean the same share a number, under the commonest of them. Missing is "".
    """

    def __init__(self) -> None:
        self.names = [UNTRACKED]
        self._codes: dict[str, int] = {}  # By spelling, and by identity.
        self._hashes = np.zeros(1, np.uint64)

    def encode(self, cells: pl.Series) -> tuple[Array, Array]:
        """Each cell's code, and a hash of it that is the same on every night and machine."""
        cells = cells.fill_null("")
        distinct = cells.unique(maintain_order=True)
        spellings = distinct.to_list()
        places = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
        if not all(map(self._codes.__contains__, spellings)):
            self._add([spellings[i] for i in np.argsort(-np.bincount(places), kind="stable")])
        codes = np.array([self._codes.get(spelling, 0) for spelling in spellings])
        hashes = self._hashes[codes]
        # Which spelling names a category may change from night to night, so each has its own hash.
        for place, code in enumerate(codes.tolist()):
            if spellings[place] != self.names[code]:
                hashes[place] = _hash(spellings[place])
        return codes[places], hashes[places]

    def _add(self, spellings: Sequence[str]) -> None:
        among_flags = are_flags(itertools.chain(spellings, itertools.islice(self.names, 1, None)))
        for spelling in spellings:
            if spelling not in self._codes and len(self.names) <= MAX_TRACKED:
                identity = category_identity(spelling, among_flags=among_flags)
                code = self._codes[spelling] = self._codes.setdefault(identity, len(self.names))
                if code == len(self.names):
                    self.names.append(spelling)
        added = map(_hash, self.names[len(self._hashes) :])
        self._hashes = np.concatenate([self._hashes, np.fromiter(added, np.uint64)])


def _hash(spelling: str) -> int:
    """It decides which rows are held out, so it must not change between releases."""
    if spelling.lower() in FLAG_WORDS:
        spelling = category_identity(spelling)
    return int.from_bytes(hashlib.blake2b(spelling.encode(), digest_size=8).digest())


def common_codes(names: Sequence[str], counts: Array, limit: int, *, has_prior: bool) -> list[int]:
    """Most frequent first. The rest share the bucket that unseen categories will fall in."""
    # Even a pair of rows says something, unless nothing holds its embedding back or pairs abound.
    least = 2 if np.count_nonzero(counts) <= (_FEW_HELD_BACK if has_prior else _FEW) else 5
    codes = (np.flatnonzero(counts[1:] >= least) + 1).tolist()
    tally = counts.tolist()
    return sorted(codes, key=lambda code: (-tally[code], names[code]))[:limit]


def choose_classes(
    label: str, names: Sequence[str], known: Sequence[str]
) -> tuple[tuple[str, ...], Array]:
    """The classes, with the incumbent's first and in its order, and the class of each code."""
    among_flags = are_flags([*names[1:], *known])

    def identity(name: str) -> str:
        if name[:1] == "0" and name[1:2].isdigit():  # A code, such as 007.
            return name
        return category_identity(plain_spelling(name) or name, among_flags=among_flags)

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
    classes = {identity(name): name for name in known}
    try:
        order = sorted(present, key=float)
    except ValueError:
        order = sorted(present, key=lambda key: key if key in FLAG_WORDS else present[key])
    classes |= {key: present[key] for key in order if key not in classes}
    places = {key: place for place, key in enumerate(classes)}
    return tuple(classes.values()), np.array([0, *(places[identity(n)] for n in names[1:])])
