"""Every form of data becomes the same tensors."""

import datetime

import numpy as np
import pandas
import polars as pl
import pytest

from nightgate_client import CallError, Signature, TensorSpec
from nightgate_client.inputs import spare_columns, to_tensors, with_ids

NUMBER, TEXT = TensorSpec("DT_FLOAT", (-1,)), TensorSpec("DT_STRING", (-1,))
COLUMNS = {
    "n": [1.5, None],
    "code": [7, None],
    "day": [datetime.date(2024, 1, 31), None],
    "flag": [True, False],
    "unused": ["a", "b"],
}


def tensors(data, **inputs):
    return to_tensors(data, Signature(1, inputs, {}, frozenset()))


def with_pandas(columns):
    return pandas.DataFrame(columns | {"day": pandas.to_datetime(columns["day"])})


@pytest.mark.parametrize(
    "form",
    [
        dict,
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).to_dicts(),
        lambda columns: pl.DataFrame(columns).to_numpy(structured=True),
        with_pandas,
        lambda columns: with_pandas(columns).convert_dtypes(),
        lambda columns: with_pandas(columns).convert_dtypes().to_dict("records"),
    ],
)
def test_tables(form):
    found = tensors(form(COLUMNS), n=NUMBER, code=TEXT, day=TEXT, flag=TEXT)
    np.testing.assert_array_equal(found.pop("n"), np.float32([1.5, np.nan]), strict=True)
    assert {name: cells.tolist() for name, cells in found.items()} == {
        "code": ["7", ""],
        "day": ["2024-01-31", ""],
        "flag": ["true", "false"],
    }


@pytest.mark.parametrize(
    ("data", "shape", "expected"),
    [
        ([1, 2], (-1,), [1, 2]),
        (3, (-1,), [3]),
        (3, (), 3),
        ([1, 2], (-1, 1), [[1], [2]]),
        ([1, 2], (-1, 2), [[1, 2]]),
        ({"x": [1, 2]}, (-1, 2), [[1, 2]]),
        ([{"x": [1, 2]}], (-1, 2), [[1, 2]]),
        (pl.DataFrame({"a": [1, 3], "b": [2, 4]}), (-1, 2), [[1, 2], [3, 4]]),
    ],
)
def test_a_lone_input_needs_no_name(data, shape, expected):
    assert tensors(data, x=TensorSpec("DT_FLOAT", shape))["x"].tolist() == expected


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ({"Count": 1, "t": "a"}, "'count' is missing. Is it 'Count'"),
        ([{"count": 1, "t": "a"}, {"count": 2}], "Some rows lack 't'"),
        ({"count": 1.5, "t": "a"}, "'count' takes int8: it cannot hold 1.5"),
        ({"count": 300, "t": "a"}, "it cannot hold 300"),
        ({"count": None, "t": "a"}, "'count' takes int8"),
        ({"count": 1, "t": {"a": 1}}, "it holds a dict"),
        (np.zeros((2, 2)), "takes named inputs: count, t"),
    ],
)
def test_what_does_not_fit_is_named(data, fault):
    with pytest.raises(CallError, match=fault):
        tensors(data, count=TensorSpec("DT_INT8", (-1,)), t=TEXT)


def test_pandas_categories_durations_and_an_index_that_is_an_input():
    frame = pandas.DataFrame(
        {
            "shop": ["a", "b"],
            "id": pandas.Categorical(pandas.array([2**60 + 1, None])),
            "wait": pandas.to_timedelta([90, None], "s"),
            "size": np.float32([0.1, 7]),
        }
    )
    found = tensors(frame.set_index("shop"), shop=TEXT, id=TEXT, wait=NUMBER, size=TEXT)
    np.testing.assert_array_equal(found.pop("wait"), [90, np.nan])
    assert {name: cells.tolist() for name, cells in found.items()} == {
        "shop": ["a", "b"],
        "id": [str(2**60 + 1), ""],
        "size": ["0.1", "7"],
    }


@pytest.mark.parametrize("rounded", [np.float32([2**24 + 1]), np.float64([2**53 + 1])])
def test_an_id_that_lost_digits_as_a_float_is_refused(rounded):
    with pytest.raises(CallError, match="lost digits"):
        tensors({"id": rounded}, id=TEXT)


@pytest.mark.parametrize("form", [dict, pandas.DataFrame, lambda c: pl.DataFrame(c).to_dicts()])
def test_spare_columns_are_named_without_their_values(form):
    data = form({"n": [1.5], "email": ["someone@example.com"]})
    table = Signature(1, {"n": NUMBER}, {}, frozenset(), ignores_extra_inputs=True)
    assert {name: cells.size for name, cells in spare_columns(data, table).items()} == {"email": 0}
    assert not spare_columns(data, Signature(1, {"n": NUMBER}, {}, frozenset()))


@pytest.mark.parametrize(
    ("data", "sent"),
    [
        ({"n": 1.5, "id": 7}, ["7"]),
        ([{"n": 1.5}, {"n": 2.5, "id": "b"}], ["", "b"]),
        (pl.DataFrame({"n": [1.5, 2.5], "id": [2**60, None]}), [str(2**60), ""]),
        (pandas.DataFrame({"n": [1.5], "id": ["a"]}).set_index("id"), ["a"]),
        ({"n": [1.5]}, []),
        ({"n": [1.5, 2.5], "id": ["a"]}, []),
        ({"n": [1.5], "id": [1e300]}, []),
        (np.array([1.5]), []),
    ],
)
def test_the_id_column_is_sent_if_it_is_usable(data, sent):
    table = Signature(1, {"n": NUMBER}, {}, frozenset(), ignores_extra_inputs=True, id_column="id")
    assert list(with_ids(to_tensors(data, table), data, table).get("id", [])) == sent
