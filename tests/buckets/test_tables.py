"""A table in a bucket reads as the same files do in a folder."""

import gzip

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

from nightgate_core.buckets import mirror
from nightgate_core.errors import InputError
from nightgate_training.tables import open_table
from nightgate_training.tables.writing import open_output
from tests.support.buckets import put_folder

ROWS = pl.DataFrame({"x": [1, 2], "y": ["a", "b"]})


@pytest.fixture
def lake(s3, tmp_path):
    """Local files, and their copies in the bucket."""
    files = {
        "t/day=1/a b#%20é.csv": b"x,y\n1,a\n",
        "t/day=1/[1].csv": b"x,y\n2,a\n",
        "t/day=2/part.csv.gz": gzip.compress(b"x,y\n3,b\n"),
        "t/day=2/000000_0": b"x,y\n4,b\n",
        "t/day=2/.hidden.csv": b"x,y\n5,b\n",
        "t/day=2/old.csv.bak": b"x,y\n6,b\n",
        "t/day=2/_SUCCESS": b"",
        "t2/other.csv": b"x,y\n7,c\n",
    }
    for name, content in files.items():
        (path := tmp_path / "lake" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    ROWS.write_parquet(tmp_path / "lake/t/day=1/rows.parquet")
    put_folder(tmp_path / "lake", s3)
    return tmp_path / "lake"


def rows_of(source):
    table = open_table([str(source)])
    return pl.concat(table.batches(table.infer(keep_all=True).columns)).rows()


def test_files_folders_and_globs(lake, s3):
    patterns = [
        "t/day=1/[1].csv",
        "t/*/*.csv",
        "t/day=[2]",
        "t?",
        "t/day=2/[0_]*",
        "**/*.csv",
        "t/**/day=2",
        "**/t2/**",
        "t",
    ]
    for pattern in patterns:
        assert rows_of(s3 / pattern) == rows_of(lake / pattern), pattern
    assert len(rows_of(s3 / "t")) == 6
    with pytest.raises(InputError, match=f"No file matches {s3}/t/day"):
        rows_of(s3 / "t/day")


def test_only_the_files_that_are_read_are_downloaded(lake, s3, relay):
    relay.reset()
    rows_of(s3 / "t")
    fetched = [line for line in relay.requests if line.startswith("GET") and "?" not in line]
    assert len(fetched) == 5


def test_a_delta_table_is_read_without_its_deleted_rows_and_never_in_part(s3, relay, tmp_path):
    local = tmp_path / "delta"
    rows = ROWS.with_columns(pl.Series("y", ["a b%", "c/é"]))
    write_deltalake(local, rows, partition_by=["y"])
    DeltaTable(local).delete("x = 2")
    put_folder(local, s3 / "delta")
    with pytest.raises(InputError, match="part of the Delta table"):
        rows_of(s3 / "delta/*/*.parquet")
    assert rows_of(s3 / "delta") == [(1, "a b%")]
    assert sum(line.startswith("GET") and line.endswith(".parquet") for line in relay.requests) == 1


def test_an_output_appears_whole_or_not_at_all_and_spares_the_input(lake, s3):
    with pytest.raises(KeyError), open_output(s3 / "out.csv.gz", []) as output:
        output.write(b"half")
        raise KeyError
    assert not (s3 / "out.csv.gz").entry()
    with open_output(s3 / "out.csv.gz", []) as output:
        output.write(b"whole")
    assert gzip.decompress((s3 / "out.csv.gz").read_bytes()) == b"whole"
    inputs = open_table([f"{s3}/t2"]).files
    assert mirror.with_urls(str(inputs[0])) == f"{s3}/t2/other.csv"
    for name, fault in (("t2/other.csv", "being read"), ("t2", "is a directory")):
        with pytest.raises(InputError, match=fault), open_output(s3 / name, inputs):
            pass
