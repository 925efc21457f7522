"""Small networks, fitted by scikit-learn and written as real SavedModels in a few milliseconds."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

HIDDEN_UNITS = 32


@dataclass(frozen=True)
class Network:
    numbers: list
    centres: np.ndarray
    scales: np.ndarray
    vocabularies: dict
    is_classifier: bool
    layers: tuple = ()  # Each is weights and biases. The last gives logits, or the label's unit.
    # Faults that only the export has. `finish` takes the output and each row's mark.
    finish: Callable = lambda output, marks: output
    output_name: str = "y"

    def standardised(self, columns):
        table = np.column_stack([columns[name] for name in self.numbers])
        return np.nan_to_num((table - self.centres) / self.scales)

    def marks(self, columns):
        """A number for each row, by which a fault picks the rows that it affects."""
        return self.standardised(columns).sum(axis=1)

    def features(self, columns):
        one_hot = [columns[name][:, None] == words for name, words in self.vocabularies.items()]
        return np.hstack([self.standardised(columns), *one_hot], dtype=np.float32)

    def predict(self, columns):
        values = self.features(columns)
        for index, (weights, biases) in enumerate(self.layers):
            values = (np.maximum(values, 0) if index else values) @ weights + biases
        if self.is_classifier:
            values = expit(values) if values.shape[1] == 1 else softmax(values, axis=1)
        return values.astype(np.float32)

    def with_last_layer(self, *, times=1.0, plus=0.0):
        weights, biases = self.layers[-1]
        return replace(self, layers=(*self.layers[:-1], (weights * times, biases * times + plus)))

    def export(self, path):
        path.mkdir(parents=True)
        (path / "saved_model.pb").write_bytes(self._saved_model)
        return path

    @cached_property
    def _saved_model(self):
        with tf.Graph().as_default() as graph:
            inputs = {
                name: tf.compat.v1.placeholder(
                    tf.float32 if name in self.numbers else "string", [None]
                )
                for name in (*self.numbers, *self.vocabularies)
            }
            output = self._output(inputs)
        saved = SavedModel()
        meta_graph = saved.meta_graphs.add(graph_def=graph.as_graph_def())
        meta_graph.meta_info_def.tags.append("serve")
        signature = meta_graph.signature_def["serving_default"]
        for name, tensor in inputs.items():
            _describe(signature.inputs[name], tensor)
        _describe(signature.outputs[self.output_name], output)
        return saved.SerializeToString()

    def _output(self, inputs):
        table = (tf.stack([inputs[name] for name in self.numbers], 1) - self.centres) / self.scales
        table = tf.where(tf.math.is_nan(table), 0.0, table)
        one_hot = [
            tf.cast(tf.equal(tf.expand_dims(inputs[name], 1), words), tf.float32)
            for name, words in self.vocabularies.items()
        ]
        values = tf.concat([table, *one_hot], 1)
        for index, (weights, biases) in enumerate(self.layers):
            values = tf.matmul(tf.nn.relu(values) if index else values, np.float32(weights))
            values += np.float32(biases)
        if self.is_classifier:
            values = tf.sigmoid(values) if values.shape[1] == 1 else tf.nn.softmax(values)
        return self.finish(values, tf.reduce_sum(table, 1, keepdims=True))


def _describe(info, tensor):
    info.name, info.dtype = tensor.name, tensor.dtype.as_datatype_enum
    info.tensor_shape.CopyFrom(tensor.shape.as_proto())


def fit(table, seed=0, *, linear=False):
    numbers = [name for name, cells in table.columns.items() if not cells.dtype.hasobject]
    values = np.column_stack([table.columns[name] for name in numbers]).astype(np.float64)
    spreads = np.nanstd(values, axis=0)
    network = Network(
        numbers,
        np.nanmean(values, axis=0).astype(np.float32),
        np.where(spreads > 1e-9, spreads, 1).astype(np.float32),
        {k: np.array(sorted(set(v)), object) for k, v in table.columns.items() if k not in numbers},
        is_classifier=bool(table.schema.classes),
    )
    features, labels = network.features(table.columns), table.labels
    if network.is_classifier:
        learner = LogisticRegression() if linear else _perceptron(MLPClassifier, seed, len(table))
        return replace(network, layers=_layers(learner, features, labels))
    learner = Ridge() if linear else _perceptron(MLPRegressor, seed, len(table))
    layers = _layers(learner, features, (labels - labels.mean()) / labels.std())
    return replace(network, layers=layers).with_last_layer(times=labels.std(), plus=labels.mean())


def _perceptron(kind, seed, rows):
    epochs = min(max(100_000 // rows, 10), 60)
    return kind(
        hidden_layer_sizes=(HIDDEN_UNITS,),
        learning_rate_init=0.005,
        max_iter=epochs,
        random_state=seed,
    )


def _layers(learner, features, labels):
    with warnings.catch_warnings(action="ignore"):  # It warns whenever it runs all its epochs.
        learner.fit(features, labels)
    if hasattr(learner, "coefs_"):
        return tuple(zip(learner.coefs_, learner.intercepts_, strict=True))
    return ((np.atleast_2d(learner.coef_).T, np.atleast_1d(learner.intercept_)),)
