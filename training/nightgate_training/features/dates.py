"""Computes the numbers that a network gets for a date, in the trainer and in its exports."""

import math
from typing import Any, Literal

SECONDS_A_DAY = 86_400
_DAYS_A_YEAR = 365.2425

# How many days a column must span for each feature to be used. Over a shorter span, the day of the
# month or the season would only tell single days apart.
MIN_SPAN_DAYS = (0, 0, 0, 0, 0, 0, 90, 365, 365)
_WEEKDAY, _SECONDS, _DAY_OF_MONTH = 1, 3, 6  # Their places among the features.
WEEKLY_FEATURES = range(_WEEKDAY, _DAY_OF_MONTH)  # Those that repeat within a week.

# Most holidays fall on a date, such as 25 December, or on a weekday of a month, such as the fourth
# Thursday of November.
YearlyDay = Literal["date", "weekday"]


def calendar_features(days: Any, seconds: Any, day_of_month: Any, library: Any) -> list[Any]:
    """`days` counts from 1970-01-01, and `library` is NumPy or TensorFlow. NaN stays NaN."""
    weekday = (days + 3) % 7  # Monday is 0.
    clock = seconds * (2 * math.pi / SECONDS_A_DAY)
    season = days * (2 * math.pi / _DAYS_A_YEAR)
    return [
        days,
        weekday,
        (weekday + 0.5) // 5,
        seconds,
        library.sin(clock),
        library.cos(clock),
        day_of_month,
        library.sin(season),
        library.cos(season),
    ]


def fractional_days(numbers: Any, first: int) -> Any:
    """A date with its time of day. Its features start at `numbers[:, first]`."""
    return numbers[:, first] + numbers[:, first + _SECONDS] / SECONDS_A_DAY


def yearly_day(kind: YearlyDay, numbers: Any, first: int) -> Any:
    """A number that such a day has in every year. Its features start at `numbers[:, first]`."""
    days, day_of_month = numbers[:, first], numbers[:, first + _DAY_OF_MONTH]
    # The middle of a month is far enough from its ends for months of equal length to place it.
    month = (days - day_of_month + 15) // (_DAYS_A_YEAR / 12) % 12
    if kind == "date":
        return month * 100 + day_of_month
    return month * 100 + (day_of_month - 1) // 7 * 10 + numbers[:, first + _WEEKDAY]
