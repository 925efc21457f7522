"""The platforms' decoders agree with the reader of `:predict`, and no input breaks them."""

import contextlib
import json
import struct
import tracemalloc
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from nightgate_core.data.rows import take
from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import as_bytes
from nightgate_core.errors import StatusError
from nightgate_core.runtime.adapter import open_adapter
from nightgate_core.runtime.endpoint import BatchSizes, Endpoint
from nightgate_core.runtime.feed import Feed
from nightgate_proto.tensor_pb2 import DT_STRING
from nightgate_serving.protocols.open_inference import http_inference
from nightgate_serving.protocols.open_inference.datatypes import DTYPES, split_strings
from nightgate_serving.protocols.open_inference.grpc_inference import GrpcInference
from nightgate_serving.protocols.open_inference.writers import GrpcWriter, HttpWriter
from nightgate_serving.protocols.platforms import bodies
from nightgate_serving.protocols.tf_serving import json_requests
from tests.platforms import open_inference as oip
from tests.serving.test_codecs import FLOAT, assert_same, table_endpoint

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
pytestmark = pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
TABLE = (
    *(Column("a", "number"), Column("b", "number"), Column("v", "number", 2)),
    *(Column("code", "category"), Column("note", "category")),
)


class Decoder:
    """The real handlers of both ports, in front of a queue that only keeps what it is given."""

    def __init__(self, endpoint):
        class Served(SimpleNamespace):
            __hash__ = object.__hash__

        def keep(call, codec, payload, rows, group):
            call.codec, call.payload, call.rows, call.group = codec, payload, rows, group

        async def at_once(step, *args):
            return step(*args)

        vars(endpoint.signature).setdefault("outputs", {})
        source = SimpleNamespace(model="m", version=1, id_column="id")
        queue = SimpleNamespace(endpoint=endpoint, source=source, submit_payload=keep)
        served = Served(version=1, batch_queue=lambda _: queue, check_room=id)
        served.servable = SimpleNamespace(model=SimpleNamespace(signatures={}))
        shared = SimpleNamespace(
            settings=SimpleNamespace(max_tensor_bytes=1 << 22),
            decoders=SimpleNamespace(start=lambda _, d, *__: next(d(at_once).__await__(), None)),
        )
        catalog = SimpleNamespace(shared=shared, find=lambda *_: served)
        self._http = http_inference.HttpInference(catalog).bind({"model": "m"}).handle
        self._grpc = GrpcInference(catalog).infer

    def http(self, body, headers=None):
        call = SimpleNamespace(bytes=len(body), request_id="")
        length = (headers or {}).get(oip.LENGTH, "").encode()
        self._http(call, SimpleNamespace(compression="", header=lambda _: length), body)
        return call

    def grpc(self, content):
        self._grpc(call := SimpleNamespace(bytes=0, request_id="", name_model=id), content)
        return call

    def send(self, form, inputs):
        if form in ("raw", "typed"):
            return self.grpc(oip.message("m", inputs, is_raw=form == "raw").SerializeToString())
        if form == "binary":
            return self.http(*oip.binary_body(inputs))
        return self.http(*oip.json_body(inputs, nested=form == "nested"))


def gathered(*calls):
    codec = calls[0].codec
    return codec.gather(list(calls))[0], codec.row_ids(list(calls))


texts = st.text(st.characters(codec="utf-8"), max_size=4) | st.just("long" * 70)


def cells(code):
    if code == "O":
        return texts
    if code in ("f4", "f8"):
        return st.just(np.nan) | st.integers(-80, 80).map(lambda n: n / 8)
    return st.booleans() if code == "?" else st.integers(0, 100)


@seeded
@given(st.data(), st.sampled_from(oip.FORMS), st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_merged_rows_are_read_as_predict_would_read_each(data, form, sizes):
    endpoint, numeric = table_endpoint(*TABLE), ["f4", "f8", "i8", "u1", "?"]
    codes = {name: data.draw(st.sampled_from(numeric)) for name in "abv"}
    codes |= {name: data.draw(st.sampled_from([*"OOOO", *numeric])) for name in ("code", "note")}
    codes = dict(data.draw(st.permutations([*codes.items(), ("id", "i8"), ("extra", "O")])))
    tails = {name: data.draw(st.sampled_from([(), (1,)])) for name in codes} | {"v": (2,)}
    requests = [
        {
            n: data.draw(hnp.arrays(c, (rows, *tails[n]), elements=cells(c)))
            for n, c in codes.items()
        }
        for rows in sizes
    ]
    decoder = Decoder(endpoint)
    calls = [decoder.send(form, inputs) for inputs in requests]
    assert [(call.rows, call.group) for call in calls] == [(n, calls[0].codec) for n in sizes]

    columns = [{"inputs": {n: array.tolist() for n, array in r.items()}} for r in requests]
    alone = [endpoint.encode(json_requests.predict_inputs(c, endpoint)[0]) for c in columns]
    feed, ids = gathered(*calls)
    assert_same(feed, Feed.join(alone))
    assert ids == [each for inputs in requests for each in inputs["id"].ravel().tolist()]


@pytest.mark.parametrize("odd", ["", "é", "long" * 10, "longer" * 40, "longest" * 40, "a\0b"])
def test_many_raw_strings_are_read_as_typed_ones_are(odd):
    inputs = {name: np.ones((150, 2) if name == "v" else 150) for name in "abv"}
    for name in ("code", "note"):
        inputs[name] = np.array([odd if n % 7 < 2 else f"{name}{n}" for n in range(150)], object)
    decoder = Decoder(table_endpoint(*TABLE))
    assert_same(*(gathered(decoder.send(form, inputs))[0] for form in ("raw", "typed")))


def table_row(**cells):
    inputs = {name: np.ones((1, 2) if name == "v" else 1) for name in "abv"}
    return inputs | dict.fromkeys(("code", "note"), np.array(["a"], object)) | cells


@pytest.mark.parametrize("form", ["binary", "raw", "typed"])
def test_a_category_that_lost_digits_as_float32_is_refused(form):
    decoder = Decoder(table_endpoint(*TABLE))
    exact, rounded = (table_row(code=np.array([n], "f4")) for n in (2**24 - 1, 2**24 + 1))
    assert as_bytes(gathered(decoder.send(form, exact))[0].inputs()["code"][0]) == b"16777215"
    with pytest.raises(StatusError, match="lost digits"):
        gathered(decoder.send(form, rounded))


@pytest.mark.parametrize("name", ["code", "id"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_pd_json_cell_cannot_unpack_to_more_than_the_limits_allow(name, encoding):
    cell = (" [" + "[]," * 100_000 + "0]").encode(encoding)
    request = oip.message("m", table_row(**{name: np.array([cell], object)}), is_raw=True)
    (tensor,) = (each for each in request.inputs if each.name == name)
    tensor.parameters["content_type"].string_param = "pd_json"
    call = Decoder(table_endpoint(*TABLE)).grpc(request.SerializeToString())
    tracemalloc.start()
    try:
        if name == "id":
            assert gathered(call)[1] == [None]
        else:
            with pytest.raises(StatusError, match="'code' holds"):
                gathered(call)
        assert tracemalloc.get_traced_memory()[1] < 5 * len(cell)
    finally:
        tracemalloc.stop()


def test_an_id_that_could_not_be_sent_back_is_the_callers_mistake():
    body = json.dumps(json.loads(oip.json_body(table_row())[0]) | {"id": "\ud800"}).encode()
    with pytest.raises(StatusError, match="not valid Unicode"):
        Decoder(table_endpoint(*TABLE)).http(body)


strings = st.binary(max_size=5) | st.sampled_from([b"", b"a", b"\1", b"x" * 255, b"x" * 256])


@settings(seeded, max_examples=400)
@given(st.lists(st.lists(strings, max_size=4), min_size=1, max_size=3), st.data())
def test_raw_strings_are_split_alike_whether_few_or_many(columns, data):
    def one_by_one(part, count):
        found = []
        for _ in range(count):
            (length,) = struct.unpack("<I", part[:4])
            found.append(struct.unpack(f"{length}s", part[4 : 4 + length])[0])
            part = part[4 + length :]
        return struct.unpack("", part) or found

    columns = [column * data.draw(st.sampled_from([1, 100])) for column in columns]
    parts, counts = [oip.raw(np.array(c, object)) for c in columns], list(map(len, columns))
    assert split_strings(parts, counts) == [cell for column in columns for cell in column]

    at = data.draw(st.integers(0, len(parts[0])))
    parts[0] = parts[0][:at] + data.draw(st.binary(max_size=4)) + parts[0][at + 1 :]
    counts = data.draw(st.permutations(counts))
    try:
        expected = [cell for pair in zip(parts, counts, strict=True) for cell in one_by_one(*pair)]
    except struct.error:
        with pytest.raises(ValueError):
            split_strings(parts, counts)
    else:
        assert split_strings(parts, counts) == expected


@seeded
@given(st.data(), st.lists(st.integers(1, 2), min_size=2, max_size=4))
def test_merged_answers_are_written_as_each_would_be_alone(data, sizes):
    outputs = {}
    for name in data.draw(st.sets(st.sampled_from(["a", "%b", '"\0']), min_size=1)):
        shape = (sum(sizes), *data.draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0)))
        code = data.draw(st.sampled_from(["f4", "i8", "?", "O"]))
        elements = (texts | st.just("],[")).map(as_bytes) if code == "O" else None
        outputs[name] = data.draw(hnp.arrays(code, shape, elements=elements))
    ends, ids = np.cumsum([0, *sizes]), [data.draw(texts) for _ in sizes]
    parts = [take(outputs, span) for span in map(slice, ends, ends[1:])]
    for kind in (HttpWriter, GrpcWriter):
        is_raw = data.draw(st.booleans())
        writer = kind(SimpleNamespace(model="%d", version=1), [(n, is_raw) for n in outputs])
        alone = [writer.write(part, None, [id])[0] for part, id in zip(parts, ids, strict=True)]
        assert writer.write(outputs, sizes, ids) == alone


@pytest.fixture(scope="module")
def adapters(folder):
    return [
        open_adapter(folder / "models" / name / "1")
        for name in ("churn", "logistic", "echo", "orders")
    ]


@pytest.fixture(scope="module")
def endpoints(adapters):
    echoes = map(adapters[2].endpoint, ("string", "int8", "bool", "float16", "serving_default"))
    return [table_endpoint(*TABLE), adapters[1].endpoint(), adapters[3].endpoint(), *echoes]


leaves = st.none() | st.booleans() | st.floats() | st.integers(-(2**70), 2**70) | st.integers(0, 2)
leaves |= st.text(max_size=2) | st.sampled_from(["\ud800", "1", "[1]", "YQ==", {"b64": "YQ"}, {}])
anything = st.recursive(leaves, lambda item: st.lists(item, max_size=2), max_leaves=4)


def damaged(data, value):
    """A copy of a JSON value with one part replaced."""
    if not (value and isinstance(value, dict | list) and data.draw(st.integers(0, 9))):
        return data.draw(anything)
    key = data.draw(st.sampled_from(list(value) if type(value) is dict else range(len(value))))
    (copy := value.copy())[key] = damaged(data, value[key])
    return copy


@settings(seeded, max_examples=800)
@given(st.data())
def test_a_damaged_request_gives_a_feed_or_a_clear_error(endpoints, data):
    endpoint, form = data.draw(st.sampled_from(endpoints)), data.draw(st.sampled_from(oip.FORMS))
    inputs = {
        name: np.full((2, 2 if name == "v" else 1), "1" if spec.dtype == DT_STRING else 1).astype(
            "O" if spec.dtype == DT_STRING else "i8"
        )
        for name, spec in endpoint.signature.inputs.items()
    } | ({"id": np.arange(2)} if endpoint.ignores_extra_inputs else {})
    content_type = data.draw(st.sampled_from(["", "", "pd_json", "base64"]))
    datatype, decoder = data.draw(st.sampled_from([None] * 8 + list(DTYPES))), Decoder(endpoint)
    place = data.draw(st.integers(0, len(inputs) - 1))
    with contextlib.suppress(StatusError):
        if form in ("raw", "typed"):
            request = oip.message("m", inputs, is_raw=form == "raw")
            request.inputs[place].parameters["content_type"].string_param = content_type
            request.inputs[place].datatype = datatype or request.inputs[place].datatype
            content = request.SerializeToString()
            at = data.draw(st.integers(0, 2 * len(content)))
            call = decoder.grpc(content[:at] + data.draw(st.binary(max_size=1)) + content[at + 1 :])
        else:
            body, headers = oip.binary_body(inputs) if form == "binary" else oip.json_body(inputs)
            length = int(headers.get(oip.LENGTH, len(body)))
            tensor = (request := json.loads(body[:length]))["inputs"][place]
            tensor.setdefault("parameters", {})["content_type"] = content_type
            tensor["datatype"] = datatype or tensor["datatype"]
            if "data" in tensor and data.draw(st.booleans()):
                tensor["data"] = damaged(data, tensor["data"])
            elif data.draw(st.booleans()):
                request = damaged(data, request)
            text = json.dumps(request).encode() + b" " * data.draw(st.sampled_from([0, 3000]))
            call = decoder.http(text + body[length:], {oip.LENGTH: str(len(text))})
        feed = gathered(call)[0]
        assert call.rows in (None, feed.rows)
        for name, array in feed.inputs().items():
            kinds = set(map(type, array.ravel().tolist()))
            assert (endpoint.signature.inputs[name].dtype == DT_STRING) == (
                kinds <= {str, bytes}
            ) or not kinds


JUNK = [
    "",
    " ",
    "]",
    "[",
    '"',
    ",",
    "1",
    "0",
    "\\",
    "é",
    '"]},{"name":"note","data":["',
    "null",
    "NaN",
]


@settings(seeded, max_examples=500)
@given(st.data(), st.booleans(), st.sampled_from([{}, {"id": "a"}, {"parameters": {"id": "a"}}]))
def test_a_template_reads_only_what_the_general_reader_would(data, is_binary, fields):
    def request(text):
        inputs = {name: np.full((1, 2) if name == "v" else 1, 1.5) for name in "abv"}
        inputs |= dict.fromkeys(("code", "note"), np.array([text], object))
        return (oip.binary_body if is_binary else oip.json_body)(inputs, **fields)

    def outcome(decoder):
        try:
            call = decoder.http(body, headers)
        except StatusError as error:
            return error.message
        return repr((call.payload, call.rows))

    taught, (body, headers) = Decoder(table_endpoint(*TABLE)), request("first")
    taught.http(body, headers)
    if "parameters" not in fields:  # It must not decline an ordinary request.
        with mock.patch.object(http_inference, "_parse", side_effect=AssertionError):
            taught.http(*request("another"))
    body, headers = request(data.draw(st.sampled_from(JUNK) | texts))
    at = data.draw(st.integers(0, len(body)))
    body = (
        body[:at]
        + data.draw(st.sampled_from(JUNK)).encode()
        + body[at + data.draw(st.booleans()) :]
    )
    assert outcome(taught) == outcome(Decoder(table_endpoint(*TABLE)))


@settings(seeded, max_examples=600)
@given(st.data())
def test_a_damaged_invocation_gives_a_feed_or_a_clear_error(adapters, data):
    adapter = data.draw(st.sampled_from(adapters))
    names = data.draw(st.sampled_from([list(adapter.signature.inputs), list("abcd")]))
    rows = [[1] * len(names)] * 2
    records = [dict(zip(names, row, strict=True)) for row in rows]
    forms = [{"dataframe_split": {"columns": names, "data": rows}}, {"dataframe_records": records}]
    forms += [{"dataframe_split": {"data": rows}}, {"inputs": records}, records]
    read = data.draw(st.sampled_from([bodies.from_json, bodies.from_json_lines, bodies.from_csv]))
    if read is bodies.from_csv:
        text = "\n".join(
            ",".join(map(str, row)) for row in [names, *rows][data.draw(st.booleans()) :]
        )
        at = data.draw(st.integers(0, len(text)))
        junk = data.draw(st.text('",\r\n\0 .-1enaé', max_size=3) | st.just("9" * 5000))
        text = text[:at] + junk + text[at + 1 :]
    else:
        text = json.dumps(damaged(data, data.draw(st.sampled_from(forms))))
    with contextlib.suppress(StatusError):
        request = read(text.encode(), adapter)
        endpoint = adapter.endpoint(json_requests.signature_name(request) or "serving_default")
        feed = endpoint.encode(json_requests.predict_inputs(request, endpoint)[0])
        json_requests.row_ids(request, "customer", feed.rows)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x\n1\n\n3\n", None),  # Polars writes a lone null so.
        ("\r\n2\r\n", None),
        ('x\n1\n""\n3\n\n', 3),
        ("1,2\n\n3,4\n", 2),
    ],
)
def test_a_blank_line_of_csv_never_shifts_the_answers(adapters, text, rows):
    if rows is None:
        with pytest.raises(StatusError, match="blank"):
            bodies.from_csv(text.encode(), adapters[1])
    else:
        inputs = bodies.from_csv(text.encode(), adapters[1])["inputs"]
        assert len(inputs["x"] if isinstance(inputs, dict) else inputs) == rows


@pytest.mark.parametrize(
    ("shapes", "rows"),
    [
        ({"x": (2, 3), "k": (2,)}, 2),
        ({"x": (2, 3), "k": (5,)}, None),
        ({"x": (2, 3), "k": ()}, None),
        ({"x": (2, 3)}, None),  # The default of k has no rows.
    ],
)
def test_only_a_request_of_rows_may_be_merged(shapes, rows):
    signature = SimpleNamespace(inputs={"x": FLOAT, "k": FLOAT}, defaults={"k": np.float32(1)})
    signature.has_parts = signature.has_steady_cost = False
    decoder = Decoder(Endpoint(signature, BatchSizes(merges=True)))
    call = decoder.send("raw", {name: np.zeros(shape) for name, shape in shapes.items()})
    assert (call.rows, call.group is None) == (rows, rows is None)
