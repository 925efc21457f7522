"""The part of an exported graph that finds each category's id, by the rules of `Spellings`."""

import numpy as np
import tensorflow as tf

from nightgate_core.data import values
from nightgate_training.features.encoding import Features
from nightgate_training.networks.optimizers import Tensor

_NOT_FOUND = -1


class CategoryIds:
    """Turns text of shape [rows, category columns] into the ids of their embeddings.

    Nearly every cell is spelled as the table spelled it, and costs two hash lookups. Only the
    others are stripped and folded, which takes several times as long.
    """

    def __init__(self, features: Features) -> None:
        self._first_ids = np.array([v.first_id for v in features.vocabularies], np.int32)
        missing = values.missing_spellings(features.missing_words)
        spellings = [values.Spellings(v.categories, missing) for v in features.vocabularies]
        self._needs_exact_match = any(column.needs_exact_match for column in spellings)
        # One table numbers the words of all columns, and one pairs such a number with a column.
        # Neither grows with the product of words and columns.
        words: dict[str, int] = {}
        ids = {}
        for column, (first_id, known) in enumerate(zip(self._first_ids, spellings, strict=True)):
            for word, place in known.places.items():
                start = words.setdefault(word, (len(words) + 1) * len(spellings))
                ids[start + column] = first_id + 1 + place
        self._words = hash_table(list(words), tf.string, list(words.values()), tf.int64, 0)
        self._ids = hash_table(list(ids), tf.int64, list(ids.values()), tf.int32, _NOT_FOUND)
        # Folding ASCII alone is several times quicker.
        self._encoding = "" if all(map(str.isascii, words)) else "utf-8"

    def __call__(self, texts: Tensor) -> Tensor:
        ids = self._find(texts, np.arange(len(self._first_ids)))
        missed = tf.where(ids < 0)
        cells, columns = tf.gather_nd(texts, missed), tf.unstack(missed, 2, axis=1)[1]
        keys = tf.strings.regex_replace(cells, values.KEY_PATTERN, values.KEY_REPLACEMENT)
        found = self._find(tf.strings.lower(keys, self._encoding), columns)
        if self._needs_exact_match:
            exact = self._find(tf.strings.regex_replace(cells, values.PADDING_PATTERN, ""), columns)
            found = tf.where(exact < 0, found, exact)
        # A column's first id is its lowest, and is that of unseen categories.
        return tf.maximum(tf.tensor_scatter_nd_update(ids, missed, found), self._first_ids)

    def _find(self, texts: Tensor, columns: Tensor) -> Tensor:
        words = self._words.lookup(texts)
        return self._ids.lookup(words + columns if len(self._first_ids) > 1 else words)


def hash_table(
    keys: list[str] | list[int], key_type: Tensor, found: list[int], kind: Tensor, default: int
) -> Tensor:
    if not keys:  # TensorFlow refuses an empty table.
        keys, found = [""] if key_type == tf.string else [0], [default]
    contents = tf.lookup.KeyValueTensorInitializer(keys, found, key_type, kind)
    return tf.lookup.StaticHashTable(contents, default)
