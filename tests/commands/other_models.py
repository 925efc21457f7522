"""Saves models as another team's code would. Run as a script, with the folder to fill."""

import sys
from pathlib import Path

import tensorflow as tf


def save(name, function, **specs):
    module = tf.Module()
    module.one = tf.Variable(1.0)

    def serve(**inputs):
        return {key: value * module.one for key, value in function(**inputs).items()}

    signature = tf.function(serve).get_concrete_function(**specs)
    tf.saved_model.save(module, str(Path(sys.argv[1], name)), {"serving_default": signature})


def logit(x, visits, plan):
    return 2 * x + 0.3 * (tf.cast(visits, tf.float32) - 3) + tf.where(plan == "NA", 1.0, -0.5)


def from_examples(examples):
    features = {
        "x": tf.io.FixedLenFeature([], tf.float32),
        "visits": tf.io.FixedLenFeature([], tf.int64),
        "plan": tf.io.FixedLenFeature([], tf.string),
    }
    return {"p": tf.sigmoid(logit(**tf.io.parse_example(examples, features)))}


NAMED = {
    "x": tf.TensorSpec([None], tf.float32),
    "visits": tf.TensorSpec([None], tf.int64),
    "plan": tf.TensorSpec([None], tf.string),
}
LINKS = {
    "sound": tf.sigmoid,
    "weak": lambda z: tf.sigmoid(z / 4),
    "shifted": lambda z: tf.sigmoid(z - 10),
    "inverted": lambda z: tf.sigmoid(-z),
    "constant": lambda z: 0 * z + 0.5,
    "some_nan": lambda z: tf.sigmoid(z) + 0 * tf.sqrt(z + 4),
    "logits": tf.identity,
}
for name, link in LINKS.items():
    save(name, lambda link=link, **inputs: {"p": link(logit(**inputs))}, **NAMED)
save("renamed", lambda **inputs: {"score": tf.sigmoid(logit(**inputs))}, **NAMED)
save("examples", from_examples, examples=tf.TensorSpec([None], tf.string))
save("matrix", lambda m: {"y": m @ [[3.0], [1.0]]}, m=tf.TensorSpec([None, 2], tf.float32))
save("three", lambda x: {"p": tf.nn.softmax(x[:, None] * [-4.0, 0, 4] + [0, 2, 0])}, x=NAMED["x"])
