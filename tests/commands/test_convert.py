import json

import pytest
import tensorflow as tf

from tests.commands.in_process import nightgate

TABLE = """\
zip;price;count;day;shape
00501;1,5;16777217;31.01.2024;[1, 2]
10001;NA;-3;;[3, 4]
"""


@pytest.fixture
def table(tmp_path):
    (tmp_path / "data.csv").write_text(TABLE)
    return tmp_path / "data.csv"


def features(record):
    found = tf.train.Example.FromString(record.numpy()).features.feature
    return {name: getattr(f, f.WhichOneof("kind")).value[:] for name, f in found.items()}


def test_tensorflow_reads_the_records(table, tmp_path):
    output = tmp_path / "out.tfrecord.gz"
    done = nightgate("convert", table, "--output", output, "--int64", "count", "--json")
    assert json.loads(done.stdout)["features"]["count"] == "int64"
    assert [features(record) for record in tf.data.TFRecordDataset(str(output), "GZIP")] == [
        {
            "zip": [b"00501"],
            "price": [1.5],
            "count": [16777217],
            "day": [b"2024-01-31"],
            "shape": [1, 2],
        },
        {"zip": [b"10001"], "count": [-3], "shape": [3, 4]},
    ]


def test_rounding_is_pointed_out(table, tmp_path):
    done = nightgate("convert", table, "--output", tmp_path / "out.tfrecord")
    assert "round the large whole numbers in 'count'" in done.stderr


def test_a_failure_writes_nothing(table, tmp_path):
    done = nightgate("convert", table, "-o", tmp_path / "out", "--int64", "price", expect=2)
    assert "'price' holds 1.5" in done.stderr
    assert list(tmp_path.iterdir()) == [table]


def test_records_score_as_their_table_does(models, data, tmp_path):
    nightgate("convert", data, "--output", tmp_path / "out.tfrecord")
    scores = [nightgate("predict", models / "three", p) for p in (data, tmp_path / "out.tfrecord")]
    assert scores[0].stdout == scores[1].stdout
