"""The part of an exported graph that reads dates, and gives their calendar features."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from nightgate_core.data import values
from nightgate_core.data.schema import Column
from nightgate_training.features.dates import SECONDS_A_DAY, calendar_features
from nightgate_training.networks.optimizers import Tensor
from nightgate_training.tables import dates, zones

_LEAP_YEAR = r"(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_DAY_OF_ANY_YEAR = (
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])"
    r"|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
)
_CLOCK = r"[Tt ](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?"
_DATE_PATTERN = rf"^(?:\d{{4}}-{_DAY_OF_ANY_YEAR}|{_LEAP_YEAR}-02-29)(?:{_CLOCK})?"
_DATE_MARK = "\x01\x02"  # Replaces a date, and leaves its UTC offset to be looked up.
_BASIC_FORMS = {
    r"^(\d{4})(\d\d)(\d\d)(?:\.0)?$": r"\1-\2-\3",
    r"^(\d{4})(\d\d)(\d\d)[Tt ]?(\d\d)(\d\d)(\d\d)(\D|$)": r"\1-\2-\3T\4:\5:\6\7",
    r"^(\d{4})(\d\d)(\d\d)[Tt ](\d\d)(\d\d)(\D|$)": r"\1-\2-\3T\4:\5\6",
}
_LAYOUT = "YYYY-MM-DDThh:mm?ss"  # A colon at the question mark says that seconds follow.

# The calendar repeats after 400 years. These are the first days of its months, from 1970.
_CYCLE_MONTHS, _CYCLE_DAYS = 4800, 146_097
_MONTH_STARTS = (
    np.arange(_CYCLE_MONTHS + 1).astype("datetime64[M]").astype("datetime64[D]").astype(int)
)
_MEAN_MONTH_SECONDS = _CYCLE_DAYS * SECONDS_A_DAY // _CYCLE_MONTHS
_MONTHS_BEFORE_1970 = 1970 * 12 + 1  # Months count from 1.

# What follows a date is looked up as one of these, or as its UTC offset in seconds.
_MISSING, _INVALID, _LOCAL = np.nan, -np.inf, np.inf


class DateFeatures:
    """Turns text of shape [rows, columns] into [rows, columns * features].

    The columns must share their `zone` and `digits`. The graph fails on text that is neither
    missing nor a date, because to take `03/04/2023` for missing would give a wrong answer.
    """

    def __init__(self, columns: Sequence[Column], missing_words: Sequence[str]) -> None:
        self._columns, self._zone = columns, columns[0].zone
        self._changes, self._offsets = zones.offset_changes(self._zone or zones.UTC)
        self._missing_clocks = dates.clocks_of(missing_words)
        endings = {
            _DATE_MARK + ending: self._lookup_value(offset) for ending, offset in _endings().items()
        }
        missing_words = values.missing_spellings(missing_words)
        endings |= dict.fromkeys((*missing_words, *values.MISSING_DATE_SPELLINGS), _MISSING)
        contents = tf.lookup.KeyValueTensorInitializer(
            list(endings), list(endings.values()), tf.string, tf.float64
        )
        self._endings = tf.lookup.StaticHashTable(contents, _INVALID)

    def __call__(self, texts: Tensor) -> Tensor:
        texts, since_1970 = tf.strings.strip(tf.reshape(texts, [-1])), None
        if self._columns[0].digits:
            texts, since_1970 = self._without_digit_forms(texts)
        marked = tf.strings.regex_replace(texts, _DATE_PATTERN, _DATE_MARK, replace_global=False)
        ending = self._endings.lookup(marked)
        with tf.control_dependencies([self._refusal(ending)]):
            clock, day_of_month = _read_clock(texts)
        for code in self._missing_clocks:
            ending = tf.where(tf.equal(clock, float(code)), np.float64(_MISSING), ending)
        if since_1970 is not None:
            clock += since_1970
        clock = self._on_own_clock(clock, ending)
        days = tf.floor(clock / SECONDS_A_DAY)
        day_of_month = _day_of_month(days) if self._zone else day_of_month + ending
        parts = (days, clock - days * SECONDS_A_DAY, day_of_month)
        days, seconds, day_of_month = (tf.cast(part, tf.float32) for part in parts)
        features = calendar_features(days, seconds, day_of_month, tf)
        return tf.reshape(tf.stack(features, axis=1), [-1, len(self._columns) * len(features)])

    def _lookup_value(self, offset: int | None) -> float:
        """The offset, if the zone's own changes. Otherwise the seconds to add to the clock."""
        if len(self._changes):
            return _LOCAL if offset is None else offset
        return 0 if offset is None or not self._zone else int(self._offsets[0]) - offset

    def _on_own_clock(self, clock: Tensor, ending: Tensor) -> Tensor:
        if not len(self._changes):
            return clock + ending
        instant = clock - ending
        period = tf.searchsorted(self._changes.astype(float), instant, side="right")
        moved = instant + tf.gather(self._offsets.astype(float), period)
        return tf.where(tf.equal(ending, _LOCAL), clock, moved)

    def _without_digit_forms(self, texts: Tensor) -> tuple[Tensor, Tensor]:
        """Text in the extended form, where a Unix time is 1970-01-01 and seconds to add to it."""
        # A missing code such as 99999999 would look like a date once it was rewritten.
        texts = tf.where(tf.math.is_nan(self._endings.lookup(texts)), "", texts)
        for pattern, replacement in _BASIC_FORMS.items():
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        if not self._zone:
            return texts, None
        is_unix = tf.strings.regex_full_match(texts, values.UNIX_TIME_PATTERN)
        numbers = tf.strings.to_number(tf.where(is_unix, texts, "0"), tf.float64)
        unit = tf.searchsorted(np.array(values.UNIX_UNIT_LIMITS), tf.abs(numbers), side="right")
        seconds = numbers / tf.gather(np.array(values.UNIX_UNITS_A_SECOND), unit)
        whole = tf.floor(seconds + values.UNIX_ROUNDING_SECONDS)
        return tf.where(is_unix, "1970-01-01T00:00Z", texts), whole

    def _refusal(self, ending: Tensor) -> Tensor:
        advice = "must be missing, or an ISO 8601 date such as 2024-01-31 or 2024-01-31T09:30:00Z"
        if self._columns[0].digits and self._zone:
            advice += ", or a Unix time"
        messages = [f"Input {column.name} {advice}." for column in self._columns]
        is_sound, message = tf.not_equal(ending, _INVALID), messages[0]
        if len(messages) > 1:
            is_sound = tf.reduce_all(tf.reshape(is_sound, [-1, len(messages)]), axis=0)
            message = tf.gather(messages, tf.argmax(~is_sound))
        return tf.raw_ops.Assert(condition=tf.reduce_all(is_sound), data=[message])


def _endings() -> dict[str, int | None]:
    """Each way to end a time, and its UTC offset in seconds."""
    endings: dict[str, int | None] = dict.fromkeys(("Z", "z", "UTC", "GMT", "-00:00"), 0)
    for quarters in range(-12 * 4, 14 * 4 + 1):
        hours, minutes = divmod(abs(quarters) * 15, 60)
        start = f"{'-' if quarters < 0 else '+'}{hours:02}"
        forms = [f"{start}:{minutes:02}", f"{start}{minutes:02}", *([] if minutes else [start])]
        endings |= dict.fromkeys(forms, quarters * 900)
    return {"": None} | endings | {f" {ending}": offset for ending, offset in endings.items()}


def _read_clock(texts: Tensor) -> tuple[Tensor, Tensor]:
    """Seconds since 1970 on the clock as written, and the day of the month. Both are float64."""
    digit_values = np.zeros(256)
    digit_values[ord("0") : ord(":") + 1] = [*range(10), 1]
    characters = tf.io.decode_raw(texts, tf.uint8, fixed_length=len(_LAYOUT))
    digits = tf.gather(digit_values, tf.cast(characters, tf.int32))
    year, month, day, hour, minute, has_seconds, second = map(_place_values, "YMDhm?s")
    months = 12 * year + month
    rough = months * _MEAN_MONTH_SECONDS + day * SECONDS_A_DAY + hour * 3600 + minute * 60
    weights = np.column_stack([months, rough, day, has_seconds, second])
    months, rough, day, has_seconds, second = tf.unstack(tf.matmul(digits, weights), axis=1)
    # What each month of the cycle adds to a calendar of equally long months.
    cycles, places = np.divmod(np.arange(_CYCLE_MONTHS) - _MONTHS_BEFORE_1970, _CYCLE_MONTHS)
    starts = (cycles * _CYCLE_DAYS + _MONTH_STARTS[places] - 1) * SECONDS_A_DAY
    corrections = (starts - np.arange(_CYCLE_MONTHS) * _MEAN_MONTH_SECONDS).astype(float)
    correction = tf.gather(corrections, tf.cast(months, tf.int32) % _CYCLE_MONTHS)
    return rough + correction + has_seconds * second, day


def _place_values(letter: str) -> Tensor:
    """What each character of the layout adds to the field that `letter` stands for."""
    places = [place for place, found in enumerate(_LAYOUT) if found == letter]
    weights = np.zeros(len(_LAYOUT))
    weights[places] = 10.0 ** np.arange(len(places))[::-1]
    return weights


def _day_of_month(days: Tensor) -> Tensor:
    days -= tf.floor(days / _CYCLE_DAYS) * _CYCLE_DAYS
    month = tf.searchsorted(_MONTH_STARTS[1:].astype(float), days, side="right")
    return days - tf.gather(_MONTH_STARTS - 1.0, month)
