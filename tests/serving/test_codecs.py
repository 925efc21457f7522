"""The quick readers and writers must agree with the general ones, and with TensorFlow's."""

import contextlib
import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from nightgate_core.data.rows import take
from nightgate_core.data.saved_model import TensorSpec
from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.tensors import NUMPY_TYPES, fill_proto, from_proto, strings
from nightgate_core.errors import StatusError
from nightgate_core.runtime import libtensorflow
from nightgate_core.runtime.endpoint import BatchSizes, Endpoint, TableEndpoint
from nightgate_core.runtime.feed import Feed
from nightgate_core.runtime.model import Model
from nightgate_core.runtime.string_records import plain_strings, ready_strings
from nightgate_core.runtime.table_values import TableValues
from nightgate_proto import inference_pb2, tensor_pb2
from nightgate_serving.inference import requests
from nightgate_serving.protocols.tf_serving import (
    bulk_numbers,
    grpc_messages,
    json_answers,
    json_requests,
)
from nightgate_serving.protocols.tf_serving.compiled_decoders import UNFIT, CompiledDecoder
from nightgate_serving.protocols.tf_serving.json_values import parse_object
from tests.support import models
from tests.support.models import tf

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
FLOAT, STRING = TensorSpec(tensor_pb2.DT_FLOAT, None), TensorSpec(tensor_pb2.DT_STRING, None)
NUMERIC = [dtype for dtype in NUMPY_TYPES.values() if dtype.kind in "biufc"]
numbers = st.floats(-1e39, 1e39) | st.integers(-(2**70), 2**70)
cells = numbers | st.none() | st.booleans() | st.text(max_size=3)
texts = st.text() | st.builds(str.__mul__, st.just("v"), st.sampled_from([22, 23, 64, 129]))
pytestmark = pytest.mark.filterwarnings("ignore:overflow")


def table_endpoint(*columns):
    """An endpoint without a model, for reading only."""
    inputs = {c.name: FLOAT if c.kind == "number" else STRING for c in columns}
    signature = SimpleNamespace(
        name="serving_default", inputs=inputs, defaults={}, has_parts=False, has_steady_cost=True
    )
    model, schema = (
        SimpleNamespace(signature=lambda *_: signature),
        Schema(columns, "regression", ("y",)),
    )
    return TableEndpoint(model, schema, TableValues(schema, {"code": {"7": "007"}}), BatchSizes())


def general(body, endpoint):
    inputs, request_shape = json_requests.predict_inputs(parse_object(body), endpoint)
    return endpoint.encode(inputs), request_shape


def assert_same(found, expected):
    found, expected = (t.inputs() if isinstance(t, Feed) else t for t in (found, expected))
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        if array.dtype.hasobject:
            as_bytes = np.vectorize(lambda v: v.encode() if isinstance(v, str) else v, [object])
            assert as_bytes(plain_strings(found[name])).tolist() == as_bytes(array).tolist()
        else:
            np.testing.assert_array_equal(found[name], array, strict=True)


@seeded
@given(
    hnp.arrays(st.sampled_from(NUMERIC), hnp.array_shapes(min_dims=0, min_side=0)), st.booleans()
)
def test_tensor_messages_agree_with_tensorflow(array, as_content):
    ours, theirs = tensor_pb2.TensorProto(), tf.make_tensor_proto(array)
    fill_proto(ours, array, as_content=as_content)
    read_by_them = tf.make_ndarray(type(theirs).FromString(ours.SerializeToString()))
    read_by_us = from_proto(tensor_pb2.TensorProto.FromString(theirs.SerializeToString()))
    np.testing.assert_array_equal(read_by_them, array, strict=True)
    np.testing.assert_array_equal(read_by_us, array, strict=True)


@pytest.fixture(scope="module")
def echo():
    return Model(models.echo())


@seeded
@given(
    st.lists(texts, min_size=1)
    | st.lists(texts.map(str.encode), min_size=1)
    | st.lists(texts | st.binary(max_size=30), min_size=1),
    st.sampled_from([1, 500]),
)
def test_strings_of_any_length_pass_through_the_runtime(echo, values, repeats):
    values = values * repeats
    for array in (strings(values), ready_strings(values)):
        assert_same(echo.signature("string").run({"x": array}), {"y": strings(values)})
        assert_same({"x": array}, {"x": strings(values)})


def test_equal_strings_are_read_back_as_one_object_whatever_followed_them():
    values = [text for number in range(400) for text in ("same", str(number))]
    assert len(set(map(id, plain_strings(ready_strings(values))[::2]))) == 1


@seeded
@given(st.data(), st.booleans())
def test_merged_table_rows_are_read_as_each_would_be_alone(data, by_row):
    endpoint = table_endpoint(
        Column("code", "category"), Column("a", "number"), Column("v", "number", 2)
    )
    number = st.floats(-1e39, 1e39) | st.integers(-(2**60), 2**60) | st.none() | st.booleans()
    # A float that is too large to be an exact id is refused.
    code = st.just(7) | cells.filter(lambda cell: not (type(cell) is float and abs(cell) >= 2**53))
    row = st.fixed_dictionaries(
        {"a": number, "v": st.tuples(number, number), "code": code, "new": cells}
    )
    batches = data.draw(st.lists(st.lists(row, min_size=1, max_size=3), min_size=1, max_size=3))
    bodies = [
        {"instances": rows} if by_row else {"inputs": {k: [r[k] for r in rows] for k in rows[0]}}
        for rows in batches
    ]
    bodies = [json.dumps(body).encode() for body in bodies]
    feeds, request_shapes = zip(*(general(body, endpoint) for body in bodies), strict=True)
    quick = CompiledDecoder(endpoint, request_shapes[0], feeds[0], by_row=by_row)

    payloads, rows = zip(*map(quick.decode, bodies), strict=True)
    assert list(rows) == list(map(len, batches))
    assert_same(quick.gather(list(payloads))[0], Feed.join(feeds))


@pytest.mark.parametrize("by_row", [True, False])
@pytest.mark.parametrize("odd", ["short", "long" * 10, "longer" * 100, None])
def test_a_long_request_is_read_in_parts_as_it_would_be_whole(by_row, odd):
    endpoint = table_endpoint(Column("a", "number"), Column("code", "category"))
    rows = [{"a": n, "code": odd if n == 500 else f"c{n}"} for n in range(1001)]
    body = {"instances": rows} if by_row else {"inputs": {k: [r[k] for r in rows] for k in rows[0]}}
    feed, request_shape = general(body := json.dumps(body).encode(), endpoint)
    quick = CompiledDecoder(endpoint, request_shape, feed, by_row=by_row)
    assert_same(quick.consume(quick.decode(body)[0])[0], feed)


nested = st.recursive(numbers | numbers | cells, lambda item: st.lists(item, max_size=3))
boxes = hnp.arrays(np.float64, hnp.array_shapes(max_side=2), elements=st.floats(-9, 9))


@settings(seeded, max_examples=600)
@given(
    st.sampled_from(["inputs", "instances"]),
    nested | boxes.map(np.ndarray.tolist) | st.lists(st.lists(nested, min_size=2, max_size=2)),
    st.booleans(),
    st.sampled_from([{}, {"signature_name": ""}, {"signature_name": "int8"}, {"inputs": [1]}]),
)
def test_the_quick_readers_accept_only_what_the_general_one_does(echo, key, value, named, more):
    endpoint = Endpoint(echo.signature(), BatchSizes())
    body = json.dumps({key: {"x": value} if named else value} | more).encode()
    first, request_shape = general(json.dumps({key: [[1, 2]]}).encode(), endpoint)
    quick, found = CompiledDecoder(endpoint, request_shape, first, by_row=key == "instances"), []
    with contextlib.suppress(*UNFIT):
        found.append(quick.gather([quick.decode(body)[0]])[0])
    if bulk_numbers.IS_AVAILABLE and (bulk := bulk_numbers.read(body, endpoint.signature)):
        found.append(bulk[0])
    for feed in found:
        assert more.get("signature_name") != "int8"
        assert_same(feed, general(body, endpoint)[0])


@pytest.mark.skipif(not bulk_numbers.IS_AVAILABLE, reason="pysimdjson is absent")
@pytest.mark.parametrize(
    ("content", "shape"),
    [
        (b'{"instances": [[[1], [2]], [[3], [4.5]]]}', (2, 2, 1)),
        (b'{"inputs": {"x": [1, 2]}, "signature_name": "serving_default"}', (2,)),
        (b'{"inputs": [[1, 2], [3], [4, 5, 6]]}', None),
        (b'{"inputs": [[1, 2], [3, [4]]]}', None),
        (b'{"inputs": [1, [], [2, 3]]}', None),
        (b'{"inputs": [1], "inputs": [2]}', None),
    ],
)
def test_bulk_reading_takes_only_rectangles(echo, content, shape):
    found = bulk_numbers.read(content, echo.signature())
    assert (found and found[0]["x"].shape) == shape


@seeded
@given(st.data())
def test_a_packed_message_is_read_as_the_general_reader_would(data):
    endpoint = table_endpoint(Column("a", "number"), Column("b", "number"), Column("c", "category"))
    request, rows = inference_pb2.PredictRequest(), data.draw(st.integers(1, 3))
    shapes = st.sampled_from([(rows,)] * 8 + [(rows, 1), (rows + 1,), (1, rows)])
    layouts = set()
    for name in "abc":
        array = data.draw(hnp.arrays("S2" if name == "c" else np.float32, shapes))
        layouts.add(array.shape)
        array = array.astype(object) if name == "c" else array
        fill_proto(request.inputs[name], array, as_content=data.draw(st.booleans()))
        if not data.draw(st.integers(0, 9)):  # The last value stands for the rest.
            del request.inputs[name].float_val[1:], request.inputs[name].string_val[1:]
            layouts.add("shortened")
    quick = grpc_messages.packed_feed(request, endpoint.packing)
    try:
        expected = endpoint.encode(requests.predict_inputs(request, endpoint.signature, 1 << 20))
    except StatusError:
        assert quick is None
    else:
        if quick is not None or layouts == {(rows,)}:  # It must not decline an ordinary message.
            assert_same(quick, expected)


@seeded
@given(st.data(), st.booleans())
def test_a_response_is_what_protobuf_would_have_written(data, as_content):
    shapes = hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=80)
    arrays = hnp.arrays(st.sampled_from(["f4", "f8", "i4"]), shapes, elements=st.integers(-9, 9))
    outputs = data.draw(st.dictionaries(texts, arrays, max_size=3))
    source = SimpleNamespace(model="m", version=data.draw(st.integers(0, 300)), signature="s")
    spec = {"name": "m", "version": {"value": source.version}, "signature_name": "s"}
    expected = inference_pb2.PredictResponse(model_spec=spec)
    for alias, array in outputs.items():
        fill_proto(expected.outputs[alias], array, as_content=as_content)
    content = grpc_messages.predict_response(source, as_content, outputs)
    assert inference_pb2.PredictResponse.FromString(content) == expected


@seeded
@given(st.data(), st.lists(st.integers(1, 2), min_size=1, max_size=4))
def test_merged_answers_are_written_as_each_would_be_alone(data, sizes):
    outputs = {}
    for name in data.draw(st.sets(st.sampled_from(["a", "%b", '"\0']), min_size=1)):
        shape = (sum(sizes), *data.draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0)))
        array = data.draw(hnp.arrays(st.sampled_from(["f4", "i8", "?", "S3"]), shape))
        outputs[name] = array.astype(object) if array.dtype.kind == "S" else array
    ends = np.cumsum([0, *sizes])
    spans = list(map(slice, ends, ends[1:]))
    parts, given_spans = [take(outputs, s) for s in spans], None if max(sizes) == 1 else spans

    assert json_answers.each_by_row(outputs, given_spans) == list(map(json_answers.by_row, parts))
    columnar = json_answers.each_columnar(outputs, given_spans)
    assert columnar == list(map(json_answers.columnar, parts))
    assert len(json.loads(json_answers.by_row(outputs))["predictions"]) == sum(sizes)


def test_strings_that_a_model_keeps_outlive_their_call():
    module, text = tf.Module(), {"x": tf.TensorSpec([3], tf.string)}
    module.kept = tf.Variable(["", "", ""])
    keep, recall = (lambda x: {"y": module.kept.assign(x)}), (lambda: {"y": module.kept})
    model = Model(models.export(module, keep=(keep, text), recall=(recall, {})))
    for letter in "ab":
        values = strings([letter, letter * 30, letter * 200])
        model.signature("keep").run({"x": values})
        assert_same(model.signature("recall").run({}), {"y": values})
    assert len(libtensorflow._lent) <= 1
