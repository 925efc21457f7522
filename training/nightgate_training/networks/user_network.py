"""A user's own Keras 3 model, from `--model FILE.py:FUNCTION`."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from nightgate_core.errors import InputError
from nightgate_training.features.encoding import Features
from nightgate_training.networks.built_in import OUTPUT_BIAS, Network, Pass, Weight, Weights
from nightgate_training.networks.optimizers import Tensor
from nightgate_training.planning.recipe import Recipe

_OUTPUT_SCALE = "output/scale"
_CONTRACT = (
    "It is called as FUNCTION(inputs, outputs) with two widths, and returns a Keras model from "
    "[rows, inputs] to [rows, outputs] with no final activation."
)


class UserNetwork(Network):
    """Wraps a Keras model as a network. The model is a template, given its weights on each call."""

    output_weights = (_OUTPUT_SCALE,)

    def __init__(self, features: Features, recipe: Recipe) -> None:
        super().__init__(features)
        keras.utils.set_random_seed(recipe.seed)
        self._model = _build(recipe.model, self.input_width, features)
        self._trained = _named("keras", self._model.trainable_variables)
        self._others = _named("keras_state", self._model.non_trainable_variables)
        self._values = {name: variable.numpy() for name, variable in self._others.items()}
        for name, variable in (self._trained | self._others).items():
            if name in self._trained or variable.dtype == "float32":
                self.weights[name] = Weight(
                    tuple(variable.shape), start=variable.numpy(), is_trained=name in self._trained
                )
        if not features.schema.classes:  # Calibration cannot reach into the model's own last layer.
            self.weights[_OUTPUT_SCALE] = Weight((features.outputs,), start=1.0, is_trained=False)
            self.weights[OUTPUT_BIAS] = Weight((features.outputs,), is_trained=False)

    def __call__(
        self, weights: Weights, numbers: Tensor, ids: Tensor, training: Pass | None = None
    ) -> Tensor:
        others = [
            weights[name] if name in weights else _constant(variable, self._values[name], training)
            for name, variable in self._others.items()
        ]
        outputs, updated, penalties = self._model.stateless_call(
            [weights[name] for name in self._trained],
            others,
            self.inputs(weights, numbers, ids, training),
            training=training is not None,
            return_losses=True,
        )
        if training:
            training.penalty = sum(map(tf.reduce_sum, penalties), 0.0)
            training.updates = dict(zip(self._others, updated, strict=True))
        outputs = tf.cast(outputs, tf.float32)
        if outputs.shape[1] < self.features.outputs:  # One logit, for the second of two classes.
            outputs = tf.pad(outputs, [[0, 0], [1, 0]])
        if not self.features.schema.classes:
            outputs = outputs * weights[_OUTPUT_SCALE] + weights[OUTPUT_BIAS]
        return outputs


def _named(prefix: str, variables: list[Any]) -> dict[str, Any]:
    return {f"{prefix}/{index}": variable for index, variable in enumerate(variables)}


def _constant(variable: Any, value: Any, training: Pass | None) -> Tensor:
    """A layer such as Dropout keeps its seed among its variables. Each step gets another."""
    if training and "seed_generator" in variable.path:
        return tf.constant(value) + tf.cast(training.seed // 2, variable.dtype)
    return tf.constant(value)


def _build(reference: str, inputs: int, features: Features) -> Any:
    file, _, name = reference.rpartition(":")
    sys.path.insert(0, str(Path(file).parent))  # As when Python runs a script.
    sys.dont_write_bytecode = True
    try:
        function = runpy.run_path(file).get(name)
        if not callable(function):
            raise InputError(f"{file} has no function {name!r}. {_CONTRACT}")
        model = function(inputs, features.outputs)
        if not isinstance(model, keras.Layer):
            raise InputError(f"{reference} returned {type(model).__name__}. {_CONTRACT}")
        shape = getattr(model(tf.zeros([2, inputs])), "shape", ())
    except InputError:
        raise
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        place = f" on line {lines[-1]}" if lines else ""
        raise InputError(
            f"{reference} failed{place}: {type(error).__name__}: {error}. {_CONTRACT}"
        ) from error
    classes = features.schema.classes
    if list(shape) not in ([2, features.outputs], [2, 1] if len(classes) == 2 else None):
        wanted = f"[2, {features.outputs}]"
        raise InputError(f"{reference} gives {list(shape)} for two rows, not {wanted}. {_CONTRACT}")
    if not model.trainable_variables:
        raise InputError(f"{reference} has no weights to train. {_CONTRACT}")
    last = (getattr(model, "layers", None) or [model])[-1]
    squashing = (keras.activations.softmax, keras.activations.sigmoid)
    if isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) in squashing:
        raise InputError(f"{reference} ends in a softmax or a sigmoid. Remove it. {_CONTRACT}")
    return model
