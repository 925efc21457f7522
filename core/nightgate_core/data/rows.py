"""Rows of named tensors: counting, slicing, joining and telling them apart."""

from collections.abc import Mapping, Sequence

import numpy as np

from nightgate_core.data.tensors import Array, Tensors

_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_count(tensors: Mapping[str, Array]) -> int | None:
    """The first dimension, if all the tensors have the same one."""
    sizes = {array.shape[0] if array.ndim else None for array in tensors.values()}
    return sizes.pop() if len(sizes) == 1 else None


def take(tensors: Mapping[str, Array], rows: Array | slice) -> Tensors:
    return {name: array[rows] for name, array in tensors.items()}


def join(parts: Sequence[Mapping[str, Array]]) -> Tensors:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def stacked(tensors: Mapping[str, Array]) -> Tensors:
    """As one row."""
    return {name: array[None] for name, array in tensors.items()}


def row_form(tensors: Mapping[str, Array]) -> object:
    """Tensors of one form can be joined."""
    return tuple([(name, array.dtype, array.shape[1:]) for name, array in tensors.items()])


def row_keys(tensors: Mapping[str, Array]) -> Array:
    """A 64-bit hash of each row. Keys agree within a process and the processes it forks."""
    keys = np.zeros(row_count(tensors) or 0, np.uint64)
    for _, array in sorted(tensors.items()):
        if not array.size:
            continue
        if array.dtype.hasobject:
            words = np.fromiter(map(hash, array.ravel().tolist()), np.int64, array.size)
        else:
            words = np.ascontiguousarray(array)
        table = words.view(f"u{min(words.itemsize, 8)}").reshape(len(keys), -1).astype(np.uint64)
        table += np.arange(1, table.shape[1] + 1, dtype=np.uint64) * _ODD
        keys = _mix(keys + _mix(table).sum(axis=1))
    return keys


def distinct_rows(tensors: Mapping[str, Array]) -> Array:
    """The index of each distinct row's first appearance, in order."""
    return np.sort(np.unique(row_keys(tensors), return_index=True)[1])


def _mix(words: Array) -> Array:
    words = (words ^ (words >> np.uint64(32))) * _ODD
    mixed: Array = words ^ (words >> np.uint64(29))
    return mixed
