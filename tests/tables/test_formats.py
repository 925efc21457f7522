"""Parquet, JSON Lines and TFRecord, and tables of several files."""

import datetime
import decimal
import gzip

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nightgate_core.data.examples import encode_examples
from nightgate_core.data.schema import Column
from nightgate_core.data.tensors import strings
from nightgate_core.data.tfrecord import frame
from nightgate_core.errors import InputError
from nightgate_proto.tensor_pb2 import Example
from nightgate_training.tables import open_table, to_tensors

EXPECTED = {
    "city": ["Oslo", None, "Rome"],
    "day": ["2024-01-31", "2024-02-01T09:30:00", None],
    "price": [1.5, None, -3.0],
    "shape": [[1.0, 2.0], [0.5, -4.0], None],
}


def records(*rows):
    def feature(values):
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        return {kind: {"value": values}}

    examples = (
        Example(features={"feature": {name: feature(values) for name, values in row.items()}})
        for row in rows
    )
    return b"".join(frame(example.SerializeToString()) for example in examples)


RECORDS = records(
    {"city": [b"Oslo"], "day": [b"2024-01-31"], "price": [1.5], "shape": [1.0, 2.0]},
    {"day": [b"2024-02-01 09:30"], "shape": [0.5, -4.0]},
    {"city": [b"Rome"], "price": [-3.0]},
)
JSON_LINES = """\
{"city": "Oslo", "day": "2024-01-31", "price": 1.5, "shape": [1, 2]}

{"day": "2024-02-01T09:30:00+01:00", "price": NaN, "shape": [0.5, -4], "city": null}
{"city": " Rome", "price": "-3"}
"""
JSON_ARRAY = "[\n" + ",\n".join(filter(None, JSON_LINES.splitlines())) + "\n]"
CSV = """\
city,day,price,shape
Oslo,2024-01-31,1.5,"[1, 2]"
,2024-02-01 09:30,,"[0.5,-4]"
Rome,,-3,
"""


@pytest.mark.parametrize(
    "content", [RECORDS, JSON_LINES.encode(), JSON_ARRAY.encode(), CSV.encode()]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_format_gives_one_result_whatever_the_file_is_called(write, read, content, pack):
    assert read(write(pack(content), "shard")) == EXPECTED


def test_parquet_types(tmp_path, read):
    path = tmp_path / "[a].parquet"
    typed = {
        "city": pl.Series(EXPECTED["city"], dtype=pl.Categorical),
        "day": [datetime.datetime(2024, 1, 31), datetime.datetime(2024, 2, 1, 9, 30), None],
        "price": [decimal.Decimal("1.5"), None, decimal.Decimal("-3.0")],
        "paid": [True, False, None],
        "shape": pl.Series(EXPECTED["shape"], dtype=pl.Array(pl.Float32, 2)),
    }
    pl.DataFrame(typed).write_parquet(path)
    assert read(path) == EXPECTED | {"paid": ["true", "false", None]}


def test_a_code_reads_alike_as_text_integer_and_float(write, read):
    files = [write("k,v\n7,1\n"), write('{"k": 7.0}', "a.jsonl"), write(records({"k": [7]}), "b")]
    assert read(*files, columns=[Column("k", "category")]) == {"k": ["7"] * 3}


def test_a_key_may_first_appear_on_the_last_line(write, read):
    assert read(write('{"a": 1}\n' * 3 + '{"b": "x"}', "a.jsonl"))["b"] == [None] * 3 + ["x"]


def test_tensors_mark_missing_values_as_exports_expect(write):
    table = open_table([write(CSV)])
    columns = table.infer().columns
    tensors = to_tensors(next(table.batches(columns)), columns)
    assert tensors["city"].tolist() == ["Oslo", "", "Rome"]
    expected = np.array([[1, 2], [0.5, -4], [np.nan] * 2], np.float32)
    np.testing.assert_array_equal(tensors["shape"], expected, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.tfrecord", RECORDS[:-10], "a.tfrecord: record 3 is cut short"),
        ("a.tfrecord", RECORDS.replace(b"Rome", b"Roma"), "a.tfrecord: record 3 is corrupt"),
        ("a.tfrecord", RECORDS + frame(b"plain text"), "record 4 is not a tf.Example"),
        ("a.tfrecord", RECORDS + records({"shape": [1.0] * 3}), "record 4, column 'shape'"),
        ("a.jsonl", JSON_LINES[:-8], "a.jsonl, line 4: .* is not a whole JSON object"),
        ("a.json", '[\n{"a": 1},\n', "a.json is not valid JSON: .* line 3"),
        ("a.json", '[{"a": 1}, 2]', "a.json, row 2: '2' is not a JSON object"),
        ("a.parquet", b"PAR1\x15" + bytes(40), "a.parquet is cut short"),
    ],
)
def test_damage_is_located(write, read, name, content, fault):
    with pytest.raises(InputError, match=fault):
        read(write(content, name))


def test_a_glob_passes_over_the_marks_of_spark_and_hadoop(tmp_path, write, read):
    write("x,y\n1,a\n", "day=1/part-0.csv")
    write('{"committer": "magic"}', "day=1/_SUCCESS")
    write("", "day=1_$folder$")
    write("x,y\n2,b\n", "day=1/_late.csv")
    assert read(tmp_path / "day=*")["x"] == read(tmp_path / "day=1/*")["x"] == [1]
    assert read(tmp_path / "day=1/_*.csv")["x"] == read(tmp_path / "*/_late.csv")["x"] == [2]


def test_directories_and_globs_read_each_file_once_in_order(tmp_path, write, read):
    write("a,b\n2,x\n", "days/2/part.csv")
    first = write('{"B": "x", "A": 1}', "days/1/part.jsonl")
    for ignored in ("_SUCCESS", "_temporary/part.csv", ".part.csv", "README.md"):
        write("a,b\n9,x\n" if ignored != "README.md" else "# Days", f"days/{ignored}")
    columns = [Column("a", "number")]
    assert read(tmp_path / "days", columns=columns) == {"a": [1, 2]}
    assert read(tmp_path / "days/[12]/part.*", first, columns=columns) == {"a": [1, 2]}


def test_absent_files_and_columns_are_named(tmp_path, write, read):
    with pytest.raises(InputError, match="No file matches"):
        read(tmp_path / "*.csv")
    with pytest.raises(InputError, match=r"holds no table"):
        read(tmp_path)
    with pytest.raises(InputError, match=r"other\.csv has no column in common"):
        read(write(CSV), write("shop,owner\nBern,Ada\n", "other.csv"))
    with pytest.raises(InputError, match=r"no column 'prise'\. Did you mean 'price'"):
        read(write(CSV), columns=[Column("prise", "number")])


def test_a_column_that_a_file_lacks_is_missing_there_with_a_note(write):
    table = open_table([write("a\n1\n", "old.csv"), write("a,b\n2,x\n", "new.csv")])
    frames = table.batches([Column("a", "number"), Column("b", "category")])
    assert pl.concat(frames).rows() == [(1, None), (2, "x")]
    (note,) = table.notes
    assert "'b' is not in 1 of the 2 files" in note and "old.csv" in note


ROWS = st.lists(
    st.tuples(
        st.none() | st.floats(-(2.0**100), 2.0**100, width=32),
        st.none() | st.integers(1 - 2**53, 2**53 - 1),
        st.none() | st.text("xyé中", min_size=1, max_size=150),
    ),
    max_size=20,
)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(ROWS)
def test_examples_agree_with_protobuf_both_ways(write, read, rows):
    floats, integers, texts = map(list, zip((1.0, 1, "x"), *rows, strict=True))
    encoded = encode_examples(
        {
            "f": np.array(floats, float),
            "i": np.array(integers, float),
            "t": strings([text or "" for text in texts]),
        },
        integers={"i"},
    )
    parsed = [Example.FromString(record) for record in encoded]
    features = [example.features.feature for example in parsed]
    assert [f["f"].float_list.value[0] if "f" in f else None for f in features] == floats
    assert [f["i"].int64_list.value[0] if "i" in f else None for f in features] == integers
    assert [f["t"].bytes_list.value[0].decode() if "t" in f else None for f in features] == texts

    path = write(b"".join(frame(example.SerializeToString()) for example in parsed))
    columns = [Column("f", "number"), Column("i", "number"), Column("t", "category")]
    assert read(path, columns=columns) == {"f": floats, "i": integers, "t": texts}
