"""Writes outputs as JSON. Floats have the fewest digits that read back to the same value."""

import base64
import functools
from itertools import chain

import numpy as np
import orjson

from nightgate_core.data.rows import row_count, take
from nightgate_core.data.tensors import Array, Tensors, is_float
from nightgate_core.errors import invalid
from nightgate_core.runtime.explanations import Explanations
from nightgate_serving.protocols.tf_serving.messages import classifications, regressions

_NON_FINITE = {"nan": b"NaN", "inf": b"Infinity", "-inf": b"-Infinity"}
_MAX_CACHED_BYTES = 100
_SLOT = b"\0"  # JSON never holds it.


def columnar(outputs: Tensors) -> bytes:
    if len(outputs) == 1:
        return b'{"outputs":%b}' % tensor(*next(iter(outputs.items())))
    fields = [b"%b:%b" % (orjson.dumps(name), tensor(name, a)) for name, a in outputs.items()]
    return b'{"outputs":{%b}}' % b",".join(fields)


def by_row(outputs: Tensors) -> bytes:
    if len(outputs) == 1 and row_count(outputs) is not None:
        return b'{"predictions":%b}' % tensor(*next(iter(outputs.items())))
    template, cells = _table(outputs)
    # Filling one list by slices and joining it once is three times as quick as a format a row.
    *openings, closing = template.split(_SLOT)
    step = 2 * len(cells) + 1
    pieces = [*chain.from_iterable(zip(openings, openings, strict=True)), closing + b","]
    pieces *= len(cells[0])
    for place, column in enumerate(cells):
        pieces[2 * place + 1 :: step] = column
    return b'{"predictions":[%b]}' % b"".join(pieces)[:-1]


def each_by_row(outputs: Tensors, spans: list[slice] | None) -> list[bytes]:
    """The answers to merged requests. Without `spans`, each asked about one row."""
    template, cells = _table(outputs)
    if spans is None:
        return _filled(b'{"predictions":[%b]}' % template, cells)
    rows = _filled(template, cells)
    return [b'{"predictions":[%b]}' % b",".join(rows[span]) for span in spans]


def each_columnar(outputs: Tensors, spans: list[slice] | None) -> list[bytes]:
    if spans is not None:
        return [columnar(take(outputs, span)) for span in spans]
    template, cells = _table(outputs)
    return _filled(b'{"outputs":%b}' % template.replace(_SLOT, b"[%b]" % _SLOT), cells)


def _table(outputs: Tensors) -> tuple[bytes, list[list[bytes]]]:
    """A template for one row, with a slot for each output, and each output's cells to fill it.

    Writing an output whole and cutting the text into rows is quicker than writing each row.
    """
    if row_count(outputs) is None:
        raise invalid(
            'The outputs do not have one entry for each row. Send "inputs" in place of "instances".'
        )
    template = _row_template(tuple([(name, array.ndim) for name, array in outputs.items()]))
    return template, [_cells(name, array) for name, array in outputs.items()]


def _filled(template: bytes, cells: list[list[bytes]]) -> list[bytes]:
    fill = template.replace(b"%", b"%%").replace(_SLOT, b"%b").__mod__
    return list(map(fill, zip(*cells, strict=True)))


@functools.lru_cache(maxsize=256)
def _row_template(ranks: tuple[tuple[str, int], ...]) -> bytes:
    slots = {name: b"[%b]" % _SLOT if rank > 1 else _SLOT for name, rank in ranks}
    if len(slots) == 1:
        return slots[ranks[0][0]]
    return b"{%b}" % b",".join(orjson.dumps(name) + b":" + slot for name, slot in slots.items())


def _cells(name: str, array: Array) -> list[bytes]:
    """Each row without its outermost brackets."""
    if array.dtype.hasobject and array.ndim == 1:
        return _texts(name, array.tolist())
    if array.ndim == 1:
        return tensor(name, array)[1:-1].split(b",") if array.size else []
    if array.ndim == 2 and array.size and not array.dtype.hasobject:
        return tensor(name, array)[2:-2].split(b"],[")
    return [tensor(name, row)[1:-1] for row in array]


def tensor(name: str, array: Array) -> bytes:
    if not array.ndim:
        return tensor(name, array[None])[1:-1]
    if array.dtype.hasobject:
        return b"[%b]" % b",".join(
            _texts(name, array.tolist())
            if array.ndim == 1
            else [tensor(name, row) for row in array]
        )
    if array.dtype.kind == "c":
        raise invalid(f"Output {name!r} is complex, which JSON cannot hold. Call over gRPC.")
    if array.itemsize == 2 and is_float(array.dtype):
        array = array.astype(np.float32)
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" not in text:  # orjson writes null for NaN and the infinities.
        return text
    tokens = [_NON_FINITE[str(value)] for value in array[~np.isfinite(array)].tolist()]
    return b"".join(chain.from_iterable(zip(text.split(b"null"), [*tokens, b""], strict=True)))


def _texts(name: str, values: list[bytes]) -> list[bytes]:
    return list(map(_base64 if name.endswith("_bytes") else _text, values))


def _base64(value: bytes) -> bytes:
    return b'{"b64":"%b"}' % base64.b64encode(value)


class _Texts(dict[bytes, bytes]):
    """Strings as JSON. It pays because the same class names recur in every answer."""

    def __missing__(self, value: bytes) -> bytes:
        try:
            text = orjson.dumps(value.decode())
        except UnicodeDecodeError:  # Written raw, it would not be JSON.
            text = _base64(value)
        if len(value) <= _MAX_CACHED_BYTES:
            if len(self) >= 10_000:
                self.clear()
            self[value] = text
        return text


_text = _Texts().__getitem__


def classified(examples: int, outputs: Tensors) -> bytes:
    labels, scores = classifications(outputs, examples)
    names, numbers = _cells("", labels.ravel()), _cells("", scores.ravel())
    pairs, width = list(map(b"[%b,%b]".__mod__, zip(names, numbers, strict=True))), labels.shape[1]
    results = (b",".join(pairs[row * width : (row + 1) * width]) for row in range(examples))
    return b'{"results":[[%b]]}' % b"],[".join(results)


def regressed(examples: int, outputs: Tensors) -> bytes:
    return b'{"results":%b}' % tensor("", regressions(outputs, examples))


def explained(columns: list[str], outputs: Tensors, found: Explanations) -> bytes:
    """What `by_row` gives, with each row's reasons. Several labels make each number a list."""
    baselines, contributions = found.baselines, found.contributions
    if baselines.shape[1] == 1:
        baselines, contributions = baselines[..., 0], contributions[..., 0]
    rows = [
        {"baseline": baseline, "contributions": dict(zip(columns, shares, strict=True))}
        for baseline, shares in zip(baselines.tolist(), contributions.tolist(), strict=True)
    ]
    if found.classes:
        rows = [{"class": name} | row for name, row in zip(found.classes, rows, strict=True)]
    return b'%b,"explanations":%b}' % (by_row(outputs)[:-1], orjson.dumps(rows))
