"""Dates, zones, missing codes and advice."""

import datetime
import zoneinfo

import polars as pl
import pytest

from nightgate_core.data.schema import Column
from nightgate_core.errors import InputError
from nightgate_training.tables import open_table

START = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
MOMENTS = [START + datetime.timedelta(minutes=1500 * row + 1) for row in range(300)]


def iso(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%S").removesuffix("T00:00:00")


@pytest.fixture
def column(write):
    """Infers and reads a file whose first column has these cells."""

    def column(name, cells, **choices):
        table = open_table([write(f"{name},k\n" + "".join(f"{cell},a\n" for cell in cells))])
        inferred = table.infer(keep_all=True, **choices)
        found = (*inferred.labels, *inferred.columns)[0]
        return found, pl.concat(table.batches([found]))[name].to_list()

    return column


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("x", lambda m: f"{m:%Y%m%dT%H%M%S}"),
        ("x", lambda m: f"{m:%Y%m%dT%H%M}Z"),
        ("x", lambda m: f"{m:%Y%m%d%H%M%S}"),
        ("x", lambda m: int(m.timestamp())),
        ("created_at", lambda m: m.timestamp() + 0.25),
        ("eventTime", lambda m: int(m.timestamp()) * 1000 + 999),
        ("ts", lambda m: int(m.timestamp()) * 10**6),
        ("ts", lambda m: m.timestamp() * 1e9),
    ],
)
def test_times_written_as_digits(column, name, spell):
    found, cells = column(name, [*map(spell, MOMENTS), 0])
    assert (found.kind, found.digits) == ("date", True)
    assert cells == [*map(iso, MOMENTS), None]


@pytest.mark.parametrize(("name", "suffix"), [("x", ""), ("date_key", ""), ("x", ".0")])
def test_days_written_as_digits(column, name, suffix):
    _, cells = column(name, [*(f"{m:%Y%m%d}{suffix}" for m in MOMENTS), 99991231])
    assert cells == [*(f"{m:%Y-%m-%d}" for m in MOMENTS), "9999-12-31"]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("revenue", [1_300_000_000 + row * 7919 % 300 * 2_000_003 for row in range(300)], "number"),
        ("price", [20_000_000 + row * 7919 % 300 * 1003 for row in range(300)], "number"),
        ("price", [20_100_101, 20_200_101] * 20, "number"),
        ("runtime", [1_000_000 * (row * 7 % 300) for row in range(300)], "number"),
        ("hour", [f"{m:%Y%m%d%H}" for m in MOMENTS], "number"),
        ("account", [1_700_000_000 + row * 7 % 40 for row in range(300)], "number"),
        ("order_id", [int(m.timestamp()) for m in MOMENTS], "category"),
        ("assets", [*(row * 7919 * 10**6 for row in range(300)), 10**15 + 1], "number"),
        ("area", [f"({212 + row % 9})" for row in range(300)], "category"),
        ("card", [4 * 10**15 + row % 7 for row in range(300)], "category"),
    ],
)
def test_digits_that_are_no_dates(column, name, cells, kind):
    assert column(name, cells)[0].kind == kind


def test_a_float32_is_too_coarse_for_a_date(tmp_path, read):
    path = tmp_path / "t.parquet"
    pl.DataFrame({"day": [20240102, 20240104]}, {"day": pl.Float32}).write_parquet(path)
    assert read(path) == {"day": [20240102, 20240104]}
    with pytest.raises(InputError, match="row 1, column 'day': this date lost digits"):
        read(path, columns=[Column("day", "date")])


def test_a_spreadsheets_day_numbers_are_pointed_out(write):
    (note,) = open_table([write("sold on,k\n45322,a\n45390,b\n")]).infer().notes
    assert "save it as dates" in note


@pytest.mark.parametrize(
    ("name", "kind"),
    [("category_id", "category"), ("class", "category"), ("units", "number"), ("day", "number")],
)
def test_a_label_of_ids_is_a_class(column, name, kind):
    assert column(name, [20240101 + row % 28 for row in range(300)], labels=[name])[0].kind == kind


@pytest.mark.parametrize(
    ("zone", "found"),
    [
        ("UTC", "UTC"),
        ("Asia/Kolkata", "+05:30"),
        ("Europe/Paris", "Europe/Berlin"),
        ("America/Toronto", "America/New_York"),
        ("Australia/Adelaide", "Australia/Adelaide"),
    ],
)
def test_a_table_in_one_zone_has_other_offsets_moved_to_it(column, write, read, zone, found):
    local = [moment.astimezone(zoneinfo.ZoneInfo(zone)) for moment in MOMENTS]
    inferred, cells = column("at", local)
    assert (inferred.zone, cells) == (found, list(map(iso, local)))
    far = datetime.timezone(datetime.timedelta(hours=-9, minutes=-30))
    for spell in (lambda m: m.astimezone(far), lambda m: int(m.timestamp())):
        path = write("at,k\n" + "".join(f"{spell(m)},a\n" for m in MOMENTS), "other.csv")
        assert read(path, columns=[inferred])["at"] == cells


def test_times_from_several_zones_keep_their_clocks(column):
    cells = [f"{iso(moment)}+0{row // 100}:00" for row, moment in enumerate(MOMENTS)]
    inferred, found = column("at", cells)
    assert (inferred.zone, found) == (None, list(map(iso, MOMENTS)))


def test_a_missing_value_code_matches_by_value(write, read):
    path = write(
        "n,code,at,v\n"
        '-999.0,-999.0,1900-01-01 00:00:00,"[-999.00, 1]"\n'
        '-9.99e2,-999,01.01.1900,"[2, 1]"\n'
        '-99,-99,1900-01-02,"[2, 1]"\n'
    )
    columns = [Column("n", "number"), Column("code", "category"), Column("at", "date")]
    found = read(path, columns=[*columns, Column("v", "number", 2)], missing=("-999", "1900-01-01"))
    assert str(found.pop("v")[0]) == "[nan, 1.0]"
    assert found == {
        "n": [None, None, -99],
        "code": [None, None, "-99"],
        "at": [None, None, "1900-01-02"],
    }


@pytest.mark.parametrize(
    ("others", "meaning"),
    [(["ZA", "BW", "AO"], "NA"), (["EMEA", "APAC"], "NA"), (["OK", "KO"], None), (["Oslo"], None)],
)
def test_na_is_a_code_among_the_codes_of_places(column, others, meaning):
    assert column("x", [*others, "", "NA"], labels=["x"])[1] == [*others, None, meaning]


def test_one_code_is_enough_in_an_input(column):
    assert column("x", ["US", "", "NA"])[1] == ["US", None, "NA"]


@pytest.mark.parametrize(
    ("late", "offered", "withheld"),
    [
        ([f"A{row % 5}" for row in range(50)], ["--type x=category"], ["--missing", "--skip"]),
        (["red", "green", "blue", "pink"], ["--type x=category"], ["--missing", "--skip"]),
        (["unknown"] * 50, ["--missing=unknown"], ["--skip"]),
        (["12 kg"], ["--skip-bad-rows"], ["--missing"]),
        (["1,2"] * 50, ["Put quotes"], ["--skip"]),
    ],
)
def test_advice_never_discards_good_data(write, late, offered, withheld):
    path = write("x,k\n" + "".join(f"{cell},a\n" for cell in [*range(100), *late]))
    with pytest.raises(InputError, match="line 102") as caught:
        table = open_table([path])
        list(table.batches(table.infer(overrides={"x": "number"}).columns))
    assert all(words in str(caught.value) for words in offered)
    assert not any(words in str(caught.value) for words in withheld)


@pytest.mark.parametrize("line", [2, 402, 30_000])
def test_text_in_another_encoding_is_located(write, read, line):
    lines = [b"name,x", *["é,1".encode()] * 30_000]
    lines[line - 1] = "猫,1".encode("shift_jis")
    with pytest.raises(InputError, match=f"line {line} is not utf-8 text"):
        read(write(b"\n".join(lines)))


@pytest.mark.parametrize(
    "extra",
    [
        "How old are you?,Your height,Do you agree?\n",
        'Age,Height,Agree\n"{""ImportId"":""Q1""}","{""ImportId"":""Q2""}","{""ImportId"":""Q3""}"\n',
        "years,cm,\n",
        "%,$,\n",
        "-,$,\n",
        ",cm,\n",
        ",-,\n",
        ",Open-Ended Response,Response\n",
    ],
)
def test_a_second_header_is_not_data(write, read, extra):
    body = "".join(f"{20 + row % 3},170,yes\n" for row in range(9))
    assert read(write(f"Q1,Q2,Q3\n{extra}{body}")) == read(write(f"Q1,Q2,Q3\n{body}"))


@pytest.mark.parametrize(
    "first", ["NA,none,maybe", "NA,,", ",,no", ",<5,", ",,Why not go there?", "tbd,tbd,yes"]
)
def test_an_unusual_first_row_is_data(write, read, first):
    path = write(f"Q1,Q2,Q3\n{first}\n" + "20,170,yes\n" * 9)
    assert len(read(path, columns=[Column("Q3", "category")])["Q3"]) == 10
