"""Writes the rows of a table as serialized `tf.Example`s.

An example is its features end to end, so each column is encoded once, not once for each row.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from nightgate_core.tensors import Array, as_bytes
from nightgate_proto import tensor_pb2 as pb

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = (
    pb.Feature.BYTES_LIST_FIELD_NUMBER,
    pb.Feature.FLOAT_LIST_FIELD_NUMBER,
    pb.Feature.INT64_LIST_FIELD_NUMBER,
)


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
            distinct, places = np.unique(
                column.reshape(len(column), -1), return_inverse=True, axis=0
            )
            features = [_integer_feature(name, cell) for cell in distinct]
            pieces.append(map(features.__getitem__, places.ravel().tolist()))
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


def _integer_feature(name: str, cell: Array) -> bytes:
    if np.isnan(cell).any():
        return b""
    return _feature(name, _INT64_LIST, b"".join(_varint(int(n) % 2**64) for n in cell))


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
