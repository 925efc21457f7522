"""The rows that the platforms' tests send, and what the `predict` command makes of them."""

import io
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tests.support import models
from tests.support.churn import churn_table
from tests.support.command import nightgate

MEASUREMENTS = pl.DataFrame(models.rows(5), schema=list("abcd"), orient="row")


def customers():
    """It has text, whole numbers, fractions, flags, a category of digits and an id."""
    table, random = churn_table(), np.random.default_rng(1)
    has_left, rows = (table["churned"] == "yes").to_numpy(), len(table)
    return table.with_columns(
        customer=np.arange(rows),
        shop=np.where(random.random(rows) < 0.3 + 0.4 * has_left, 7, 12),
        spend=random.normal(50 - 10 * has_left, 20).round(2),
        is_new=random.random(rows) < 0.3 + 0.3 * has_left,
    )


def new_customers():
    """Each kind of column has a gap, except for the flags."""
    return pl.DataFrame(
        {
            "customer": [9001, 9002, 9003, 9004],
            "plan": ["basic", "süd", None, "pro"],
            "months": [2, 30, 11, 5],
            "shop": [7, 12, 7, 99],
            "spend": [31.5, None, 80.25, 0.1],
            "is_new": [True, False, False, True],
        }
    )


def predict(base, table):
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(file := Path(folder, "rows.parquet"))
        return pl.read_csv(io.StringIO(nightgate("predict", base, file).stdout))
