"""Small image, text and recommender networks, trained here on generated data.

A network is a function of its weights, so one definition serves for training and for export.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

SHAPES, SIDE = 6, 12
WORDS, TOPICS, TAGS = 300, 5, 6
USERS, ITEMS, TASTES = 2000, 400, 8
TOPIC_NAMES = np.array(["billing", "delivery", "login", "refund", "other"])


@dataclass(frozen=True)
class Graph:
    """`outputs` takes the inputs by name. Each spec is a shape and a type."""

    outputs: Callable
    specs: dict

    def export(self, path):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            inputs = {k: v1.placeholder(dtype, shape) for k, (shape, dtype) in self.specs.items()}
            signature = v1.saved_model.predict_signature_def(inputs, self.outputs(**inputs))
            builder = v1.saved_model.Builder(str(path))
            builder.add_meta_graph_and_variables(
                session, ["serve"], {"serving_default": signature}, main_op=v1.tables_initializer()
            )
            builder.save()
        return path


@functools.cache
def _learner(network, shapes):
    """Compiled once for each network, since that takes longer than the training does."""
    weights = [tf.Variable(tf.zeros(shape)) for shape in shapes]
    squares = [tf.Variable(tf.zeros(shape)) for shape in shapes]

    @tf.function
    def learn(inputs, labels):
        for step in tf.range(len(labels)):
            with tf.GradientTape() as tape:
                logits = network(weights, inputs[step])
                loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels[step], logits)
                loss = tf.reduce_mean(loss)
            for w, s, g in zip(weights, squares, tape.gradient(loss, weights), strict=True):
                gradient = tf.convert_to_tensor(g)
                w.assign_sub(0.1 * gradient / tf.sqrt(s.assign_add(gradient**2) + 1e-8))

    return weights, squares, learn


def untrained(shapes, random):
    return [random.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]


def _train(network, shapes, random, batches):
    weights, squares, learn = _learner(network, shapes)
    for variable, square, start in zip(weights, squares, untrained(shapes, random), strict=True):
        variable.assign(start)
        square.assign(0 * start)
    learn(*(np.stack(part) for part in zip(*batches, strict=True)))
    return [variable.numpy() for variable in weights]


class Images:
    """Noisy pictures of a few patterns, each at any place. Pixels run from 0 to 255."""

    shapes = ((5, 5, 1, 12), (12, 16), (16, SHAPES))

    def __init__(self, random):
        self.random, self._patterns = random, random.random((SHAPES, 5, 5)) < 0.5

    def draw(self, rows):
        labels, pixels = self.random.integers(SHAPES, size=rows), np.zeros((rows, SIDE, SIDE, 1))
        for image, label in zip(pixels, labels, strict=True):
            top, left = self.random.integers(SIDE - 4, size=2)
            image[top : top + 5, left : left + 5, 0] = 140 * self._patterns[label]
        noisy = pixels + self.random.normal(50, 45, pixels.shape)
        return noisy.clip(0, 255).round().astype(np.float32), labels

    def train(self):
        return _train(image_logits, self.shapes, self.random, [self.draw(32) for _ in range(200)])


def image_features(weights, image):
    found = tf.nn.relu(tf.nn.conv2d(image / 128 - 0.5, weights[0], 1, "VALID"))
    return tf.reduce_max(found, [1, 2]) @ weights[1]


def image_logits(weights, image):
    return image_features(weights, image) @ weights[2]


class Texts:
    """Sentences in which each topic favours some words, and each word nearly always has one tag."""

    topic_shapes, tag_shapes = ((WORDS + 1, 16), (16, TOPICS)), ((WORDS + 1, 16), (16, TAGS))

    def __init__(self, random):
        self.random, self.words = random, np.array([f"w{number}" for number in range(WORDS)])
        self._bounds = random.dirichlet(np.full(WORDS, 0.5), TOPICS).cumsum(axis=1)
        self._tags = random.choice(TAGS, WORDS, p=np.array([10, 2, 2, 2, 1, 1]) / 18)

    def draw(self, rows, length):
        topics, draws = self.random.integers(TOPICS, size=rows), self.random.random((rows, length))
        words = (draws[..., None] > self._bounds[topics][:, None, :-1]).sum(axis=2)
        is_odd = self.random.random(words.shape) < 0.1
        return words, topics, np.where(is_odd, 0, self._tags[words])

    def train(self, *, tags):
        """The vocabulary is in another order each time, as it is when it is counted afresh."""
        order = self.random.permutation(WORDS)
        drawn = [self.draw(32, 8) for _ in range(200)]
        batches = [(order.argsort()[batch[0]], batch[2 if tags else 1]) for batch in drawn]
        network, shapes = (
            (tag_logits, self.tag_shapes) if tags else (topic_logits, self.topic_shapes)
        )
        return self.words[order], _train(network, shapes, self.random, batches)


def looked_up(vocabulary, tokens):
    entries = tf.lookup.KeyValueTensorInitializer(vocabulary, np.arange(len(vocabulary)))
    return tf.lookup.StaticHashTable(entries, len(vocabulary)).lookup(tokens)


def tag_logits(weights, words):
    return tf.tensordot(tf.gather(weights[0], words), weights[1], 1)


def topic_logits(weights, words):
    return tf.reduce_mean(tag_logits(weights, words), axis=1)


class Shop:
    """Users who pick items by their tastes. One tower embeds users, and the other items."""

    shapes = ((USERS, TASTES), (ITEMS, TASTES))

    def __init__(self, random):
        self.random = random
        users, items = (random.normal(size=shape) for shape in self.shapes)
        chances = np.exp(users @ items.T)
        self._bounds = (chances / chances.sum(axis=1, keepdims=True)).cumsum(axis=1)

    def train(self):
        users = self.random.integers(USERS, size=(200, 256))
        picks = [
            (self.random.random((len(batch), 1)) > self._bounds[batch, :-1]).sum(axis=1)
            for batch in users
        ]
        return _train(item_scores, self.shapes, self.random, zip(users, picks, strict=True))


def item_scores(weights, user):
    return tf.matmul(tf.gather(weights[0], user), weights[1], transpose_b=True)
