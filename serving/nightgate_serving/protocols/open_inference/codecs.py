"""Finds the codec for each form of request, and hands a request to the queue that will run it."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from nightgate_core.data.tensors import Tensors, numpy_type
from nightgate_core.errors import Code, StatusError, invalid
from nightgate_core.runtime.endpoint import Endpoint, TableEndpoint
from nightgate_core.runtime.feed import Feed
from nightgate_serving.inference.batch_queue import BatchQueue
from nightgate_serving.inference.call import BatchCodec, Call
from nightgate_serving.inference.catalog import Served
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.protocols.open_inference.datatypes import FIELDS, datatype_of
from nightgate_serving.protocols.open_inference.readers import (
    Data,
    Layout,
    check_headings,
    reader_for,
)
from nightgate_serving.protocols.open_inference.values import Heading
from nightgate_serving.protocols.open_inference.writers import GrpcWriter, Writer

# Far more than any table has columns. Each one costs time before anything else can be checked.
MAX_TENSORS = 20_000
# Triton's parameters that change what is sent or answered, so that ignoring them would mislead.
UNSUPPORTED_PARAMETERS = ("classification", "shared_memory_region")
_MAX_REMEMBERED_BYTES = 8 << 20  # For each version and port, as the callers choose what is kept.
_BYTES_A_HEADING = 500  # Beside its text.
_MAX_REQUEST_ID_LENGTH = 200


class Form(NamedTuple):
    """Everything that a request says, except for its data and its id."""

    signature: str
    is_frame: bool  # Whether one of MLServer's codecs wrote it.
    headings: Sequence[Heading]
    outputs: Sequence[tuple[str, bool]]  # Each with whether it is wanted as raw bytes.
    is_raw_by_default: bool  # For all the outputs, when none is named.


class Codec(BatchCodec):
    """For requests that differ only in their data, their ids and their numbers of rows.

    A call's payload is its data and its id.
    """

    def __init__(self, queue: BatchQueue, form: Form, layout: Layout, writer: type[Writer]) -> None:
        endpoint, names = queue.endpoint, [heading.name for heading in form.headings]
        wanted = _wanted_outputs(form, endpoint, is_grpc=writer is GrpcWriter)
        self.queue, self._shape = queue, layout.request_shape
        self.holds_objects = any(heading.encoding != "raw" for heading in form.headings)
        self._reader = reader_for(endpoint, form.headings, layout)
        self._write = writer(queue.source, wanted).write
        id_column = queue.source.id_column
        self._id_place = names.index(id_column) if id_column and id_column in names else None
        # A table export gives all its outputs at no more cost, and the gate then sees them all.
        is_whole = isinstance(endpoint, TableEndpoint) or not form.outputs
        self._computed = () if is_whole else tuple(sorted(name for name, _ in wanted))

    def gather(self, calls: list[Call]) -> tuple[Feed, Sequence[str]]:
        requests, rows = [call.payload[0] for call in calls], [call.rows or 1 for call in calls]
        return self._reader.feed(requests, rows), self._computed

    def answers(self, calls: list[Call], outputs: Tensors) -> Sequence[bytes]:
        rows = [call.rows or 1 for call in calls] if len(calls) > 1 else None
        return self._write(outputs, rows, [call.payload[1] for call in calls])

    def request_shapes(self, calls: list[Call]) -> Iterable[tuple[RequestShape, int]]:
        return ((self._shape, len(calls)),)

    def row_ids(self, calls: list[Call]) -> Sequence[Any]:
        if self._id_place is None:
            return ()
        requests, rows = [call.payload[0] for call in calls], [call.rows or 1 for call in calls]
        return self._reader.ids(requests, rows, self._id_place)


class Plan(NamedTuple):
    """How to run the requests of one form."""

    codec: Codec
    rows: int | None
    bytes: int  # The memory that the data takes.

    def submit(self, call: Call, data: Data, id: str) -> None:
        codec, rows, size = self
        if size > call.bytes:
            call.bytes = size
        if id and not call.request_id and id.isascii() and id.isprintable():
            call.request_id = id[:_MAX_REQUEST_ID_LENGTH]  # So the logs show the caller's own.
        codec.queue.submit_payload(call, codec, (data, id), rows, codec if rows else None)


class Plans(dict[Hashable, Plan]):
    """The plans for one version and one port, by any key that settles a request's form."""

    def __init__(self, writer: type[Writer], max_tensor_bytes: int) -> None:
        self._writer, self._max_tensor_bytes = writer, max_tensor_bytes
        self._codecs: dict[Hashable, Codec] = {}
        self._bytes = 0

    def add(self, key: Hashable, served: Served, form: Form) -> Plan:
        """Raises if no request of this form could be run."""
        queue, headings = served.batch_queue(form.signature), form.headings
        size = check_headings(headings, self._max_tensor_bytes)
        layout = Layout(queue.endpoint, headings, is_frame=form.is_frame)
        self._bytes += sum(
            _BYTES_A_HEADING + len(h.name + (h.content_type or "")) for h in headings
        )
        if self._bytes > _MAX_REMEMBERED_BYTES:
            self._bytes, self._codecs = 0, {}
            self.clear()
        manner = (
            form._replace(headings=tuple(heading._replace(shape=()) for heading in headings)),
            (layout.rows is None, *layout.row_shapes.values()),
        )
        if manner not in self._codecs:
            self._codecs[manner] = Codec(queue, form, layout, self._writer)
        plan = self[key] = Plan(self._codecs[manner], layout.rows, size)
        return plan


def check_counts(inputs: int, outputs: int) -> None:
    if max(inputs, outputs) > MAX_TENSORS:
        raise invalid(f"A request may name at most {MAX_TENSORS:,} inputs, and as many outputs.")


def unsupported(parameter: str) -> StatusError:
    return StatusError(Code.UNIMPLEMENTED, f"The parameter {parameter!r} is not supported.")


def chosen_version(name: str, version: str) -> tuple[str, int | None, str | None]:
    """The protocol's versions are text, so one that is not a number is taken for a label."""
    is_number = version.isascii() and version.isdecimal() and len(version) < 20
    return (name, int(version), None) if is_number else (name, None, version)


def _wanted_outputs(form: Form, endpoint: Endpoint, *, is_grpc: bool) -> list[tuple[str, bool]]:
    specs = endpoint.signature.outputs
    wanted = list(form.outputs or [(name, form.is_raw_by_default) for name in specs])
    names = [name for name, _ in wanted]
    if unknown := [name for name in names if name not in specs]:
        raise invalid(f"There is no output {unknown[0]!r}. The outputs are: {', '.join(specs)}.")
    if len(set(names)) < len(names):
        raise invalid("An output is asked for twice.")
    fields = [FIELDS[datatype_of(name, numpy_type(specs[name].dtype))] for name in names]
    # One output that has no typed field makes a whole gRPC answer raw.
    return [(name, True) for name in names] if is_grpc and not all(fields) else wanted
