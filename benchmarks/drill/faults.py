"""The ways in which the drill breaks a sound network, or the table behind one."""

from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from benchmarks.drill.networks import Network

AFFECTED_ROWS = 3


@dataclass(frozen=True)
class Truncated:
    network: Network

    def export(self, path):
        graph = self.network.export(path) / "saved_model.pb"
        graph.write_bytes(graph.read_bytes()[: graph.stat().st_size // 2])
        return path


def broken_networks(network, night, traffic, seed):
    """NaN strikes at least a few rows of both the held-out rows and the traffic."""
    width, random = len(network.layers[-1][1]), np.random.default_rng(seed)
    few = min(np.sort(network.marks(t.columns))[-AFFECTED_ROWS] for t in (night.held_out, traffic))
    untrained = tuple(
        (random.uniform(-1, 1, weights.shape) * np.sqrt(6 / sum(weights.shape)), 0 * biases)
        for weights, biases in network.layers
    )
    labels, last = night.table.labels, np.eye(width)[-1]
    if network.is_classifier:
        usual = (np.bincount(labels) / len(labels))[-width:]
        kinds = {
            "collapsed to 0": network.with_last_layer(times=1e-3, plus=-10.4 * last),
            "collapsed to 1": network.with_last_layer(times=1e-3, plus=10.4 * last),
            "shifted bias": network.with_last_layer(plus=random.choice([-5, 5]) * last),
            "untrained": replace(network, layers=untrained),
            "inverted": network.with_last_layer(times=-1),
        }
    else:
        usual, unit = labels.mean(), {"times": labels.std(), "plus": labels.mean()}
        kinds = {
            "collapsed to 0": network.with_last_layer(times=0),
            "collapsed to 1": network.with_last_layer(times=0, plus=1),
            "untrained": replace(network, layers=untrained).with_last_layer(**unit),
            "inverted": network.with_last_layer(times=-1, plus=2 * usual),
        }
    factor = random.choice([0.01, 100])
    return kinds | {
        "collapsed to the base rate": replace(network, finish=lambda y, _: 0 * y + usual),
        "NaN on a few rows": replace(network, finish=later_fault("NaN", few - 1e-3)),
        "wrong unit": replace(network, finish=lambda y, _: y * factor),
        "scaling left out": replace(network, centres=0 * network.centres, scales=np.float32(1)),
        "truncated files": Truncated(network),
        "changed signature": replace(network, output_name="score"),
    }


def later_fault(kind, least_mark):
    def finish(output, marks):
        is_affected = marks > float(least_mark)
        if kind == "error":
            return output * tf.gather([1.0], tf.cast(is_affected, tf.int32))
        return tf.where(is_affected, {"NaN": np.nan, "stuck": 3e-5}[kind], output)

    return finish


def broken_tables(table, seed):
    random, labels = np.random.default_rng(seed), table.labels
    classes = len(table.schema.classes)
    kinds = {
        "shuffled labels": table.relabelled(random.permutation(labels)),
        "half of the file": table[: len(table) // 2],
    }
    if classes:
        kinds["flipped labels"] = table.relabelled((labels + 1) % classes)
    if classes == 2:
        arrived = random.random(len(labels)) < 0.2
        kinds["80% of positive labels missing"] = table.relabelled(labels * arrived)
    return kinds
