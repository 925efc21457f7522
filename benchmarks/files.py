"""Times `convert` and `predict` beside the scripts that people write for the same jobs.

    python -m benchmarks.files [--only convert|predict] [--rows N] [--repeats N]

Each is a whole process, from file to file. Runs alternate, and the answers are compared.
"""

import argparse
import csv
import itertools
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import NIGHTGATE, measure

NUMBERS = [f"number_{index}" for index in range(6)]
CATEGORIES = {f"text_{i}": size for i, size in enumerate((2, 3, 5, 8, 15, 40, 200, 1000))}
HIDDEN_UNITS = (128, 64)
KERAS_BATCH_ROWS = 8192  # Keras's default of 32 would be twenty times slower.


def generate(folder, rows):
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    table = {name: (random.normal(size=rows) * 10**i).round(2) for i, name in enumerate(NUMBERS)}
    logits = table[NUMBERS[0]].copy()
    for name, size in CATEGORIES.items():
        codes = random.integers(size, size=rows)
        table[name] = pl.Series([f"{name} level {code}" for code in range(size)]).gather(codes)
        logits += random.normal(size=size)[codes] / 2
    frame = pl.DataFrame(table | {"label": np.where(random.logistic(logits) > 0, "yes", "no")})
    frame.write_csv(folder / "data.csv")
    frame.head(50_000).write_csv(folder / "train.csv")


def copy_to_keras(folder):
    """The published network with its weights, so that both sides do the same arithmetic."""
    import keras
    import tensorflow as tf

    from nightgate_training.features.encoding import FEATURES_FILE

    version = folder / "model/1"
    (folder / "features.json").write_bytes((version / FEATURES_FILE).read_bytes())
    weight = tf.train.load_checkpoint(str(version / "variables/variables")).get_tensor
    numbers, ids = keras.Input([len(NUMBERS)]), keras.Input([len(CATEGORIES)], dtype="int32")
    vectors = keras.layers.Embedding(*weight("embeddings").shape, weights=weight("embeddings"))(ids)
    values = keras.layers.Concatenate()([numbers, keras.layers.Flatten()(vectors)])
    for name in [*(f"hidden_{index}" for index in range(len(HIDDEN_UNITS))), "output"]:
        kernel, bias = weight(f"{name}/kernel"), weight(f"{name}/bias")
        layer = keras.layers.Dense(len(bias), "softmax" if name == "output" else "relu")
        values = layer(values)
        layer.set_weights([kernel, bias])
    keras.Model([numbers, ids], values).save(folder / "model.keras")


def usual_convert(folder):
    import tensorflow as tf

    def feature(name, cell):
        if name in NUMBERS:
            return tf.train.Feature(float_list=tf.train.FloatList(value=[float(cell)]))
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[cell.encode()]))

    with (
        (folder / "data.csv").open() as file,
        tf.io.TFRecordWriter(str(folder / "usual.tfrecord")) as writer,
    ):
        for row in csv.DictReader(file):
            features = {name: feature(name, cell) for name, cell in row.items()}
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString())


def usual_predict(folder):
    import keras
    import polars as pl

    features = json.loads((folder / "features.json").read_text())
    table = pl.read_csv(folder / "data.csv")
    numbers = table.select(
        ((pl.col(name).clip(s["low"], s["high"]) - s["centre"]) / s["spread"]).cast(pl.Float32)
        for name, s in zip(NUMBERS, features["numbers"], strict=True)
    )
    ids = table.select(
        pl.col(name).replace_strict(
            dict(zip(v["categories"], itertools.count(v["first_id"] + 1))),
            default=v["first_id"],
            return_dtype=pl.Int32,
        )
        for name, v in zip(CATEGORIES, features["vocabularies"], strict=True)
    )
    model = keras.models.load_model(folder / "model.keras")
    scores = model.predict([numbers.to_numpy(), ids.to_numpy()], KERAS_BATCH_ROWS, verbose=0)
    classes = features["schema"]["classes"]
    answers = {f"probability_{name}": scores[:, index] for index, name in enumerate(classes)}
    likeliest = pl.Series(classes).gather(scores.argmax(axis=1))
    pl.DataFrame({"class": likeliest} | answers).write_csv(folder / "usual.csv")


def compare_predict(folder):
    import polars as pl
    from polars.testing import assert_frame_equal

    scores = (pl.read_csv(folder / f"{side}.csv").drop("class") for side in ("ours", "usual"))
    assert_frame_equal(*scores, abs_tol=1e-5)


def compare_convert(folder):
    from nightgate_core.data.tfrecord import read_records
    from nightgate_proto.tensor_pb2 import Example

    with (folder / "ours.tfrecord").open("rb") as a, (folder / "usual.tfrecord").open("rb") as b:
        for ours, usual in zip(read_records(a, "ours"), read_records(b, "usual"), strict=True):
            assert Example.FromString(ours) == Example.FromString(usual)


STEPS = {
    step.__name__: step
    for step in (copy_to_keras, usual_convert, usual_predict, compare_convert, compare_predict)
}


def train(folder):
    measure(
        *(NIGHTGATE, "train", folder / "train.csv", "--label=label", "--export", folder / "model"),
        *("--model=dnn", f"--hidden-units={','.join(map(str, HIDDEN_UNITS))}", "--epochs=2"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=["convert", "predict"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        name, folder = arguments.step[0], Path(arguments.step[1])
        return generate(folder, arguments.rows) if name == "generate" else STEPS[name](folder)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def step(name):
            rows = f"--rows={arguments.rows}"
            return measure(sys.executable, "-m", "benchmarks.files", rows, "--step", name, folder)

        data, model = folder / "data.csv", folder / "model"
        step("generate")
        jobs = {
            "convert": (data, "--output", folder / "ours.tfrecord"),
            "predict": (model, data, "--output", folder / "ours.csv"),
        }
        for job in [arguments.only] if arguments.only else jobs:
            if job == "predict":
                train(folder)
                step("copy_to_keras")
            runs = [
                (measure(NIGHTGATE, job, *jobs[job]), step(f"usual_{job}"))
                for _ in range(arguments.repeats)
            ]
            costs = [(a.seconds, a.megabytes, b.seconds, b.megabytes) for a, b in runs]
            ours, our_memory, usual, usual_memory = map(statistics.median, zip(*costs, strict=True))
            ratios = [b.seconds / a.seconds for a, b in runs]
            print(
                f"{job}: {ours:.2f} s and {our_memory:.0f} MB, against {usual:.2f} s and "
                f"{usual_memory:.0f} MB: {statistics.median(ratios):.1f}x "
                f"({min(ratios):.1f} to {max(ratios):.1f}), load {os.getloadavg()[0]:.1f}"
            )
            step(f"compare_{job}")
        return print(f"The answers agree on all {arguments.rows:,} rows.")


if __name__ == "__main__":
    main()
