"""Tables as warehouses, pandas and spreadsheets write them."""

import datetime
import decimal
import json
import uuid

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightgate_core.data.examples import encode_examples
from nightgate_core.data.schema import Column
from nightgate_core.data.tfrecord import frame
from nightgate_core.errors import InputError
from nightgate_training.tables import ReadOptions, open_table

X = [Column("x", "number")]


def inputs(*sources):
    return [column.name for column in open_table(sources).infer().columns]


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet"])
def test_partition_folders_are_columns(tmp_path, read, pattern):
    rows = {"x": [1.0, 2.0, 3.0], "region": ["a/b é", "north", None], "year": [2023, 2024, 2024]}
    pd.DataFrame(rows).to_parquet(tmp_path / "run=7", partition_cols=["region", "year"])
    found = pl.DataFrame(read(tmp_path / "run=7" / pattern)).sort("x")
    assert found.to_dict(as_series=False) == rows


def test_a_folder_that_every_file_shares_is_read_only_when_it_is_asked_for(write, read):
    path = write("x,day\n1,a\n", "region=north/day=b/part.csv")
    assert read(path) == {"x": [1], "day": ["a"]}
    assert read(path, columns=[Column("region", "category")]) == {"region": ["north"]}


def test_the_index_of_pandas_is_no_input_unless_it_is_data(tmp_path, read):
    rows = pd.DataFrame({"x": [row * 7 % 11 for row in range(90)], "shop": ["a", "b", "c"] * 30})
    kept, path = rows[rows.x > 2], tmp_path / "t.parquet"
    kept.to_parquet(path)
    assert list(read(path)) == ["x", "shop"]
    # An export that was trained with it can still read it.
    assert read(path, columns=[Column("__index_level_0__", "number")])
    for indexed in (kept.rename_axis("row"), kept.set_index("shop"), kept.reset_index()):
        indexed.to_parquet(path)
        assert inputs(path) == ["x", "shop"]


@pytest.mark.parametrize("save", ["write_parquet", "write_ndjson", "write_json", "write_delta"])
def test_structs_are_flattened(tmp_path, read, save):
    homes = [{"city": "Oslo", "at": {"lat": 59.9}}, None, {"city": None, "at": {"lat": 1.5}}]
    getattr(pl.DataFrame({"x": [1, 2, 3], "home": homes}), save)(tmp_path / "t")
    assert read(tmp_path / "t") == {
        "x": [1, 2, 3],
        "home.city": ["Oslo", None, None],
        "home.at.lat": [59.9, None, 1.5],
    }
    assert "Oslo" in read(tmp_path / "t", columns=[Column("home", "category")])["home"][0]


def test_an_object_whose_keys_are_ids_is_one_column(write):
    lines = (json.dumps({"x": row % 3, "seen": {f"k{row}": 1}}) for row in range(1500))
    assert open_table([write("\n".join(lines))]).names == ("x", "seen")


def test_json_by_columns_is_explained(tmp_path, read):
    pd.DataFrame({"x": [1, 2]}).to_json(tmp_path / "t.json")
    with pytest.raises(InputError, match="orient='records'"):
        read(tmp_path / "t.json", columns=[Column("y", "number")])


def test_parquet_types_that_polars_lacks(tmp_path, read):
    moment = datetime.datetime(2024, 1, 31, 4, tzinfo=datetime.UTC)
    columns = {
        "at": pa.array([moment], pa.timestamp("us", "+05:30")),
        "sum": pa.array([decimal.Decimal("-1.5")], pa.decimal256(76, 38)),
        "key": pa.array([uuid.UUID(int=255).bytes], pa.uuid()),
        "id": pa.array([10**40 + 1], pa.decimal256(76, 0)),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", columns=[Column("id", "category")]) == {
        "id": [str(10**40 + 1)]
    }
    table = open_table([tmp_path / "t.parquet"])
    found = table.infer(ignore=["id"]).columns
    assert found[0].zone == "+05:30"
    assert next(table.batches(found)).rows() == [
        ("2024-01-31T09:30:00", -1.5, str(uuid.UUID(int=255)))
    ]


def test_a_delta_table_is_read_without_its_deleted_rows(tmp_path, read):
    from deltalake import DeltaTable

    path, options = tmp_path / "lake" / "t", {"delta_write_options": {"partition_by": ["k"]}}
    pl.DataFrame({"x": [8, 9], "k": ["a", "b"]}).write_delta(path, **options)
    pl.DataFrame({"x": [1, 2, 3], "k": ["a", "a", "b"]}).write_delta(path, mode="overwrite")
    DeltaTable(path).delete("x = 2")
    for source in (path, path.parent):
        assert sorted(zip(*read(source).values(), strict=True)) == [(1, "a"), (3, "b")]
    for part in ("k=a", "*/*.parquet"):
        with pytest.raises(InputError, match="part of the Delta table"):
            read(path / part)


@pytest.mark.parametrize(
    ("marker", "name"), [(".hoodie/a", "Hudi"), ("metadata/1.metadata.json", "Iceberg")]
)
def test_other_tables_that_keep_deleted_rows_are_refused(tmp_path, write, read, marker, name):
    write("{}", marker)
    write("x,k\n1,a\n", "data/0.csv")
    with pytest.raises(InputError, match=f"part of the {name} table"):
        read(tmp_path)


def test_each_file_in_a_folder_is_read_or_named(tmp_path, write, read, capsys):
    for x, name in enumerate(["000000_0", "1.csv", "2.txt", "3.csv.done"]):
        write(f"x,k\n{x},a\n", f"days/{name}")
    write("x,k\n4,a\n", "elsewhere/4.csv")
    (tmp_path / "days/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "days/loop").symlink_to(tmp_path / "days")
    skipped = {"1.txt": "x,k\n9,a\n", "5.csv.tmp": "x,k\n9,a\n", "6.csv": "", "_7.csv": "x,k\n9,a"}
    skipped["README"] = "Sales, by day\n"
    for name, content in (skipped | {"_SUCCESS": "", ".1.csv.crc": "crc"}).items():
        write(content, f"days/{name}")
    assert read(tmp_path / "days", columns=X) == {"x": [0, 1, 2, 3, 4]}
    said = capsys.readouterr().err
    assert "skipped 5 files" in said and all(repr(name) in said for name in skipped)


def test_a_folder_of_shards_with_no_suffix(tmp_path, write, read):
    for x in range(3):
        write(f"x,k\n{x},a\n{x},b\n", f"00000{x}_0")
    write('{"a": 1, "b": 2}', "manifest")
    assert read(tmp_path, columns=X) == {"x": [0, 0, 1, 1, 2, 2]}


def test_json_shards_need_not_have_every_key(tmp_path, write, read):
    write('{"x": 1, "a": 1, "b": 1}', "part-0-c000.json")
    write('{"x": 2, "a": 1}', "part-1-c000.json")
    assert read(tmp_path, columns=X) == {"x": [1, 2]}


def save_records(rows, path):
    columns = {name: rows[name].to_numpy() for name in rows.columns}
    path.write_bytes(frame(*encode_examples(columns)))


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("csv", pl.DataFrame.write_csv),
        ("parquet", pl.DataFrame.write_parquet),
        ("jsonl", pl.DataFrame.write_ndjson),
        ("tfrecord", save_records),
    ],
)
def test_small_files_are_read_as_one_batch(tmp_path, suffix, save):
    for day in range(10, 40):
        (tmp_path / f"day={day}").mkdir()
        rows = pl.DataFrame({"k": ["a", "b"], "x": [day + 0.5, 0.0]})
        save(rows[: 1 + day % 2], tmp_path / f"day={day}/part.{suffix}")
    (batch,) = open_table([tmp_path]).batches([*X, Column("day", "number")])
    assert batch.rows() == [(x, d) for d in range(10, 40) for x in (d + 0.5, 0)[: 1 + d % 2]]


def test_small_files_keep_their_own_conventions_and_line_numbers(tmp_path, write, read):
    write('x,k\n"1,234",a\n2.5,a\n', "1.csv")
    write('x,k\n"1,234",a\n"2,5",a\n', "2.csv")
    assert read(tmp_path, columns=X) == {"x": [1234, 2.5, 1.234, 2.5]}
    write("x,k\n1,a\nsome,a\n", "3.csv")
    with pytest.raises(InputError, match=r"3\.csv, line 3, column 'x'"):
        read(tmp_path, columns=X)
    table = open_table([tmp_path], ReadOptions(skip_bad_rows=True))
    assert (sum(map(len, table.batches(X))), table.dropped_rows) == (5, 1)


def test_a_row_of_totals_is_found_in_any_small_file(tmp_path, write, read):
    write("k,x\na,1\nb,2\nTotal,3\n", "1.csv")
    write("k,x\na,1\n", "2.csv")
    with pytest.raises(InputError, match=r"1\.csv, line 4: 'Total' starts a row of totals"):
        read(tmp_path, columns=X)


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        [],
        ["Sales"],
        ["store_id", "sold", "price", "paid", "note"],
        [7, datetime.date(2024, 1, 31), 1234.56789012345, True, "two\nlines"],
        [8, datetime.datetime(2024, 2, 1, 9, 30), None, False, "a, b"],
    ):
        book.active.append(row)
    other = book.create_sheet("Other")
    for row in (["x", "k"], [1, "two\nlines"], [2, "a"], ["some", "a"]):
        other.append(row)
    book.save(tmp_path / "t.xlsx")
    return tmp_path / "t.xlsx"


def test_a_workbook(workbook, read):
    assert read(workbook) == {
        "store_id": ["7", "8"],
        "sold": ["2024-01-31", "2024-02-01T09:30:00"],
        "price": [1234.56789012345, None],
        "paid": ["True", "False"],
        "note": ["two\nlines", "a, b"],
    }
    assert "and not 'Other'. --sheet picks another" in open_table([workbook]).notes[0]


def test_a_workbook_with_a_cover_page_and_numbers_typed_as_text(tmp_path, read):
    book = openpyxl.Workbook()
    book.active.append(["Exported today"])
    sheet = book.create_sheet("Data")
    for row in (["a", "b"], ["1.234", "2,5"], ["7", 1.125]):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == {"a": [1234, 7], "b": [2.5, 1.125]}


def test_a_workbooks_faults_are_located(workbook, write, read):
    with pytest.raises(InputError, match=r"t\.xlsx, row 4, column 'x'"):
        read(workbook, columns=X, sheet="Other")
    with pytest.raises(InputError, match="has no sheet 'Third'"):
        read(workbook, sheet="Third")
    with pytest.raises(InputError, match="is damaged"):
        read(write(workbook.read_bytes()[:-100], "cut.xlsx"))
