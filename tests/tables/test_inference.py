import pytest

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.tables import delimited, open_table

ROWS = range(200)


@pytest.fixture
def table(write):
    """A table of this column and one other."""

    def table(name, cells):
        lines = (f'"{cell}",{row % 3}\n' for row, cell in enumerate(cells))
        return open_table([write(f"{name},other\n" + "".join(lines))])

    return table


@pytest.mark.parametrize(
    ("name", "cells", "kind", "note"),
    [
        ("age", [row * 7 % 60 for row in ROWS], "number", ""),
        ("income", [row * 7919 % 100_003 for row in ROWS], "number", ""),
        ("grid", [row % 5 for row in ROWS], "number", ""),
        ("area", [f"{row % 30:05}" for row in ROWS], "category", ""),
        ("store_id", [row % 30 for row in ROWS], "category", "named like a code"),
        ("paid", [("yes", "no")[row % 2] for row in ROWS], "category", ""),
        ("rooms", [(1, 2, 3, "4+")[row % 4] for row in ROWS], "category", "mixes numbers"),
        ("weight", [f"{row % 9} kg" for row in ROWS], "text", ""),
        ("fee", [f"{'$€'[row % 2]}{row % 9}" for row in ROWS], "text", "several currencies"),
        ("day", [f"2024-03-{row % 28 + 1:02}" for row in ROWS], "date", ""),
        ("day", [f"{row % 28 + 1}.3.2024" for row in ROWS], "date", "Requests to a server"),
        ("order", [f"A-{row}" for row in ROWS], None, "nearly every row has its own value"),
        ("user_id", [row * 7919 % 100_003 for row in ROWS], None, "has its own value"),
        ("n", list(ROWS), None, "it numbers the rows"),
        ("blank", [""] * 200, None, "it is empty"),
    ],
)
def test_kinds(table, name, cells, kind, note):
    found = table(name, cells).infer()
    assert {column.name: column.kind for column in found.columns}.get(name) == kind
    assert note in " ".join(found.notes) if note else not found.notes


def test_a_code_keeps_its_zeros(write, read):
    assert read(write("area,n\n00501,1\n10001,2\n"))["area"] == ["00501", "10001"]


def test_one_stray_word_is_an_error_and_not_a_category(table):
    stray = table("age", [*(row % 60 for row in ROWS), "unknown"])
    with pytest.raises(InputError, match="line 202, column 'age': 'unknown' is not a number"):
        list(stray.batches(stray.infer().columns))


def test_overrides_labels_and_ignored_columns(table):
    counter = table("Row", ROWS)
    found = counter.infer(labels=["OTHER"], overrides={"row": "category"})
    assert found.columns == (Column("Row", "category"),)
    assert found.labels == (Column("other", "number"),)
    assert counter.infer(ignore=["other"]).columns == (Column("Row", "number"),)


def test_a_column_that_starts_empty_is_judged_by_its_later_cells(table, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 64)
    assert table("tier", [""] * 200 + ["gold"]).infer().columns[0] == Column("tier", "category")
