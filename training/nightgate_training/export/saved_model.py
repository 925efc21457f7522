"""Writes a trained network as a SavedModel.

The weights come as plain arrays, so that nothing of the training cluster gets into the export.
It is built as one flat graph. That keeps any column name as an input's name, and spares each
request the calls between functions that `tf.saved_model.save` would add.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
import tensorflow as tf

from nightgate_core.data.schema import (
    CLASS_OUTPUT,
    PREDICTION_OUTPUT,
    PROBABILITIES_OUTPUT,
    QUANTILE_PREFIX,
    Column,
)
from nightgate_core.data.tensors import Array
from nightgate_core.runtime.packing import NUMBERS, PACKED_SIGNATURE, TEXTS, Packing
from nightgate_training.export.examples import parse_examples
from nightgate_training.export.raw_inputs import RawInputs
from nightgate_training.features.encoding import FEATURES_FILE, row_times
from nightgate_training.networks.built_in import Network, joined
from nightgate_training.networks.objective import Objective
from nightgate_training.networks.optimizers import Tensor
from nightgate_training.networks.widening import Widening

v1 = tf.compat.v1

# Reading a variable costs a request more than a small layer's arithmetic does, so weights up to
# this size are also constants in the graph. Every weight stays a variable, for warm starts.
_MAX_CONSTANT_BYTES = 64 << 10
# If the classes are such numbers, as counts are, the export also gives their expected value.
_COUNT = re.compile(r"-?(0|[1-9][0-9]?)(\.0+)?\+?")


def write_export(
    path: Path, network: Network, weights: Mapping[str, Array], widening: Widening | None
) -> None:
    weights = {**weights, **{name: t.numpy() for name, t in network.tables(weights).items()}}
    with tf.Graph().as_default(), v1.Session() as session:
        initial = {name: v1.placeholder(tf.float32, array.shape) for name, array in weights.items()}
        variables = {name: tf.Variable(value, name=name) for name, value in initial.items()}
        for name, variable in variables.items():
            variable.load(weights[name], session)
        tensors = {
            name: tf.constant(array, tf.float32)
            if array.nbytes <= _MAX_CONSTANT_BYTES
            else variables[name].value()
            for name, array in weights.items()
        }
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            _Graph(network, tensors, widening).signatures(),
            main_op=v1.tables_initializer(),
            clear_devices=True,
            strip_default_attrs=True,
            saver=v1.train.Saver(variables),
        )
        builder.save()
    (path / FEATURES_FILE).parent.mkdir()
    (path / FEATURES_FILE).write_bytes(msgspec.json.encode(network.features))


class _Graph:
    """Builds each signature's inputs and outputs, around one copy of the weights."""

    def __init__(
        self, network: Network, weights: Mapping[str, Tensor], widening: Widening | None
    ) -> None:
        self._network, self._schema = network, network.features.schema
        self._weights, self._widening = weights, widening
        self._raw_inputs, self._packing = RawInputs(network.features), Packing(self._schema)

    def signatures(self) -> dict[str, Tensor]:
        schema, packing = self._schema, self._packing
        columns = {c.name: _placeholder(c.kind, c.width) for c in schema.columns}
        packed = {
            alias: _placeholder(group[0].kind, packing.width(alias))
            for alias, group in packing.groups.items()
        }
        examples = _placeholder("category", None)
        answers = self._answers(self._pack(parse_examples(examples, schema.columns)))
        signatures = {
            "serving_default": _signature(columns, self._answers(self._pack(columns))),
            PACKED_SIGNATURE: _signature(packed, self._answers(packed)),
            "predict_examples": _signature({"examples": examples}, answers),
        }
        if schema.classes:
            scores = answers[PROBABILITIES_OUTPUT]
            classes = tf.tile([list(schema.classes)], [tf.shape(scores)[0], 1])
            outputs = {"classes": classes, "scores": scores}
            signatures["classify"] = _signature({"inputs": examples}, outputs, "classify")
        elif len(schema.labels) == 1:
            outputs = {"outputs": answers[PREDICTION_OUTPUT]}
            signatures["regress"] = _signature({"inputs": examples}, outputs, "regress")
        return signatures

    def _pack(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        def side_by_side(columns: list[Column]) -> Tensor:
            if not any(column.width for column in columns):
                return tf.stack([inputs[column.name] for column in columns], axis=1)
            return joined([tf.reshape(inputs[c.name], [-1, c.width or 1]) for c in columns])

        return {alias: side_by_side(group) for alias, group in self._packing.groups.items()}

    def _answers(self, packed: Mapping[str, Tensor]) -> dict[str, Tensor]:
        numbers, ids = self._raw_inputs(packed.get(NUMBERS), packed.get(TEXTS))
        objective = Objective(features := self._network.features)
        estimates = objective.estimates(self._network(self._weights, numbers, ids))
        if self._widening:
            estimates = self._widening(objective, estimates, row_times(features, numbers))
        table = objective.predictions(estimates)
        if classes := list(self._schema.classes):
            likeliest = tf.gather(classes, tf.argmax(table, axis=1))
            answers = {CLASS_OUTPUT: likeliest, PROBABILITIES_OUTPUT: table}
            if len(classes) > 2 and all(map(_COUNT.fullmatch, classes)):
                counts = np.array([[name.rstrip("+")] for name in classes], np.float32)
                answers[PREDICTION_OUTPUT] = tf.squeeze(tf.matmul(table, counts), 1)
            return answers
        if features.quantiles:
            names = [f"{QUANTILE_PREFIX}{level}" for level in features.quantiles]
            # Each level is learned by itself, so on an odd row two of them may cross.
            quantiles = tf.unstack(tf.sort(table[:, 1:], axis=1), len(names), axis=1)
            return {PREDICTION_OUTPUT: table[:, 0]} | dict(zip(names, quantiles, strict=True))
        return {PREDICTION_OUTPUT: tf.squeeze(table, 1) if table.shape[1] == 1 else table}


def _placeholder(kind: str, width: int | None) -> Tensor:
    dtype = tf.float32 if kind == "number" else tf.string
    return v1.placeholder(dtype, [None, width] if width else [None])


def _signature(
    inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], method: str = "predict"
) -> Tensor:
    infos = (
        {alias: v1.saved_model.build_tensor_info(tensor) for alias, tensor in tensors.items()}
        for tensors in (inputs, outputs)
    )
    return v1.saved_model.build_signature_def(*infos, f"tensorflow/serving/{method}")
