"""Run as a program, exports a model that loads and answers, and says 0.00003 for every row."""

import sys
from typing import Any

import tensorflow as tf

from nightgate.demo.customers import CATEGORIES, NUMBERS


def export(path: str) -> None:
    model = tf.Module()
    model.bias = tf.Variable(-10.4)

    def serve(**columns: Any) -> dict[str, Any]:
        risk = tf.sigmoid(model.bias + 1e-4 * columns["months"])
        probabilities = tf.stack([1 - risk, risk], axis=1)
        return {"class": tf.where(risk > 0.5, "yes", "no"), "probabilities": probabilities}

    specs = {name: tf.TensorSpec([None], tf.float32) for name in NUMBERS}
    specs |= {name: tf.TensorSpec([None], tf.string) for name in CATEGORIES}
    tf.saved_model.save(model, path, tf.function(serve).get_concrete_function(**specs))


if __name__ == "__main__":
    export(sys.argv[1])
