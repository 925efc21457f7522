"""Starts tonight's weights from the incumbent's."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_training.features.encoding import Features, read_features
from nightgate_training.networks.auto import Auto
from nightgate_training.networks.built_in import EMBEDDINGS, Network
from nightgate_training.networks.curves import STARTS


def warm_weights(
    version: Path, network: Network, fresh: dict[str, Array]
) -> tuple[dict[str, Array], str]:
    """The weights to start from, and a sentence about them."""
    cold = f"Not starting from version {version.name}, because"
    features, incumbent = network.features, read_features(version)
    if not incumbent or incumbent.schema != features.schema:
        return fresh, f"{cold} its columns or classes differ."
    reader = tf.train.load_checkpoint(str(version / "variables" / "variables"))
    weights = {name: reader.get_tensor(name) for name in fresh if reader.has_tensor(name)}
    if EMBEDDINGS in weights:
        weights[EMBEDDINGS] = weights[EMBEDDINGS][_incumbent_ids(features, incumbent)]
    offsets = np.zeros(0, np.float32)
    if isinstance(network, Auto) and network.curves and reader.has_tensor(STARTS):
        # Tonight's knots cover tonight's range, which may have outgrown the incumbent's.
        curves, offsets = network.curves.fitted_to(incumbent.numbers, reader.get_tensor(STARTS))
        weights |= curves
    has_more = any(_is_layer(n) and n not in fresh for n in reader.get_variable_to_shape_map())
    if has_more or _shapes(weights) != _shapes(fresh):
        return fresh, f"{cold} its network has another shape."
    if len(offsets):
        weights["hidden_0/bias"] += offsets @ weights["hidden_0/kernel"][: len(offsets)]
    return weights, f"Starting from the weights of version {version.name}."


def _is_layer(name: str) -> bool:
    """Whether a variable is a layer's. An export also holds tables that follow from its weights."""
    return name.startswith(("hidden_", "keras"))


def _shapes(weights: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: weight.shape for name, weight in weights.items()}


def _incumbent_ids(features: Features, incumbent: Features) -> Array:
    """The incumbent's id for each of tonight's. A new category gets the one for unseen values."""
    ids = []
    for now, before in zip(features.vocabularies, incumbent.vocabularies, strict=True):
        known = {name: id_ for id_, name in enumerate(before.categories, before.first_id + 1)}
        ids += [before.first_id, *(known.get(name, before.first_id) for name in now.categories)]
    return np.array(ids)
