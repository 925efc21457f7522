"""Writes the answers to a batch of requests: as JSON, as JSON and binary data, or for gRPC.

Each output is converted once for the whole batch, and then cut into the requests' pieces.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import orjson

from nightgate_core.data.tensors import Array, Tensors, is_float
from nightgate_core.errors import invalid
from nightgate_proto.open_inference_pb2 import ModelInferResponse
from nightgate_serving.http.routes import Body
from nightgate_serving.inference.call import Source
from nightgate_serving.protocols.open_inference.datatypes import FIELDS, datatype_of, raw_strings

_MAX_REMEMBERED_FORMS = 256
_BINARY_HEADERS = (
    b"Content-Type: application/octet-stream\r\nX-Model-Version: %d\r\n"
    b"Inference-Header-Content-Length: %%d\r\n"
)


class Writer:
    """Writes the answers of one version. `wanted` has the outputs in order, each with whether it
    is asked for as raw bytes. It may be called on any thread.
    """

    def __init__(self, source: Source, wanted: Sequence[tuple[str, bool]]) -> None:
        self._source, self._wanted = source, wanted
        self._forms: dict[object, Any] = {}

    def write(self, outputs: Tensors, rows: list[int] | None, ids: list[str]) -> Sequence[bytes]:
        """`rows` has each request's number of rows, and is None if there is only one request."""
        raise NotImplementedError

    def _remember(self, key: object, form: Any) -> Any:
        if len(self._forms) >= _MAX_REMEMBERED_FORMS:
            self._forms.clear()
        self._forms[key] = form
        return form


class HttpWriter(Writer):
    """Writes a JSON object, followed by the binary data of the outputs that were asked for so."""

    def write(self, outputs: Tensors, rows: list[int] | None, ids: list[str]) -> Sequence[bytes]:
        slots: list[Iterable[Any]] = [[b'"id":%b,' % orjson.dumps(i) if i else b"" for i in ids]]
        binary, forms = [], []
        for name, is_raw in self._wanted:
            array = outputs[name]
            forms.append(array.shape[1:] if array.ndim else None)
            if array.ndim:
                slots.append(rows or [len(array)])
            if is_raw:
                binary.append(pieces := _raw_pieces(array, rows))
                slots.append(map(len, pieces))
            else:
                slots.append(_json_pieces(name, array, rows))
        key = tuple(forms)
        template = self._forms.get(key) or self._remember(key, self._template(outputs))
        objects = list(map(template.__mod__, zip(*slots, strict=True)))
        if not binary:
            return objects
        headers = _BINARY_HEADERS % self._source.version
        bodies = list(map(Body, map(b"".join, zip(objects, *binary, strict=True))))
        for body, text in zip(bodies, objects, strict=True):
            body.headers = headers % len(text)
        return bodies

    def _template(self, outputs: Tensors) -> bytes:
        """It has slots for the id, and for each output's first dimension and its data or size."""
        entries = []
        for name, is_raw in self._wanted:
            array = outputs[name]
            sizes = [b"%d", *(b"%d" % size for size in array.shape[1:])][: array.ndim]
            entries.append(
                b'{"name":%b,"datatype":"%b","shape":[%b],%b}'
                % (
                    _quoted(name),
                    datatype_of(name, array.dtype).encode(),
                    b",".join(sizes),
                    b'"parameters":{"binary_data_size":%d}' if is_raw else b'"data":[%b]',
                )
            )
        about = _quoted(self._source.model), self._source.version, b",".join(entries)
        return b'{%%b"model_name":%b,"model_version":"%d","outputs":[%b]}' % about


class GrpcWriter(Writer):
    """Writes a `ModelInferResponse`. Its outputs are either all raw or all typed."""

    def write(self, outputs: Tensors, rows: list[int] | None, ids: list[str]) -> Sequence[bytes]:
        arrays = [outputs[name] for name, _ in self._wanted]
        shapes = tuple([array.shape[1:] if rows else array.shape for array in arrays])
        openings = [
            self._forms.get((count, shapes)) or self._opening(arrays, count, shapes)
            for count in rows or [0]
        ]
        if not (self._wanted and self._wanted[0][1]):
            return self._typed(arrays, rows, ids, openings)
        contents = zip(*[_raw_pieces(array, rows) for array in arrays], strict=True)
        # Two messages, one after the other, are read as one that has the fields of both.
        return [
            opening + ModelInferResponse(id=id, raw_output_contents=own).SerializeToString()
            for opening, id, own in zip(openings, ids, contents, strict=True)
        ]

    def _opening(self, arrays: list[Array], rows: int, shapes: Sequence[Sequence[int]]) -> Any:
        """A response without its id and its data. Unless `rows` is 0, the shapes follow it."""
        source = self._source
        response = ModelInferResponse(model_name=source.model, model_version=str(source.version))
        for (name, _), array, shape in zip(self._wanted, arrays, shapes, strict=True):
            sizes = [rows, *shape] if rows else shape
            response.outputs.add(name=name, datatype=datatype_of(name, array.dtype), shape=sizes)
        return self._remember((rows, shapes), response.SerializeToString())

    def _typed(
        self, arrays: list[Array], rows: list[int] | None, ids: list[str], openings: list[bytes]
    ) -> list[bytes]:
        responses = list(map(ModelInferResponse.FromString, openings))
        for place, ((name, _), array) in enumerate(zip(self._wanted, arrays, strict=True)):
            field = FIELDS[datatype_of(name, array.dtype)]
            pieces = _cut(array.ravel().tolist(), rows)
            for response, piece in zip(responses, pieces, strict=True):
                getattr(response.outputs[place].contents, field).extend(piece)
        for response, id in zip(responses, ids, strict=True):
            response.id = id
        return [response.SerializeToString() for response in responses]


def _quoted(text: str) -> bytes:
    return orjson.dumps(text).replace(b"%", b"%%")


def _cut(cells: Any, rows: list[int] | None) -> list[Any]:
    """Each request's share of a sequence that has equally many cells for each row."""
    if rows is None:
        return [cells]
    step = len(cells) // sum(rows)
    ends = itertools.accumulate(rows, initial=0)
    return [cells[start * step : end * step] for start, end in itertools.pairwise(ends)]


def _joined(separator: bytes, cells: list[bytes], rows: list[int] | None) -> list[bytes]:
    if rows and len(cells) == len(rows) == sum(rows):
        return cells
    return list(map(separator.join, _cut(cells, rows)))


def _raw_pieces(array: Array, rows: list[int] | None) -> list[bytes]:
    if array.dtype.hasobject:
        return _joined(b"", raw_strings(array.ravel().tolist()), rows)
    return _cut(array.tobytes(), rows)


def _json_pieces(name: str, array: Array, rows: list[int] | None) -> list[bytes]:
    """Flat lists without their brackets. What is not finite is null, as strict parsers need."""
    if array.dtype.hasobject or not array.size:
        try:
            texts = list(map(bytes.decode, array.ravel().tolist()))
        except UnicodeDecodeError as error:
            raise invalid(f"Output {name!r} is not UTF-8. Ask for it as binary data.") from error
        if rows is None:
            return [orjson.dumps(texts)[1:-1]]
        return _joined(b",", list(map(orjson.dumps, texts)), rows)
    if array.itemsize == 2 and is_float(array.dtype):
        array = array.astype(np.float32)
    table = np.ascontiguousarray(array).reshape(len(array) if rows else 1, -1)
    text = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2]
    return _joined(b",", text.split(b"],["), rows) if rows else [text]
