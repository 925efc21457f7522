"""`POST .../infer`, from a request's body to the queue that will run it.

With Triton's binary extension, the body is a JSON object followed by the inputs' raw bytes, and a
header gives the length of the object.
"""

import functools
import weakref
from collections.abc import Hashable
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from nightgate_core.errors import invalid
from nightgate_serving.http.heads import Head
from nightgate_serving.http.routes import JSON, Handler, Parameters
from nightgate_serving.inference.call import Call
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.decoding import Run
from nightgate_serving.protocols.json_bodies import JsonBodies
from nightgate_serving.protocols.open_inference.codecs import (
    Form,
    Plans,
    check_counts,
    chosen_version,
    unsupported,
)
from nightgate_serving.protocols.open_inference.readers import Data
from nightgate_serving.protocols.open_inference.templates import Templates
from nightgate_serving.protocols.open_inference.values import Heading
from nightgate_serving.protocols.open_inference.writers import HttpWriter
from nightgate_serving.protocols.tf_serving import bulk_numbers
from nightgate_serving.protocols.tf_serving.json_values import parse_object

D = TypeVar("D")

_LENGTH_HEADER = b"inference-header-content-length"
_SMALL_BYTES = 32 << 10  # Up to here, a body is read at once.


class _Options(Struct, gc=False):
    """The `parameters` of a request, an input or an output. Any others are ignored."""

    binary_data_size: Annotated[int, Meta(ge=0)] | None = None
    binary_data: bool | None = None
    binary_data_output: bool | None = None
    content_type: str | None = None
    signature_name: str | None = None
    classification: Any = None
    shared_memory_region: Any = None


class _Input(Struct, Generic[D], gc=False):
    name: str
    datatype: str
    shape: tuple[int, ...]
    parameters: _Options | None = None
    data: D = None  # type: ignore[assignment]


class _Output(Struct, gc=False):
    name: str
    parameters: _Options | None = None


class _Request(Struct, Generic[D], gc=False):
    inputs: list[_Input[D]]
    id: str | None = None
    parameters: _Options | None = None
    outputs: list[_Output] | None = None


_Parsed = _Request[list[Any] | None]
_NO_OPTIONS = _Options()
_decode = msgspec.json.Decoder(_Parsed).decode
_decode_lazily = msgspec.json.Decoder(_Request[Raw]).decode
_decode_data = msgspec.json.Decoder(list[Any] | None).decode


class HttpInference:
    """Makes the handler for each path that names a model."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._bodies = catalog, JsonBodies(catalog.shared)
        self._known: weakref.WeakKeyDictionary[Served, tuple[Plans, Templates]] = (
            weakref.WeakKeyDictionary()
        )

    def bind(self, path: Parameters) -> Handler:
        served = self._catalog.find(*chosen_version(path["model"], path.get("version", "")))
        limit, bodies = self._catalog.shared.settings.max_tensor_bytes, self._bodies
        plans, templates = self._known.setdefault(served, (Plans(HttpWriter, limit), Templates()))
        signatures = served.servable.model.signatures.values()
        bulk_bytes = bulk_numbers.MIN_BYTES * max([1, *(len(s.inputs) for s in signatures)])
        small_bytes = min(_SMALL_BYTES, bodies.unchecked_bytes)

        def read(head: Head, body: bytes, length: bytes) -> tuple[bytes, Hashable, Data, str]:
            text = body = bodies.unpacked(head, body)
            if length:
                text = body[: _object_length(length, len(body))]
            bodies.check_values(text)
            request = _parse(text, in_bulk=len(text) > bulk_bytes)
            return text, *_contents(request, body, len(text))

        def submit(call: Call, text: bytes, key: Hashable, data: Data, id: str) -> None:
            plan = plans.get(key) or plans.add(key, served, _form(key))
            if len(text) <= bulk_bytes:
                templates.learn(key, text, data, id, plan)
            plan.submit(call, data, id)

        async def decode(call: Call, head: Head, body: bytes, length: bytes, run: Run) -> None:
            submit(call, *await run(read, head, body, length))

        def handle(call: Call, head: Head, body: bytes) -> None:
            length = head.header(_LENGTH_HEADER)
            if call.bytes > small_bytes or head.compression:
                served.check_room(call)
                bodies.start(call, head, functools.partial(decode, call, head, body, length))
                return
            for template in templates:
                if found := template.read(body, length):
                    template.plan.submit(call, *found)
                    return
            submit(call, *read(head, body, length))

        return Handler(handle, JSON + b"X-Model-Version: %d\r\n" % served.version)


def _object_length(header: bytes, body_bytes: int) -> int:
    if not (header.isdigit() and len(header) < 20 and 0 < int(header) <= body_bytes):
        raise invalid(
            "Inference-Header-Content-Length must be the length of the JSON object that the body "
            f"starts with. The whole body has {body_bytes} bytes."
        )
    return int(header)


def _parse(text: bytes, *, in_bulk: bool) -> _Request[Any]:
    try:
        if not in_bulk:
            return _decode(text)
        request: _Request[Any] = _decode_lazily(text)
        for tensor in request.inputs:
            if tensor.data is not None:
                _read_in_bulk(tensor)
        return request
    except (ValueError, RecursionError):  # It may hold NaN, which only `parse_object` reads.
        fields = parse_object(text)
    try:
        request = msgspec.convert(fields, _Parsed)
        (request.id or "").encode()  # `parse_object` also takes half of a surrogate pair.
    except UnicodeEncodeError as error:
        raise invalid("A name or the id is not valid Unicode.") from error
    except ValueError as error:
        raise invalid(f"The body is not an inference request: {error}.") from error
    return request


def _read_in_bulk(tensor: _Input[Any]) -> None:
    """A flat list of floats becomes raw FP64, with no Python object for each number."""
    text = bytes(tensor.data)
    is_float = tensor.datatype in ("FP32", "FP64") and not tensor.parameters
    if is_float and (numbers := bulk_numbers.read_flat(text)) is not None:
        tensor.datatype, tensor.data = "FP64", numbers
    else:
        tensor.data = _decode_data(text)


def _contents(request: _Request[Any], body: bytes, start: int) -> tuple[Hashable, Data, str]:
    """The request's form as plain tuples, its data and its id. Binary data begins at `start`."""
    check_counts(len(request.inputs), len(request.outputs or ()))
    headings, data = [], []
    for tensor in request.inputs:
        values, content_type = tensor.data, None
        if own := tensor.parameters:
            content_type, size = own.content_type, own.binary_data_size
            if size is not None and not values:
                values, start = body[start : start + size], start + size
            elif own.shared_memory_region is not None:
                raise unsupported("shared_memory_region")
        if values is None:
            raise invalid(f"Input {tensor.name!r} needs either data or a binary_data_size.")
        encoding = "json" if type(values) is list else "raw"
        headings.append((tensor.name, tensor.datatype, tensor.shape, content_type, encoding))
        data.append(values)
    if start != len(body):
        raise invalid(
            f"The JSON object and the inputs' binary_data_size add up to {start} bytes, and the "
            f"body has {len(body)}."
        )
    options = request.parameters or _NO_OPTIONS
    is_raw = bool(options.binary_data_output)
    outputs = tuple([_wanted(o, is_raw) for o in request.outputs]) if request.outputs else ()
    key = options.signature_name or "", bool(options.content_type), tuple(headings), outputs, is_raw
    return key, data, request.id or ""


def _form(key: Any) -> Form:
    form = Form(*key)
    return form._replace(headings=tuple(map(Heading._make, form.headings)))


def _wanted(output: _Output, is_raw: bool) -> tuple[str, bool]:
    own = output.parameters or _NO_OPTIONS
    if own.classification is not None:
        raise unsupported("classification")
    if own.shared_memory_region is not None:
        raise unsupported("shared_memory_region")
    return output.name, is_raw if own.binary_data is None else own.binary_data
