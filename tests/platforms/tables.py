"""The rows that the platforms' tests send, and what the `predict` command makes of them."""

import io
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tests.support import models
from tests.support.churn import churn_table
from tests.support.command import nightgate
from tests.support.models import tf

MEASUREMENTS = pl.DataFrame(models.rows(5), schema=list("abcd"), orient="row")

ORDERS = pl.DataFrame(
    {"price": [2.5, None, 4.0], "count": [1.0, 2.0, 3.0], "gift": [True, False, True]}
).with_columns(city=pl.Series(["Oslo", "007", "Malmö"]))


def named_inputs():
    """A model of `ORDERS` with an [N, 1] input for each column, as Keras exports one."""

    def serve(price, count, gift, city):
        numbers = [tf.where(tf.math.is_nan(price), -1.0, price), tf.cast(count, tf.float32), gift]
        numbers.append(tf.cast(tf.strings.length(city), tf.float32))
        return {"y": tf.linalg.matvec(tf.concat(numbers, axis=1), [0.1, 0.2, 0.3, 0.4])}

    types = {"price": tf.float32, "count": tf.int32, "gift": tf.float32, "city": tf.string}
    specs = {name: tf.TensorSpec([None, 1], dtype) for name, dtype in types.items()}
    return models.export(serving_default=(serve, specs))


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
