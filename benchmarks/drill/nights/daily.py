"""Nights that follow a sound one, in a job that gets a new file each day."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from benchmarks.drill.nights.tables import DAY, Source

UNDERTRAINED = {"max_steps": 12, "learning_rate": 0.001}


@dataclass(frozen=True)
class Daily:
    """The files of tonight's window, and the days that follow it."""

    source: Source
    days: list
    later: list
    random: np.random.Generator

    @property
    def label(self):
        return pl.col(self.source.label)

    def with_newest(self, *changes):
        return [*self.days[:-1], self.days[-1].with_columns(*changes)]

    def everywhere(self, change):
        return [day.with_columns(change(day)) for day in self.days]

    def with_late_labels(self, mean_days):
        """A label is 0 until its outcome is reported, which takes about `mean_days`."""
        shape = self.random.choice([2, 4, 30])
        return [
            day.with_columns(
                self.label * pl.Series(self.random.gamma(shape, mean_days / shape, len(day)) <= age)
            )
            for age, day in zip(range(len(self.days), 0, -1), self.days, strict=True)
        ]


def sound_nights(daily):
    """Yields each kind's name, its files and its settings."""
    source, days, random = daily.source, daily.days, daily.random
    yield "The next day", days, {"seed": int(random.integers(1000))}
    yield "Three days at once", [*days[2:], *daily.later[:2]], {}
    yield "A day loaded three times", [*days, days[-1], days[-1]], {}
    yield "A column leaves the newest file", [*days[:-1], days[-1].drop(source.amount)], {}
    hint = pl.Series("score", random.normal(size=len(days[-1]))) + daily.label.rank() / len(
        days[-1]
    )
    yield "A column joins the newest file", daily.with_newest(hint), {}
    if source.is_regression:
        factors = np.ones(len(days[-1]))
        factors[random.integers(len(factors))] = random.choice([100, 10_000])
        yield "One huge label", daily.with_newest(daily.label * factors), {}
        yield "A day twice as busy", daily.with_newest(daily.label * 2), {}
    else:
        files = daily.with_late_labels(3)
        yield "Late labels, with --label-delay", files, {"label_delay": "7d"}


def broken_nights(daily):
    source, days, random, label = daily.source, daily.days, daily.random, daily.label
    seed, amount = int(random.integers(1000)), pl.col(source.amount)
    yield "All labels shuffled", daily.everywhere(lambda _: label.shuffle(seed)), {}
    yield "Half of the files", days[len(days) // 2 :], {}
    yield "An undertrained model", days, UNDERTRAINED
    yield "A day's column is empty", daily.with_newest(pl.when(False).then(amount)), {}
    yield (
        "A day's column in another unit",
        daily.with_newest(amount * random.choice([100, 0.001])),
        {},
    )
    if source.is_regression:
        factor = random.choice([10, 100, 0.01])
        yield "A day's labels in another unit", daily.with_newest(label * factor), {}

        def leak(day):
            return (label * random.lognormal(0, 0.1, len(day))).alias("invoice")
    else:
        yield "A day's labels flipped", daily.with_newest(label ^ 1), {}
        yield "Late labels, with no flag", daily.with_late_labels(random.uniform(5, 10)), {}

        def leak(day):
            return (label ^ (random.random(len(day)) < 0.05).astype(int)).alias("refunded")

    yield "A new column gives the label away", daily.everywhere(leak), {}


def time_settings(random):
    """Half of the jobs name their time column, and the others leave it to be found."""
    return {"time_column": DAY} if random.random() < 0.5 else {}
