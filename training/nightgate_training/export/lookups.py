"""The part of an exported graph that finds the ids of numbers' exact values."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from nightgate_training.export.categories import hash_table
from nightgate_training.features.encoding import Lookup
from nightgate_training.networks.optimizers import Tensor


class LookupIds:
    """Turns [rows, numbers] into [rows, lookups]. One table holds the bits of all their values."""

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        self._lookups = lookups
        self._first_ids = np.array([lookup.first_id for lookup in lookups], np.int32)
        self._offsets = np.arange(len(lookups), dtype=np.int64) << 32
        ids = {}
        for lookup, offset in zip(lookups, self._offsets.tolist(), strict=True):
            for id_, value in enumerate(lookup.values, lookup.first_id + 1):
                for spelling in (0.0, -0.0) if value == 0 else (value,):
                    ids[offset + int(np.float32(spelling).view(np.int32))] = id_
        self._ids = hash_table(list(ids), tf.int64, list(ids.values()), tf.int32, 0)

    def __call__(self, numbers: Tensor) -> Tensor:
        if any(lookup.yearly for lookup in self._lookups):
            keys = tf.stack([lookup.keys(numbers) for lookup in self._lookups], axis=1)
        else:
            keys = tf.gather(numbers, [lookup.number for lookup in self._lookups], axis=1)
        bits = tf.cast(tf.bitcast(keys, tf.int32), tf.int64)
        return tf.maximum(self._ids.lookup(bits + self._offsets), self._first_ids)
