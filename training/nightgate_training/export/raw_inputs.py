"""The part of an exported graph that reads raw cells as the table reader and the trainer do."""

import unicodedata

import numpy as np
import tensorflow as tf

from nightgate_core.data.schema import Column
from nightgate_training.features.dates import calendar_features
from nightgate_training.features.encoding import Features
from nightgate_training.networks.built_in import joined
from nightgate_training.networks.optimizers import Tensor

_DATE_FORM = "YYYY-MM-DDThh:mm:ss"
_DATE_PATTERN = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ]\d\d:\d\d(:\d\d.*|Z)?)?"


class RawInputs:
    """Turns the packed `numbers` and `texts` into a network's numbers and ids."""

    def __init__(self, features: Features) -> None:
        self._features = features
        texts = [column for column in features.schema.columns if column.kind != "number"]
        self._categories = [i for i, column in enumerate(texts) if column.kind == "category"]
        self._dates = [i for i, column in enumerate(texts) if column.kind == "date"]
        self._date_names = [texts[i].name for i in self._dates]
        if self._categories:
            self._build_lookup()

    def __call__(self, numbers: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
        parts, ids = [], None
        if numbers is not None:
            for word in self._features.missing_words:
                if np.isfinite(sentinel := _number(word)):  # Such as --missing=-999.
                    numbers = tf.where(tf.equal(numbers, sentinel), np.nan, numbers)
            parts.append(numbers)
        if texts is not None:
            texts = tf.strings.strip(texts)
        if self._dates:
            dates = _columns(texts, self._dates)
            is_date = tf.strings.regex_full_match(dates, _DATE_PATTERN)
            with tf.control_dependencies([self._refusal_of_other_text(dates, is_date)]):
                parts.append(_calendar(dates, is_date))
        if self._categories:
            starts = self._table.lookup(_columns(texts, self._categories))
            ids = tf.gather(
                self._ids, starts + self._offsets if len(self._categories) > 1 else starts
            )
        return joined(parts) if parts else None, ids

    def _refusal_of_other_text(self, dates: Tensor, is_date: Tensor) -> Tensor:
        """To take 03/04/2023 for a missing date would give a wrong answer in silence."""
        is_missing = tf.equal(dates[..., None], ["", *self._features.missing_words])
        is_sound = tf.reduce_all(is_date | tf.reduce_any(is_missing, axis=2), axis=0)
        advice = "must be missing, or an ISO 8601 date such as 2024-01-31"
        messages = [f"Input {name} {advice}" for name in self._date_names]
        message = tf.gather(messages, tf.argmax(~is_sound))
        return tf.raw_ops.Assert(condition=tf.reduce_all(is_sound), data=[message])

    def _build_lookup(self) -> None:
        """One table serves all columns. It gives a row of `_ids`, which has an id for each."""
        vocabularies = self._features.vocabularies
        unseen = tuple(vocabulary.first_id for vocabulary in vocabularies)
        meanings: dict[str, list[int]] = {}
        for column, vocabulary in enumerate(vocabularies):
            for id_, category in enumerate(vocabulary.categories, vocabulary.first_id + 1):
                for spelling in self._spellings(category):
                    meanings.setdefault(spelling, list(unseen))[column] = id_
        meanings.setdefault("", list(unseen))  # A table cannot be empty.
        starts = np.arange(1, len(meanings) + 1) * len(unseen)
        self._table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(list(meanings), starts, tf.string, tf.int64), 0
        )
        self._ids = tf.constant(np.array([unseen, *meanings.values()], np.int32).ravel())
        self._offsets = np.arange(len(unseen))

    def _spellings(self, category: str) -> tuple[str, ...]:
        if not category:
            return self._features.missing_words
        synonyms = next((group for group in self._features.synonyms if category in group), None)
        return synonyms or (category, unicodedata.normalize("NFD", category))


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan


def _columns(texts: Tensor, chosen: list[int]) -> Tensor:
    return texts if len(chosen) == texts.shape[1] else tf.gather(texts, chosen, axis=1)


def _calendar(dates: Tensor, is_date: Tensor) -> Tensor:
    """A time may be absent, or lack its seconds."""
    count = dates.shape[1]
    characters = tf.io.decode_raw(dates, tf.uint8, fixed_length=len(_DATE_FORM))
    digits = tf.cast(tf.reshape(characters, [-1, len(_DATE_FORM)]), tf.float32) - ord("0")
    place_values = np.zeros((len(_DATE_FORM), 6), np.float32)
    for field, letter in enumerate("YMDhms"):
        places = [place for place, found in enumerate(_DATE_FORM) if found == letter]
        place_values[places, field] = 10.0 ** np.arange(len(places))[::-1]
    fields = tf.matmul(tf.where(tf.abs(digits - 4.5) < 5, digits, 0.0), place_values)
    is_date = tf.reshape(is_date, [-1, 1])
    year, month, day, hour, minute, second = tf.unstack(tf.where(is_date, fields, np.nan), axis=1)
    # Counting years from March puts the leap day last.
    year += (month - 3) // 12
    leap_days = year // 4 - year // 100 + year // 400
    days = 365 * year + leap_days + (153 * ((month + 9) % 12) + 2) // 5 + day - 719_469
    features = calendar_features(days, hour * 3600 + minute * 60 + second, day, tf)
    return tf.reshape(tf.stack(features, axis=1), [-1, count * len(features)])


def parse_examples(serialized: Tensor, columns: tuple[Column, ...]) -> dict[str, Tensor]:
    """`tf.io.parse_example` would refuse `2` for a number where it takes `2.0`, so this decodes
    the messages itself. An absent feature is missing."""
    _, (features,) = _decode(serialized, "Example", features=tf.string)
    _, (entries,) = _decode(features[:, 0], "Features", feature=tf.string)
    _, (keys, values) = _decode(entries, "Features.FeatureEntry", key=tf.string, value=tf.string)
    is_named = tf.equal(keys, [column.name for column in columns])  # [rows, entries, columns]
    found = tf.gather(values[..., 0], tf.argmax(is_named, axis=1), batch_dims=1)
    found = tf.where(tf.reduce_any(is_named, axis=1), found, "")
    lists = dict.fromkeys(("float_list", "int64_list", "bytes_list"), tf.string)
    groups: dict[tuple[bool, int | None], list[int]] = {}
    for place, column in enumerate(columns):
        groups.setdefault((column.kind == "number", column.width), []).append(place)
    parsed = {}
    for (is_number, width), places in groups.items():
        _, kinds = _decode(tf.gather(found, places, axis=1), "Feature", **lists)
        cells = _cells([kind[..., 0] for kind in kinds], is_number, width or 1)
        for place, cell in zip(places, tf.unstack(cells, len(places), axis=1), strict=True):
            parsed[columns[place].name] = cell if width else cell[:, 0]
    return parsed


def _cells(lists: list[Tensor], is_number: bool, width: int) -> Tensor:
    """As [rows, columns, width]."""
    float_count, (floats,) = _decode(lists[0], "FloatList", value=tf.float32)
    integer_count, (integers,) = _decode(lists[1], "Int64List", value=tf.int64)
    text_count, (texts,) = _decode(lists[2], "BytesList", value=tf.string)
    count = float_count + integer_count + text_count
    is_sound = tf.reduce_all(tf.equal(count, 0) | tf.equal(count, width))
    with tf.control_dependencies([tf.Assert(is_sound, [f"A feature needs {width} value(s)."])]):
        if is_number:
            cells = tf.strings.to_number(tf.where(tf.equal(texts, ""), "nan", texts))
            integers = tf.cast(integers, tf.float32)
        else:
            cells, integers = texts, tf.as_string(integers)
            floats = tf.strings.regex_replace(tf.as_string(floats), r"\.?0*$", "")
        cells = tf.where(float_count > 0, floats, tf.where(integer_count > 0, integers, cells))
    return tf.broadcast_to(cells, tf.concat([tf.shape(count)[:2], [width]], 0))


def _decode(messages: Tensor, kind: str, **fields: Tensor) -> Tensor:
    return tf.io.decode_proto(messages, f"tensorflow.{kind}", list(fields), list(fields.values()))
