"""The public tables, cut into the days of a nightly job."""

import datetime
import functools
from dataclasses import dataclass

import numpy as np
import polars as pl

DAY = "day"
_FIRST_DAY = datetime.date(2025, 1, 1)


@dataclass(frozen=True)
class Source:
    """What the drill needs to know about a public table."""

    label: str
    is_regression: bool
    amount: str  # An input that has a unit.
    rows_a_day: int = 0  # Zero if the rows have no order, and the drill may deal them into days.


SOURCES = {
    "adult": Source("income", False, "fnlwgt"),
    "california": Source("median_house_value", True, "population"),
    "electricity": Source("class", False, "nswdemand", 48),
    "bike": Source("cnt", True, "hum", 24),
}


@functools.cache
def read(data, name):
    """All of a table's rows. A class is 0 or 1, and a table in time order has its days."""
    source = SOURCES[name]
    if name == "bike":
        frame = pl.read_csv(
            next((data / name).glob("hour.csv*")), try_parse_dates=True, infer_schema_length=None
        )
        return frame.drop("instant", "casual", "registered").rename({"dteday": DAY})
    files = [next((data / name).glob(f"{part}.csv*")) for part in ("train", "test")]
    frames = [pl.read_csv(file, infer_schema_length=None) for file in files]
    frame = pl.concat(frames, how="vertical_relaxed")
    if not source.is_regression:
        frame = frame.with_columns(pl.col(source.label).rank("dense").cast(pl.Int64) - 1)
    return dated(frame, source.rows_a_day) if source.rows_a_day else frame


def dated(frame, rows_a_day):
    days = np.datetime64(_FIRST_DAY) + np.arange(len(frame)) // rows_a_day
    return frame.with_columns(pl.Series(DAY, days))


def shuffled(data, name, random):
    frame = read(data, name)
    return frame[random.permutation(len(frame))]


def days_of(data, name, random):
    """A window of days from anywhere in the table, and the ten days after it, a frame for each."""
    if SOURCES[name].rows_a_day:
        days = read(data, name).partition_by(DAY)
        window = int(random.integers(60, 100))
        first = int(random.integers(len(days) - window - 10))
        return days[first : first + window], days[first + window : first + window + 10]
    window, rows = int(random.integers(20, 35)), int(random.integers(100, 220))
    days = dated(shuffled(data, name, random)[: rows * (window + 10)], rows).partition_by(DAY)
    return days[:window], days[window:]
