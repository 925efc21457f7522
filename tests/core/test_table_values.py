"""An export from 0.1.0 matches text exactly, so its manifest says how the table spelled numbers."""

from nightgate_core.data.schema import Column, Schema
from nightgate_core.data.tensors import strings
from nightgate_core.runtime.table_values import TableValues

VALUES = TableValues(Schema((Column("zip", "category"),), "regression", ()), {"zip": {"7": "007"}})


def test_a_json_number_finds_the_tables_spelling_and_text_is_left_alone():
    assert VALUES.read("zip", [7, 7.0, "7", 8, None]) == ["007", "007", "7", "8", ""]


def test_rows_that_a_newer_version_was_sent_are_respelled_for_a_comparison():
    assert VALUES.respelled({"zip": strings([b"7", "8"])})["zip"].tolist() == ["007", "8"]
