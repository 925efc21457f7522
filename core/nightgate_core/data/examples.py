"""Writes the rows of a table as serialized `tf.Example`s.

An example is its features end to end, so each column is encoded once, not once for each row.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from nightgate_core.data.tensors import Array, as_bytes
from nightgate_core.errors import InputError
from nightgate_proto import tensor_pb2 as pb

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = (
    pb.Feature.BYTES_LIST_FIELD_NUMBER,
    pb.Feature.FLOAT_LIST_FIELD_NUMBER,
    pb.Feature.INT64_LIST_FIELD_NUMBER,
)
_EXACT_BELOW = 2**53  # A table's numbers are read as float64.


def encode_examples(columns: Mapping[str, Array], integers: Collection[str] = ()) -> list[bytes]:
    """Numbers become floats, unless named in `integers`. NaN and "" become absent features."""
    floats: dict[str, Array] = {}
    pieces: list[Iterable[bytes]] = []
    for name, column in columns.items():
        if column.dtype.hasobject:
            cells = column.tolist()
            known = {cell: _text_feature(name, cell) for cell in set(cells)}
            pieces.append(map(known.__getitem__, cells))
        elif name in integers:
            pieces.append(_integer_features(name, column))
        else:
            floats[name] = column
    if floats:
        pieces.append(_float_features(floats))
    bodies = list(map(b"".join, zip(*pieces, strict=True)))
    heads = {size: _head(1, size) for size in set(map(len, bodies))}
    return [heads[len(body)] + body for body in bodies]


def _float_features(columns: Mapping[str, Array]) -> list[bytes]:
    """Every row has the same bytes around its numbers, so one template is filled in."""
    rows = len(next(iter(columns.values())))
    tables = [np.ascontiguousarray(c.reshape(rows, -1), "<f4") for c in columns.values()]
    blanks = [
        _feature(name, _FLOAT_LIST, bytes(4 * table.shape[1]))
        for name, table in zip(columns, tables, strict=True)
    ]
    sizes = np.array(list(map(len, blanks)))
    filled = np.tile(np.frombuffer(b"".join(blanks), np.uint8), (rows, 1))
    for end, table in zip(sizes.cumsum(), tables, strict=True):
        filled[:, end - 4 * table.shape[1] : end].view("<f4")[:] = table
    present = np.column_stack([~np.isnan(table).all(axis=1) for table in tables])
    content = (filled if present.all() else filled[present.repeat(sizes, axis=1)]).tobytes()
    ends = (present @ sizes).cumsum().tolist()
    return [content[start:end] for start, end in itertools.pairwise([0, *ends])]


def _text_feature(name: str, cell: str | bytes) -> bytes:
    return _feature(name, _BYTES_LIST, as_bytes(cell)) if cell else b""


def _integer_features(name: str, column: Array) -> Iterable[bytes]:
    present = column[~np.isnan(column)]
    if len(odd := present[(present != np.rint(present)) | (np.abs(present) >= _EXACT_BELOW)]):
        raise InputError(
            f"Column {name!r} holds {odd[0]:.17g}, but an int64 feature takes only whole numbers "
            f"below {_EXACT_BELOW:,}."
        )
    axis = 0 if column.ndim > 1 else None  # With an axis, it is twenty times slower.
    distinct, places = np.unique(column, return_inverse=True, axis=axis)
    features = [
        b"" if any(map(math.isnan, cell)) else _feature(name, _INT64_LIST, _varints(cell))
        for cell in distinct.reshape(len(distinct), -1).tolist()
    ]
    return map(features.__getitem__, places.ravel().tolist())


def _varints(numbers: Iterable[float]) -> bytes:
    return b"".join(_varint(int(number) % 2**64) for number in numbers)


def _feature(name: str, kind: int, values: bytes) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, _field(kind, _field(1, values))))


def _field(number: int, content: bytes) -> bytes:
    return _head(number, len(content)) + content


def _head(number: int, size: int) -> bytes:
    return bytes([number << 3 | 2]) + _varint(size)


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
