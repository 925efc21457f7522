"""Models of the rows in `conftest.py`, as another team's code would save them."""

import tensorflow as tf

from tests.support.models import export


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
    "percentages": lambda z: 100 * tf.sigmoid(z),
    "inverted_logits": tf.negative,
}
MODELS = {
    **{
        name: (lambda link=link, **inputs: {"p": link(logit(**inputs))}, NAMED)
        for name, link in LINKS.items()
    },
    "renamed": (lambda **inputs: {"score": tf.sigmoid(logit(**inputs))}, NAMED),
    "false_promise": (lambda **inputs: {"probabilities": logit(**inputs)}, NAMED),
    "examples": (from_examples, {"examples": tf.TensorSpec([None], tf.string)}),
    "matrix": (lambda m: {"y": m @ [[3.0], [1.0]]}, {"m": tf.TensorSpec([None, 2])}),
    "grid": (lambda g: {"corner": g[:, 1, 0]}, {"g": tf.TensorSpec([None, 2, 2])}),
    "three": (
        lambda x: {"p": tf.nn.softmax(x[:, None] * [-4.0, 0, 4] + [0, 2, 0])},
        {"x": NAMED["x"]},
    ),
}


def save(function, specs):
    """With a variable, so that there are weights to damage."""
    module = tf.Module()
    module.one = tf.Variable(1.0)

    def serve(**inputs):
        return {name: value * module.one for name, value in function(**inputs).items()}

    return export(module, serving_default=(serve, specs))
