"""The part of an exported graph that finds the words and the amount of a text."""

import unicodedata
from collections.abc import Sequence

import tensorflow as tf

from nightgate_core.data import text as patterns
from nightgate_core.data import values
from nightgate_training.export.categories import hash_table
from nightgate_training.features.encoding import Text
from nightgate_training.networks.optimizers import Tensor


class TextFeatures:
    """Reads the cells of one text column as the trainer does."""

    def __init__(self, text: Text, missing_words: Sequence[str]) -> None:
        self._text = text
        missing = list(values.missing_spellings(missing_words))
        self._is_missing = hash_table(missing, tf.string, [1] * len(missing), tf.int32, 0)
        # A caller may send accents apart from their letters, which the table reader joins.
        words = {
            spelling: number
            for number, word in enumerate(text.words, text.first_word)
            for spelling in (unicodedata.normalize("NFD", word), word)
        }
        self._words = hash_table(list(words), tf.string, list(words.values()), tf.int32, 0)

    def __call__(self, cells: Tensor) -> tuple[Tensor, Tensor | None]:
        """The words as [rows, slots], and the amounts as [rows, 1] if the column has them."""
        cells = tf.strings.substr(
            tf.strings.strip(cells), 0, patterns.MAX_CHARACTERS, unit="UTF8_CHAR"
        )
        cells = tf.where(self._is_missing.lookup(cells) > 0, "", cells)
        mark = self._text.decimal_mark
        return self._find_words(cells), _amounts(cells, mark) if mark else None

    def _find_words(self, cells: Tensor) -> Tensor:
        separators = patterns.separator_pattern(has_amount=bool(self._text.decimal_mark))
        spaced = tf.strings.lower(cells, "utf-8")
        spaced = tf.strings.regex_replace(spaced, patterns.LONE_WORD_PATTERN, r" \1 ")
        spaced = tf.strings.regex_replace(spaced, separators, " ")
        places, words, _ = tf.raw_ops.StringSplitV2(input=spaced, sep="")
        words = self._words.lookup(words)
        known = tf.where(words > 0)[:, 0]
        table = tf.raw_ops.RaggedTensorToTensor(
            shape=tf.constant([-1, self._text.slots], tf.int64),
            values=tf.gather(words, known),
            default_value=0,
            row_partition_tensors=[tf.size(cells, tf.int64), tf.gather(places[:, 0], known)],
            row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
        )
        return tf.reshape(table, [-1, self._text.slots])


def _amounts(cells: Tensor, decimal_mark: str) -> Tensor:
    digits = tf.strings.regex_replace(cells, patterns.AMOUNT_PATTERN, r"\1\2", replace_global=False)
    for pattern, replacement in patterns.amount_replacements(decimal_mark):
        digits = tf.strings.regex_replace(digits, pattern, replacement)
    # Bytes that are not UTF-8 match no pattern, and would fail the whole batch.
    is_number = tf.strings.regex_full_match(digits, patterns.PLAIN_NUMBER_PATTERN)
    return tf.strings.to_number(tf.where(is_number, digits, "nan"))[:, None]
