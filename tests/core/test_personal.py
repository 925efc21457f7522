import numpy as np
import pytest

from nightgate_core.data.tensors import strings
from nightgate_core.personal import harmless_number, harmless_values, masked, without_quoted_values
from nightgate_core.runtime.probes import draw_rows
from nightgate_core.statistics.distribution import describe


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("plan", ["basic", "Two year", "DSL-2", "<=50K", "1.5", "größe"]),
        ("customer_type", ["new", "returning"]),
        ("signed_up", ["2024-03-01", "2024-03-01T10:00:00Z"]),
    ],
)
def test_plain_labels_may_be_shown(column, values):
    assert harmless_values(column, values) == values


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("x", ["jo@corp.example", "al@corp.example"]),
        ("x", ["Jo Berg", "Al Jones", "Cher"]),
        ("x", ["jo.berg", "al.jones"]),
        ("x", ["+47 22 12 34 56", "555 0100 12"]),
        ("x", ["10.1.2.3", "fe80::1"]),
        ("x", ["12 long lane, flat 3", "GB33BUKB20201555555555"]),
        ("firstName", ["jo", "al"]),
        ("Sales rep", ["jo", "al"]),
        ("date_of_birth", ["1980-03-01"]),
    ],
)
def test_what_may_be_about_somebody_is_not(column, values):
    assert harmless_values(column, values) == []


def test_long_or_telling_numbers_are_cut_short():
    found = [
        harmless_number(*pair) for pair in [("x", 4722123456), ("lat", -59.9139), ("x", 12.34)]
    ]
    assert found == [4.7e9, -59.0, 12.34]
    assert np.isnan(harmless_number("id", np.nan))


@pytest.mark.parametrize(
    "value", ["jø.b+x@corp.example", "+47 22 12 34 56", "(555) 010-0123", "078-05-1120"]
)
def test_a_sentence_loses_a_telltale_value(value):
    assert masked(f"Rows are {value!r} now.").startswith("Rows are 'hidden-")
    assert masked({f"p[{value}]": [value]}).keys() != {f"p[{value}]"}


def test_an_ordinary_sentence_is_left_alone():
    text = "Version 1798864735 at 2027-01-02 10:00 on 10.0.0.1:8500 has 1,234,567 rows, +1.5e+10."
    assert masked(text) == text


def test_an_error_keeps_its_columns_and_loses_its_cells():
    text = """The table's column 'fee': 'Jo Berg' or "O'Neil" is no number, nor is 'y'."""
    expected = "The table's column 'fee': '...' or '...' is no number, nor is 'y'."
    assert without_quoted_values(text, ["y"]) == expected


def test_made_up_rows_hold_no_personal_value():
    columns = {
        "plan": strings(["basic", "pro", "plus", "max", "jo@corp.example"] * 20),
        "who": strings(["jo@corp.example", "al@corp.example"] * 50),
        "account": np.arange(100) + 4_722_123_456.0,
    }
    rows = draw_rows(columns, {name: describe(cells) for name, cells in columns.items()})
    assert set(rows["plan"]) == {"basic", "pro", "plus", "max"}
    assert (set(rows["who"]), set(rows["account"])) == ({""}, {4.7e9})
