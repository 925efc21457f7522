"""Starts tonight's weights from the incumbent's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Features, Lookup, Vocabulary, read_features
from nightgate_training.networks.auto import Auto
from nightgate_training.networks.built_in import EMBEDDINGS, WORDS, Network
from nightgate_training.networks.curves import STARTS


def warm_weights(
    version: Path, network: Network, fresh: dict[str, Array]
) -> tuple[dict[str, Array], str]:
    """The weights to start from, and a sentence about them."""
    cold = f"Not starting from version {version.name}, because"
    features, incumbent = network.features, read_features(version)
    if not incumbent or incumbent.schema != features.schema:
        return fresh, f"{cold} its columns or classes differ."
    if (incumbent.has_log_link, incumbent.quantiles) != (features.has_log_link, features.quantiles):
        return fresh, f"{cold} its outputs differ."
    other_shape = fresh, f"{cold} its network has another shape."
    if _inputs(incumbent) != _inputs(features):
        return other_shape
    reader = tf.train.load_checkpoint(str(version / "variables" / "variables"))
    weights = {name: reader.get_tensor(name) for name in fresh if reader.has_tensor(name)}
    # An earlier release stored no corrections for the outputs of a Keras model.
    weights = {n: fresh[n] for n, own in network.weights.items() if not own.is_trained} | weights
    if EMBEDDINGS in weights:
        weights[EMBEDDINGS] = weights[EMBEDDINGS][_incumbent_ids(features, incumbent)]
    if WORDS in weights:
        weights[WORDS] = _word_vectors(weights[WORDS], features, incumbent)
    offsets = np.zeros(0, np.float32)
    if isinstance(network, Auto) and network.curves and reader.has_tensor(STARTS):
        # Tonight's knots cover tonight's range, which may have outgrown the incumbent's.
        table, pace = reader.get_tensor(STARTS), network.style(fresh).bend_pace
        if table.shape[1] * len(features.numbers) != network.curves.width:
            return other_shape
        curves, offsets = network.curves.fitted_to(incumbent.numbers, table, pace)
        weights |= curves
    has_more = any(_is_layer(n) and n not in fresh for n in reader.get_variable_to_shape_map())
    if has_more or _shapes(weights) != _shapes(fresh):
        return other_shape
    if len(offsets):
        weights["hidden_0/bias"] += offsets @ weights["hidden_0/kernel"][: len(offsets)]
    return weights, f"Starting from the weights of version {version.name}."


def _is_layer(name: str) -> bool:
    """Whether a variable is a layer's. An export also holds tables that follow from its weights."""
    return name.startswith(("hidden_", "keras"))


def _shapes(weights: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: weight.shape for name, weight in weights.items()}


def _inputs(features: Features) -> object:
    return len(features.numbers), [(lookup.number, lookup.yearly) for lookup in features.lookups]


def _incumbent_ids(features: Features, incumbent: Features) -> Array:
    """The incumbent's id for each of tonight's. A new value gets the one for unseen values."""
    ids = []
    for now, before in zip(features.id_columns, incumbent.id_columns, strict=True):
        known = {value: id_ for id_, value in enumerate(_values(before), before.first_id + 1)}
        ids += [before.first_id, *(known.get(value, before.first_id) for value in _values(now))]
    return np.array(ids)


def _values(column: Vocabulary | Lookup) -> Sequence[str | float]:
    return column.categories if isinstance(column, Vocabulary) else column.values


def _word_vectors(vectors: Array, features: Features, incumbent: Features) -> Array:
    """The incumbent's vector for each of tonight's words, and zeros for a new one."""
    found = np.zeros((features.words, vectors.shape[1]), np.float32)
    for now, before in zip(features.texts, incumbent.texts, strict=True):
        known = dict(zip(before.words, vectors[before.first_word :], strict=False))
        for place, word in enumerate(now.words, now.first_word):
            found[place] = known.get(word, 0)
    return found
