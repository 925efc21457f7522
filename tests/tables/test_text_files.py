"""CSV and TSV as people save them."""

import csv
import gzip
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.tables import MISSING_SPELLINGS, ReadOptions, delimited, open_table

CLEAN = """\
city,price,sold on,size
Oslo,1234.5,2024-01-31,3
São Paulo,,2024-02-01,4
Rome,-7.25,,5
,12,2024-12-05,6
"""
EXPECTED = {
    "city": ["Oslo", "São Paulo", "Rome", None],
    "price": [1234.5, None, -7.25, 12.0],
    "sold on": ["2024-01-31", "2024-02-01", None, "2024-12-05"],
    "size": [3.0, 4.0, 5.0, 6.0],
}
COLUMNS = [
    Column("city", "category"),
    Column("price", "number"),
    Column("sold on", "date"),
    Column("size", "number"),
]
HEADER, BODY = CLEAN.split("\n", 1)


def each_cell(change, delimiter=","):
    lines = (delimiter.join(map(change, line.split(","))) for line in CLEAN.splitlines())
    return "\n".join(lines) + "\n"


def with_dates(*spellings):
    text = CLEAN
    for iso, spelled in zip(("2024-01-31", "2024-02-01", "2024-12-05"), spellings, strict=True):
        text = text.replace(iso, spelled)
    return text


FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_cell(lambda cell: f'"{cell.replace(".", ",")}"'),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "padding": each_cell(lambda cell: f"  {cell} "),
    "quotes": each_cell(lambda cell: f'"{cell}"'),
    "space before quotes": each_cell(lambda cell: f'"{cell}"', ", "),
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "delimiter-only rows": CLEAN.replace("Rome", ",,,\n,\n  \nRome") + ",,,\n",
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "title": "Sales report\nExported 2024-12-06\n\n" + CLEAN,
    "padded title": "Sales report,,,\n,,,\n" + CLEAN,
    "a rule under the header": f"{HEADER}\n----,-----,-------,----\n{BODY}",
    "blank units": f"{HEADER}\n,-,,-\n{BODY}",
    "repeated header": CLEAN.replace("Rome", HEADER + "\nRome"),
    "decomposed accents": CLEAN.replace("ã", "a\u0303"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "Swiss thousands": CLEAN.replace("1234.5", "1'234.5"),
    "German thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "French thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1\u202f234"),
    "dollars": CLEAN.replace("1234.5", '"$1,234.50"').replace("-7.25", "($7.25)"),
    "euros": CLEAN.replace(",", ";").replace("1234.5", "1.234,50 €").replace("7.25", "€7,25"),
    "brackets": CLEAN.replace("-7.25", "(7.25)"),
    "sign last": CLEAN.replace("-7.25", "7.25-"),
    "minus sign": CLEAN.replace("-7", "\u22127"),
    "exponent": CLEAN.replace("1234.5", "1.2345E+03"),
    "day first": with_dates("31/01/2024", "01/02/2024", "05/12/2024"),
    "month first": with_dates("1/31/24", "2/1/24", "12/5/24"),
    "dotted dates": with_dates("31.01.2024", "01.02.2024", "5.12.2024"),
    "month names": with_dates("31-Jan-2024", '"February 1, 2024"', "5 Dec 2024"),
    "weekdays": with_dates('"Wed, 31 Jan 2024"', "Thursday February 1st 2024", "5th Dec 2024"),
    "short dotted dates": with_dates("31.01.24", "01.02.24", "05.12.24"),
    "East Asian dates": with_dates("2024年1月31日", "2024年02月01日", "2024년 12월 5일"),
    "midnight": with_dates("2024-01-31 00:00:00", "2024/02/01 12:00 AM", "2024-12-05T00:00Z"),
    **{f"missing {w}": each_cell(lambda cell, w=w: cell or f" {w}") for w in MISSING_SPELLINGS},
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_clean_result(write, read, content):
    assert read(write(content)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "flag", "options"),
    [
        (BODY, "--column-names", {"column_names": tuple(EXPECTED)}),
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.replace("Paulo,,", "Paulo,tbd,"), "--missing=tbd", {"missing": ("tbd",)}),
        (CLEAN + "Total,1239.25,,18\n", "--skip-bad-rows", {"skip_bad_rows": True}),
    ],
)
def test_the_message_names_the_flag_that_settles_it(write, read, content, flag, options):
    with pytest.raises(InputError, match=flag):
        read(write(content))
    assert read(write(content), **options) == EXPECTED


def test_another_delimiter_is_suggested(write, read):
    path, columns = write("a  b\n1  2\n10 20\n"), [Column("b", "number")]
    with pytest.raises(InputError, match="--delimiter"):
        read(path, columns=columns)
    assert read(path, columns=columns, delimiter=" ") == {"b": [2, 20]}


def test_columns_match_by_name_in_any_case_and_order(write, read):
    other = write("SIZE,Sold_On,Price,City\n7,2025-01-01,2,Bern\n", "other.csv")
    found = read(write(CLEAN), other)
    assert [cells[-1] for cells in found.values()] == ["Bern", 2.0, "2025-01-01", 7.0]


@pytest.mark.parametrize("name", ["价格", "цена (₽)", "a.b/c", "x*", "^x", "2024 total"])
def test_any_name_is_a_name(write, read, name):
    assert read(write(f"{name},b\n1.5,2\n")) == {name: [1.5], "b": [2.0]}


def test_an_unclear_number_is_not_guessed(write, read):
    path = write("a;b\n1,234;x\n2,500;y\n")
    with pytest.raises(InputError, match=r"line 2, column 'a': '1,234' is 1234 with --decimal"):
        read(path)
    assert read(path, decimal=",")["a"] == [1.234, 2.5]
    assert read(path, decimal=".")["a"] == [1234, 2500]


def test_points_group_thousands_where_other_columns_have_decimal_commas(write, read):
    assert read(write('a,b\n1.234,"2,5"\n7,1\n'))["a"] == [1234, 7]
    assert read(write("a,b\n1.234,2.5\n7,1\n"))["a"] == [1.234, 7]


def test_an_unclear_date_is_not_guessed_unless_another_file_settles_it(write, read):
    path = write("day,n\n01/02/2024,1\n")
    with pytest.raises(InputError, match=r"line 2, column 'day': '01/02/2024' .* --date-order"):
        read(path)
    assert read(path, date_order="mdy")["day"] == ["2024-01-02"]
    later = write("day,n\n13/02/2024,1\n", "later.csv")
    assert read(path, later)["day"] == ["2024-02-01", "2024-02-13"]


def test_a_spreadsheets_day_number_is_not_taken_for_a_date(write, read):
    with pytest.raises(InputError, match=r"line 2, column 'sold on': '45322' .* counts days"):
        read(write(with_dates("45322", "45323", "45631")), columns=COLUMNS)


def test_padded_na_an_empty_cell_and_a_late_fraction(write, read):
    cells = [str(row % 9) for row in range(6000)]
    cells[10], cells[20], cells[5000] = " NA", "", "1.5"
    found = read(write("n,k\n" + "".join(f"{cell},a\n" for cell in cells)))["n"]
    assert (len(found), found[10], found[20], found[5000]) == (6000, None, None, 1.5)


def test_true_and_false_are_numbers_where_a_model_takes_numbers(write, read):
    path = write("a,b\nTRUE,1\nno,1\n1,1\n")
    assert read(path, columns=[Column("a", "number")]) == {"a": [1.0, 0.0, 1.0]}


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("Bern,cheap,2024-01-01,1", "column 'price': 'cheap' is not a number"),
        ("Bern,inf,2024-01-01,1", "column 'price': 'inf' is not a finite number"),
        ("Bern,1e39,2024-01-01,1", "column 'price': '1e39' is not a finite number"),
        ("Bern,1,2024-02-30,1", "column 'sold on': '2024-02-30' is not a date"),
        ("Bern,1", "has 2 cell"),
        ("Bern,CH,1,2024-01-01,1", "has 5 cell"),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [16, 1 << 20])
def test_a_bad_row_is_named_or_counted(write, read, monkeypatch, line, fault, chunk_bytes):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", chunk_bytes)
    path = write(f'Title\n{CLEAN}\n"two\nlines",1,,1\n{line}\n{BODY}')
    with pytest.raises(InputError, match=f"data.csv, line 10.*{fault}"):
        read(path, columns=COLUMNS)

    table = open_table([path], ReadOptions(skip_bad_rows=True))
    assert sum(map(len, table.batches(COLUMNS))) == 9
    assert table.dropped_rows == 1
    assert "skipped 1 line(s) above the data" in table.notes[0]
    assert "left out 1 row(s) as unreadable, such as line 10" in table.notes[1]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("", "is empty"),
        ("a,^b$\n1,2\n", "A column cannot be named"),
        (HEADER, "has no rows"),
        ("a,b,a\n1,2,3\n", "more than one column is named 'a'"),
        (CLEAN + '"Bern,1,,1\n' + BODY, "line 6: a quote opens here and is never closed"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (b"PK\x03\x04" + bytes(50), "workbook"),
        (bytes(100), "not a text table"),
    ],
)
def test_a_broken_file_is_explained(write, read, content, fault):
    with pytest.raises(InputError, match=fault):
        read(write(content))


@pytest.mark.parametrize(
    "options", [{"delimiter": "ab"}, {"skip_lines": -1}, {"encoding": "zip"}, {"encoding": "x"}]
)
def test_a_bad_option_is_named(write, read, options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        read(write(CLEAN), **options)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.lists(st.text('ab ,;"\né', max_size=5), min_size=2, max_size=2), min_size=1),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    chunk_bytes=st.sampled_from([1, 20, 1 << 20]),
)
def test_what_the_csv_module_writes_reads_back(
    write, read, monkeypatch, rows, quoting, chunk_bytes
):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", chunk_bytes)
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows([["k", "x", "y"], *(["r", *row] for row in rows)])
    columns = [Column("x", "category"), Column("y", "category")]
    found = read(write(text.getvalue()), columns=columns, delimiter=",", skip_lines=0)
    assert list(zip(*found.values(), strict=True)) == [
        tuple(cell.strip() or None for cell in row) for row in rows
    ]
