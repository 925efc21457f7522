"""Kinds of night that need a table or a history of their own.

Each story takes `new_model`, which makes an empty model directory, a table's rows in a random
order, and its `Source`. It yields a `Case` for each night that counts.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from benchmarks.drill.nights.daily import UNDERTRAINED
from benchmarks.drill.nights.job import Night
from benchmarks.drill.nights.tables import DAY, dated


@dataclass(frozen=True)
class Case:
    """One night, and what should have come of it."""

    kind: str
    night: Night
    is_sound: bool = True
    new_rows: pl.DataFrame | None = None  # To set the reported loss against.
    has_learned: bool = True  # Whether the model learned what the story is about.


def exported_afresh(new_model, rows, source, random):
    """The same customers every night, in a new order, with an age in days and a few newcomers."""
    model, table = new_model(), rows[:3200].with_columns(days_known=random.integers(1, 2000, 3200))
    if random.random() < 0.5:
        table = table.with_columns(customer_id=pl.format("C{}", pl.int_range(pl.len())))

    def export(night):
        aged = table[: 3000 + 40 * night].with_columns(pl.col("days_known") + night)
        return aged[random.permutation(len(aged))]

    model.train(export(0))
    new_rows = rows[3200:6200].with_columns(days_known=random.integers(1, 2000, 3000))
    for night in (1, 2):
        yield Case("A table exported afresh", model.train(export(night)), new_rows=new_rows)
    worse = model.train(export(3), **UNDERTRAINED)
    yield Case("A worse model on a table exported afresh", worse, is_sound=False)


def snapshots(new_model, rows, source, random):
    """Each customer has one label and several rows. Their id may be given, ignored or absent."""
    months, way = int(random.integers(3, 9)), random.choice(["id", "ignored", "absent", "flag"])

    def table(customers, first_id, months):
        if way != "absent":
            customers = customers.with_columns(
                customer=pl.format("C{}", pl.int_range(pl.len()) + first_id)
            )
        return pl.concat(
            customers.with_columns(logins=random.poisson(8, len(customers))) for _ in range(months)
        )

    settings = {"ignored": {"ignore": ["customer"]}, "flag": {"group_column": "customer"}}
    night = new_model().train(table(rows[:1500], 0, months), **settings.get(way, {}))
    yield Case("Snapshots of each customer", night, new_rows=table(rows[1500:4500], 1500, 1))


def returning_users(new_model, rows, source, random):
    """Each user's taste moves the label, and the model must learn it."""
    tastes, label = random.normal(size=150), source.label
    users = random.integers(len(tastes), size=7000)
    labels = rows[label][:7000].to_numpy()
    if source.is_regression:
        labels = labels + labels.std() * tastes[users]
    else:
        labels = (4 * labels - 3 + 2 * tastes[users] + random.logistic(size=len(users)) > 0) * 1
    table = rows[:7000].with_columns(pl.Series(label, labels), user_id=users)
    night, new_rows = new_model().train(table[:5000]), table[5000:]
    as_strangers = night.losses(new_rows.with_columns(pl.col("user_id") + 1000)).mean()
    has_learned = night.losses(new_rows).mean() < 0.9 * as_strangers
    yield Case("Users who come back", night, new_rows=new_rows, has_learned=has_learned)


def gradual_change(new_model, rows, source, random):
    """Over the window, the odds of a class or the size of a number fall or rise threefold."""
    table, label = dated(rows[:16_000], 400), pl.col(source.label)
    factors = 3.0 ** (random.choice([-1, 1]) * np.arange(len(table)) / (30 * 400))
    if source.is_regression:
        table = table.with_columns(label * factors)[::2]
    else:
        chances = np.where(table[source.label] == 1, factors, 1) / np.maximum(factors, 1)
        table = table.filter(random.random(len(table)) < 0.6 * chances)
    days, model = table.partition_by(DAY), new_model()
    model.train(*days[:30], time_column=DAY)
    night, later = model.train(*days[1:31], time_column=DAY), pl.concat(days[31:34])
    # The mean prediction must be nearer to the coming days' mean than to the window's.
    predicted = night.predict(later)[:, -1].mean()
    coming, window = (each[source.label].mean() for each in (later, pl.concat(days[1:31])))
    has_learned = abs(predicted - coming) < abs(predicted - window)
    yield Case("A real, gradual change", night, has_learned=has_learned)


def growing_range(new_model, rows, source, random):
    """A warm start, where a tenure that moves the label reaches further each night."""
    if not source.is_regression:
        return
    model, label = new_model(), pl.col(source.label)
    step = rows[source.label].std() / 8
    for night, top in enumerate((12, 18)):
        table = rows[3000 * night :][:3000].with_columns(months=random.uniform(0, top, 3000))
        found = model.train(table.with_columns(label + step * pl.col("months")), warm_start=True)
    at_12, at_17 = (found.predict(table.with_columns(months=m)).mean() for m in (12, 17))
    yield Case("A warm start on a growing range", found, has_learned=at_17 - at_12 > 2.5 * step)


STORIES = (exported_afresh, snapshots, returning_users, gradual_change, growing_range)
