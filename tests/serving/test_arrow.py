"""An Arrow body means what the same values mean in JSON, and has the same limits."""

import datetime
import decimal
import gzip
import json
import random
import struct
import uuid
import zoneinfo

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightgate_core.data.schema import Column
from nightgate_core.errors import StatusError
from nightgate_core.runtime.endpoint import BatchSizes, Endpoint
from nightgate_core.runtime.model import Model
from nightgate_serving.protocols.arrow import answers
from nightgate_serving.protocols.arrow.framing import measure
from nightgate_serving.protocols.arrow.requests import ArrowRequest
from tests.serving.test_codecs import assert_same, general, seeded, table_endpoint
from tests.support import models

ARROW = {"Content-Type": "application/vnd.apache.arrow.stream"}
LIMIT = 1 << 20
BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
pytestmark = pytest.mark.filterwarnings("ignore:overflow")


def stream(table, rows_a_batch=None, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows_a_batch)
    return sink.getvalue().to_pybytes()


def read(body, endpoint, id_column=None):
    size = measure(body)
    if size.unpacked_bytes + size.values + size.dictionary_bytes > LIMIT:
        raise StatusError(8, "Too large.")
    return ArrowRequest(body, LIMIT, 32 * LIMIT).read(endpoint, id_column)


def outcome(reading):
    try:
        return reading()[0]
    except StatusError as error:
        return error.message


def assert_like_json(table, cells, endpoint, **options):
    found = outcome(lambda: read(stream(table, **options), endpoint))
    expected = outcome(lambda: general(json.dumps({"inputs": cells}).encode(), endpoint))
    if isinstance(expected, str) or isinstance(found, str):
        assert found == expected
    else:
        assert_same(found, expected)


texts = st.text(max_size=3) | st.sampled_from(["v" * size for size in (22, 23, 24, 200)])
LEAVES = [
    (pa.null(), st.none()),
    (pa.bool_(), st.booleans()),
    (pa.int8(), st.integers(-128, 127)),
    (pa.int64(), st.integers(-(2**53), 2**53) | st.just(7)),
    (pa.uint64(), st.just(2**64 - 1) | st.integers(0, 9)),
    (pa.float32(), st.sampled_from([0.1, 7.0, -2.5e-3])),
    (pa.float64(), st.floats(allow_infinity=False).map(lambda value: value + 0.0)),
    *((kind, texts) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    (pa.dictionary(pa.int8(), pa.string()), texts),
    (pa.dictionary(pa.uint32(), pa.int64()), st.integers(0, 9)),
]


@st.composite
def columns(draw, rows, depth=0, leaves=LEAVES):
    kind, cells = draw(st.sampled_from(leaves))
    has_nulls, layout = draw(st.booleans()), draw(st.sampled_from(["fixed", "list", "ragged"]))
    cells = cells | st.none() if has_nulls else cells
    for _ in range(depth):
        kind = pa.list_(kind, 2) if layout == "fixed" else pa.large_list(kind)
        cells = st.lists(cells, min_size=1 if layout == "ragged" else 2, max_size=2)
        cells = cells | st.none() if has_nulls else cells
    values = draw(st.lists(cells, min_size=rows, max_size=rows))
    return pa.array(values, kind), values


writings = st.fixed_dictionaries(
    {
        "rows_a_batch": st.sampled_from([None, 1, 2]),
        "compression": st.sampled_from([None, "zstd", "lz4"]),
    }
)


@settings(seeded, max_examples=500)
@given(st.data(), st.integers(1, 4), writings)
def test_a_table_export_reads_arrow_as_it_reads_json(data, rows, options):
    endpoint = table_endpoint(
        Column("code", "category"),
        Column("city", "category"),
        Column("a", "number"),
        Column("v", "number", 2),
    )
    cells = {"code": ["x"] * rows, "city": ["y"] * rows, "a": [1.5] * rows, "v": [[1, 2]] * rows}
    arrays = dict(cells)
    for name in data.draw(st.sets(st.sampled_from([*cells, "extra"]), min_size=1, max_size=2)):
        arrays[name], cells[name] = data.draw(columns(rows, depth=int(name == "v")))
    assert_like_json(pa.table(arrays), cells, endpoint, **options)


@settings(seeded, max_examples=300)
@given(st.data(), st.integers(1, 4))
def test_a_table_without_vectors_is_read_at_once_as_json_is(data, rows):
    kinds = {"a": "number", "b": "number", "c": "category", "d": "category"}
    names = data.draw(st.lists(st.sampled_from("abcd"), min_size=1, unique=True))
    endpoint = table_endpoint(*(Column(name, kinds[name]) for name in names))
    arrays, cells = {}, {}
    for name in data.draw(st.permutations("abcd")):
        leaves = LEAVES[1:7] if kinds[name] == "number" else LEAVES[7:9]
        arrays[name], cells[name] = data.draw(columns(rows, leaves=leaves))
    assert_like_json(pa.table(arrays), cells, endpoint)


@pytest.fixture(scope="module")
def echo():
    return Model(models.echo())


@settings(seeded, max_examples=400)
@given(st.data(), st.sampled_from(["serving_default", "int8", "bool", "string"]), writings)
def test_any_other_model_reads_arrow_as_it_reads_json(echo, data, signature, options):
    array, cells = data.draw(columns(data.draw(st.integers(1, 3)), data.draw(st.integers(0, 2))))
    endpoint = Endpoint(echo.signature(signature), BatchSizes())
    assert_like_json(pa.table({"x": array}), {"x": cells}, endpoint, **options)


SUMMER, WINTER = (datetime.datetime(2024, month, 1, 9, 30, tzinfo=BERLIN) for month in (7, 1))
NAME = uuid.UUID(int=7)


@pytest.mark.parametrize(
    ("kind", "array", "cells"),
    [
        ("date", pa.array([SUMMER.date(), None]), ["2024-07-01", None]),
        (
            "date",
            pa.array([SUMMER, None, WINTER], pa.timestamp("ns", "Europe/Berlin")),
            ["2024-07-01T09:30:00+02:00", None, "2024-01-01T09:30:00+01:00"],
        ),
        ("date", pa.array([SUMMER], pa.timestamp("s", "-03:30")), ["2024-07-01T04:00:00-03:30"]),
        ("date", pa.array([SUMMER], pa.timestamp("us", "UTC")), ["2024-07-01T07:30:00Z"]),
        ("date", pa.array([-1, 0], pa.timestamp("ms")), ["1969-12-31T23:59:59", "1970-01-01"]),
        ("number", pa.array([SUMMER]), ["2024-07-01"]),
        ("number", pa.array([1500, None], pa.duration("ms")), [1.5, None]),
        ("number", pa.array([decimal.Decimal("1.25"), None]), [1.25, None]),
        ("category", pa.array([decimal.Decimal(10**30 + 1)]), [10**30 + 1]),
        ("category", pa.array([NAME.bytes, None], pa.uuid()), [str(NAME), None]),
        ("category", pa.array([b"\xff\0"]), [{"b64": "/wA="}]),
        ("category", pa.array([{"x": 1}]), [{"x": 1}]),
        ("category", pa.array([], pa.string()), []),
        ("category", pl.Series(["b", None], dtype=pl.Categorical).to_arrow(), ["b", None]),
    ],
)
def test_types_that_json_lacks_are_read_as_a_caller_would_spell_them(kind, array, cells):
    assert_like_json(pa.table({"c": array}), {"c": cells}, table_endpoint(Column("c", kind)))


def test_structs_spare_columns_and_ids():
    endpoint = table_endpoint(Column("home.size", "number"), Column("home.at.city", "category"))
    cells = {"home": [{"size": 2, "at": {"city": "Oslo"}}, None], "id": ["a", None]}
    assert_like_json(pa.table(cells), cells, endpoint)
    assert_like_json(pa.table({"hone": cells["home"]}), {"hone": cells["home"]}, endpoint)
    _, shape, ids = read(stream(pa.table(cells)), endpoint, "id")
    assert (shape.extra_fields, ids) == ({"home", "id"}, ["a", None])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pa.table([[1], [2]], ["c", "c"]), "several columns named 'c'"),
        (pa.table({"c": pa.array([2**24], pa.float32())}), "lost digits"),
        (pa.table({"c": pa.array([[1]], pa.list_view(pa.int8()))}), "no input takes"),
        (pa.table({"c": pa.DictionaryArray.from_arrays([0] * 999, ["x" * 9999])}), "written out"),
    ],
)
def test_a_column_that_cannot_be_read_is_named(table, message):
    with pytest.raises(StatusError, match=message):
        read(stream(table), table_endpoint(Column("c", "category")))


def test_views_of_one_long_text_count_each_time():
    views = pa.py_buffer(struct.pack("<i4sii", 9999, b"xxxx", 0, 0) * 999)
    array = pa.Array.from_buffers(pa.string_view(), 999, [None, views, pa.py_buffer(b"x" * 9999)])
    with pytest.raises(StatusError, match="written out"):
        read(stream(pa.table({"c": array})), table_endpoint(Column("c", "category")))


def test_columns_that_share_one_long_name_are_refused_unread():
    names = ["n" * 50_000, *map(str, range(200))]
    body = bytearray(stream(pa.table([[0]] * len(names), names)))
    assert measure(bytes(body)).values == len(names)
    first = body.index(struct.pack("<I", len(names))) + 4  # The schema's list of columns.
    (target,) = struct.unpack_from("<I", body, first)
    struct.pack_into("<201I", body, first, *range(target, target - 4 * len(names), -4))
    with pytest.raises(StatusError, match="far more than it holds"):
        measure(bytes(body))


@pytest.mark.parametrize("is_plain", [True, False])
def test_mangled_streams_are_read_or_refused_and_never_crash(is_plain):
    plain = table_endpoint(Column("text", "category"), Column("count", "number"))
    endpoint = (
        plain
        if is_plain
        else table_endpoint(
            *(Column(name, "category") for name in ("text", "view", "coded", "count", "home.city")),
            Column("at", "date"),
            Column("price", "number"),
            Column("v", "number", 2),
        )
    )
    words = ["a", None, "a text that is too long to sit inline"]
    table = pa.table(
        {
            "text": words,
            "view": pa.array(words, pa.string_view()),
            "coded": pa.array(words).dictionary_encode(),
            "count": [1, None, 3],
            "price": [decimal.Decimal("1.5"), None, decimal.Decimal(3)],
            "home": [{"city": word} for word in words],
            "at": [SUMMER, None, WINTER],
            "v": [[1.0, 2.0], None, [3.0, None]],
        }
    )
    seeds = [stream(table), stream(table, 2), stream(table, compression="zstd")]
    chance, codes = random.Random(0), set()
    for _ in range(6000):
        body = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            body[chance.randrange(len(body))] = chance.choice(
                [0, 1, 127, 255, *chance.randbytes(2)]
            )
        try:
            read(bytes(body[: chance.choice([None] * 9 + [chance.randrange(len(body))])]), endpoint)
            codes.add("read")
        except StatusError as error:
            codes.add(int(error.code))
    assert codes == {"read", 3, 8}


def test_nulls_that_stand_for_wide_vectors_count_in_full():
    endpoint, cells = table_endpoint(Column("v", "number", 100_000)), {"v": [None] * 100}
    for reading in (
        lambda: read(stream(pa.table(cells)), endpoint),
        lambda: general(json.dumps({"inputs": cells}).encode(), endpoint),
    ):
        assert "--max-tensor-bytes" in outcome(reading)


def test_outputs_become_columns():
    outputs = {
        "matrix": np.arange(12, dtype=np.float16).reshape(2, 3, 2),
        "flag": np.array([True, False]),
        "empty": np.zeros((2, 0), np.int8),
        "text": np.array([b"a", "é".encode()], object),
        "raw": np.array([b"a", b"\xff"], object),
    }
    expected = {name: array.tolist() for name, array in outputs.items()} | {"text": ["a", "é"]}
    assert pa.ipc.open_stream(answers.table(outputs)).read_all().to_pydict() == expected
    with pytest.raises(StatusError, match="one entry for each row"):
        answers.table({"total": np.array(1.0)})


def post(server, body, **headers):
    return server.post("echo:predict", body, headers=ARROW | headers)


def test_a_table_goes_in_and_a_table_comes_out(usual_server):
    body = pl.DataFrame({"x": ["a", "é" * 99]}).to_arrow(compat_level=pl.CompatLevel.newest())
    body = stream(body.replace_schema_metadata({"signature_name": "string"}), 1)
    zipped = post(usual_server, gzip.compress(body), **{"Content-Encoding": "gzip"})
    for answer in (zipped, post(usual_server, body)):
        assert answer.headers["Content-Type"] == ARROW["Content-Type"]
        assert answer.headers["X-Model-Version"] == "1"
        assert pl.read_ipc_stream(answer.content)["y"].to_list() == ["a", "é" * 99]


def test_bad_and_oversized_bodies_get_json_errors(usual_server):
    small = stream(pa.table({"x": [1.5]}))
    zeros = pa.table({"x": pa.array(["0" * (1 << 20)] * 65)})
    coded = pa.table({"x": pa.DictionaryArray.from_arrays([0] * 300, ["0" * (1 << 20)])})
    text = stream(pa.table({"x": ["ab", "cd"]}))
    for body, status, message in (
        (b'{"instances": [1.5]}', 400, "not a valid Arrow stream"),
        (b"", 400, "no schema"),
        (b"ARROW1\0\0" + small, 400, "an Arrow file"),
        (small[:-12], 400, "cut short"),
        (small + small, 400, "follows its end"),
        (text.replace(struct.pack("<3i", 0, 2, 4), struct.pack("<3i", 0, 99, 4)), 400, "ffset"),
        (stream(zeros, compression="zstd"), 413, "--max-request-bytes"),
        (stream(pa.table({"x": pa.nulls(10**7)})), 413, "--max-tensor-bytes"),
        (stream(coded, 1), 413, "--max-tensor-bytes"),
    ):
        usual_server.predict(
            "echo", [1.5]
        )  # A decoder for JSON is then ready, and must not be used.
        answer = post(usual_server, body)
        assert (answer.status_code, message in answer.json()["error"]) == (status, True), (
            answer.text
        )
