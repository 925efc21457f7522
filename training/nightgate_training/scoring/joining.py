"""Joins the answers that servers recorded to a table's rows, by their ids."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from nightgate_core.data.row_ids import NO_ID, hash_ids, hash_whole_numbers
from nightgate_core.data.rows import join, take
from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.versions.answers import AnswerBlock
from nightgate_core.versions.store import VersionStore

SECONDS_A_DAY = 86_400
_HASHED_AT_ONCE = 100_000
_MIN_ROWS_TO_COMPACT = 1_000_000


def text_hashes(ids: pl.Series) -> Array:
    parts = (_plain(ids[start:][:_HASHED_AT_ONCE]) for start in range(0, len(ids), _HASHED_AT_ONCE))
    return np.concatenate([hash_ids(part.to_list()) for part in parts])


def _plain(ids: pl.Series) -> pl.Series:
    """A column of whole numbers that has a gap is often saved as 7.0."""
    return ids.fill_null("").str.replace(r"^(-?[0-9]+)\.0+$", "${1}")


class HashIndex:
    """Finds the row that has a hash, for many hashes at once."""

    def __init__(self, keys: Array, rows: Array) -> None:
        order = keys.argsort()
        # The last key is there so that a search never runs off the end.
        self._keys = np.append(keys[order], np.uint64(2**64 - 1))
        self._rows = np.append(rows[order], -1)

    def find(self, hashes: Array) -> Array:
        """Each hash's row, or -1."""
        # In any other order, each search of a large index would wait for memory at most steps.
        order, places = hashes.argsort(), np.empty(len(hashes), np.intp)
        places[order] = self._keys.searchsorted(hashes[order])
        return np.where(self._keys[places] == hashes, self._rows[places], -1)


class IdIndex(HashIndex):
    """Finds a labelled row by the hash of its id, whether callers sent that as text or a number.

    Rows that share an id count once if they agree on the label, and otherwise not at all.
    """

    def __init__(self, ids: pl.Series, labels: Array) -> None:
        self.hashes = text_hashes(ids)
        distinct, first, places, counts = np.unique(
            self.hashes, return_index=True, return_inverse=True, return_counts=True
        )
        differs = (labels != labels[first[places]]).reshape(len(labels), -1).any(axis=1)
        is_ambiguous = (np.bincount(places, differs) > 0) & (distinct != NO_ID)
        rows = first[~is_ambiguous & (distinct != NO_ID)]
        self.rows, self.ambiguous_ids = len(rows), int(is_ambiguous.sum())
        self.is_unique = counts[places] == 1

        texts = _plain(ids.gather(rows))
        numbers = texts.cast(pl.Int64, strict=False)
        is_number = (numbers.cast(pl.String) == texts).fill_null(False)  # 007 is not.
        keys = np.append(
            self.hashes[rows], hash_whole_numbers(numbers.filter(is_number).to_numpy())
        )
        super().__init__(keys, np.append(rows, rows[is_number.to_numpy()]))


@dataclass(frozen=True)
class Joined:
    """The answers that found a label, oldest first. Of one version's for a row, only the latest."""

    rows: Array  # Of the table.
    versions: Array
    days: Array  # From 1970, in UTC.
    predictions: Array
    # By day and version, with repeats: all the answers, and those that found a label.
    answered: Counter[tuple[int, int]]
    labelled: Counter[tuple[int, int]]


def join_answers(store: VersionStore, index: IdIndex, schema: Schema) -> Joined:
    """Reads a file at a time, so memory grows with the matches and not with the traffic."""
    answered, labelled = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    nothing = dict.fromkeys(("rows", "versions", "times"), np.zeros(0, np.int64))
    parts = [nothing | {"predictions": np.zeros((0, len(schema.output_columns)), np.float32)}]
    added = 0
    for name in store.answer_files():
        for (day, version), blocks in _grouped(store.answers(name), schema):
            part = _decoded(blocks, index, schema)
            parts.append(take(part, part["rows"] >= 0))
            answered[day, version] += len(part["rows"])
            labelled[day, version] += len(parts[-1]["rows"])
            added += len(parts[-1]["rows"])
        if added > max(len(parts[0]["rows"]), _MIN_ROWS_TO_COMPACT):
            parts, added = [_latest(join(parts))], 0
    found = _latest(join(parts))
    days = (found["times"] // SECONDS_A_DAY).astype(np.int64)
    predictions = found["predictions"].astype(np.float64)
    return Joined(found["rows"], found["versions"], days, predictions, answered, labelled)


def _grouped(
    blocks: Iterable[AnswerBlock], schema: Schema
) -> Iterator[tuple[tuple[int, int], list[AnswerBlock]]]:
    """By day and version, without the versions that predicted something else."""
    groups = defaultdict(list)
    for block in blocks:
        if (block.labels, bool(block.classes)) == (schema.labels, bool(schema.classes)):
            groups[int(block.time // SECONDS_A_DAY), block.version].append(block)
    return iter(groups.items())


def _decoded(blocks: list[AnswerBlock], index: IdIndex, schema: Schema) -> Tensors:
    hashes = np.frombuffer(b"".join(block.ids for block in blocks), "<u8")
    table = np.frombuffer(b"".join(b.predictions for b in blocks), "<f4").reshape(len(hashes), -1)
    if schema.classes:  # A class that came later is one that this version never predicted.
        by_class = dict(zip(blocks[0].classes, table.T, strict=True))
        never = np.zeros(len(table), np.float32)
        table = np.column_stack([by_class.get(name, never) for name in schema.classes])
    return {
        "rows": np.where(np.isfinite(table).all(axis=1), index.find(hashes), -1),
        "versions": np.full(len(hashes), blocks[0].version),
        "times": np.repeat([b.time for b in blocks], [len(b.ids) // 8 for b in blocks]),
        "predictions": table,
    }


def _latest(matches: Tensors) -> Tensors:
    matches = take(matches, matches["times"].argsort(kind="stable"))
    pairs = pl.DataFrame({name: matches[name] for name in ("rows", "versions")})
    return take(matches, pairs.to_struct().is_last_distinct().to_numpy())
