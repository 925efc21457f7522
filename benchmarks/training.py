"""Times `nightgate train` beside a tuned Keras `fit`, and two workers beside one.

    python -m benchmarks.training [--rows N] [--repeats N] [--only keras|workers|estimate]

Both sides are whole processes that go from a CSV file to a SavedModel. Runs alternate.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.files import CATEGORIES, HIDDEN_UNITS, NUMBERS, generate
from benchmarks.timing import NIGHTGATE, measure

EPOCHS, BATCH_ROWS, LEARNING_RATE, EMBEDDING_WIDTH = 10, 1024, 0.003, 8
FRESH_ROWS = 100_000  # Neither side trains on these.
STEPS_PER_EXECUTION = 64
FEW_STEPS, MORE_STEPS = 1100, 5000
# The estimate's network: a gigabyte a second, and a delay for each hop of a ring.
BYTES_A_SECOND, HOP_SECONDS = 1e9, 200e-6


def write_tables(folder, rows):
    import polars as pl

    generate(folder, rows + FRESH_ROWS)
    frame = pl.read_csv(folder / "data.csv")
    frame.head(rows).write_csv(folder / "data.csv")
    frame.tail(FRESH_ROWS).write_csv(folder / "fresh.csv")


def keras_fit(folder, _):
    """The same network, optimizer and schedule, on arrays, with XLA and many steps a call."""
    import keras
    import numpy as np
    import polars as pl

    frame = pl.read_csv(folder / "data.csv")
    scaled = [(pl.col(n) - frame[n].mean()) / frame[n].std() for n in NUMBERS]
    kinds = {name: pl.Enum(frame[name].unique().sort()) for name in CATEGORIES}
    firsts = np.cumsum([0, *CATEGORIES.values()])

    def arrays(frame):
        ids = frame.select(pl.col(n).cast(kind).to_physical() for n, kind in kinds.items())
        inputs = [frame.select(scaled).to_numpy(order="c").astype(np.float32)]
        inputs.append((ids.to_numpy(order="c") + firsts[:-1]).astype(np.int32))
        return inputs, (frame["label"] == "yes").to_numpy().astype(np.int32)

    numbers, ids = keras.Input([len(NUMBERS)]), keras.Input([len(CATEGORIES)], dtype="int32")
    vectors = keras.layers.Embedding(int(firsts[-1]), EMBEDDING_WIDTH)(ids)
    values = keras.layers.Concatenate()([numbers, keras.layers.Flatten()(vectors)])
    for units in HIDDEN_UNITS:
        values = keras.layers.Dense(units, "relu")(values)
    model = keras.Model([numbers, ids], keras.layers.Dense(2)(values))
    steps = EPOCHS * int(0.9 * len(frame)) // BATCH_ROWS
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(LEARNING_RATE, steps)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=True,
        steps_per_execution=STEPS_PER_EXECUTION,
    )
    # `train` holds out a tenth of a million rows, so this side learns from no more.
    model.fit(*arrays(frame.head(int(0.9 * len(frame)))), BATCH_ROWS, EPOCHS, verbose=0)
    model.export(folder / "keras", verbose=False)
    inputs, labels = arrays(pl.read_csv(folder / "fresh.csv"))
    print(float(model.loss(labels, model(inputs))))


def our_loss(folder, _):
    import polars as pl

    measure(
        NIGHTGATE, "predict", folder / "model", folder / "fresh.csv", "--output", folder / "p.csv"
    )
    is_yes, yes = pl.read_csv(folder / "fresh.csv")["label"] == "yes", pl.col("probability_yes")
    right = pl.when(is_yes).then(yes).otherwise(1 - yes)
    print(pl.read_csv(folder / "p.csv").select(-right.log().mean()).item())


STEPS = {f.__name__: f for f in (write_tables, keras_fit, our_loss)}


def step(name, folder, rows=0):
    return measure(sys.executable, "-m", __spec__.name, f"--rows={rows}", "--step", name, folder)


def train(folder, *flags, length=f"--epochs={EPOCHS}"):
    """The run, and the manifest's record of it."""
    shutil.rmtree(folder / "model", ignore_errors=True)
    run = measure(
        *(NIGHTGATE, "train", folder / "data.csv", "--label=label", "--export", folder / "model"),
        *("--model=dnn", f"--hidden-units={','.join(map(str, HIDDEN_UNITS))}", "--json"),
        *(f"--learning-rate={LEARNING_RATE}", length, *flags),
    )
    manifest = Path(json.loads(run.output)["path"], "assets.extra/nightgate.json")
    return run, json.loads(manifest.read_bytes())["training"]


def spread(ratios):
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def beside_keras(folder, repeats):
    ratios = []
    for _ in range(repeats):
        ours, theirs = train(folder, f"--batch-size={BATCH_ROWS}")[0], step("keras_fit", folder)
        ratios.append(theirs.seconds / ours.seconds)
        losses = step("our_loss", folder).output, theirs.output
        for name, run, loss in zip(("train", "fit"), (ours, theirs), losses, strict=True):
            print(
                f"{name}: {run.seconds:.1f} s, {run.cpu_seconds:.1f} s of CPU, "
                f"{run.megabytes:,.0f} MB, log loss {float(loss):.4f} on fresh rows"
            )
    print(f"train is {spread(ratios)} as fast as fit.")


def two_workers(folder, repeats):
    cores, rates = sorted(os.sched_getaffinity(0)), {1: [], 2: []}
    for workers in [1, 2] * repeats:
        os.sched_setaffinity(0, cores[:workers])
        _, record = train(folder, f"--workers={workers}", f"--batch-size={workers * BATCH_ROWS}")
        rates[workers].append(record["examples_per_second"])
        print(f"{workers} worker(s): {record['examples_per_second']:,.0f} examples a second")
    print(
        f"Two are {spread([b / a for a, b in zip(*rates.values(), strict=True)])} as fast as one."
    )
    os.sched_setaffinity(0, cores)


def step_seconds(folder, *flags):
    """The CPU time of one more step, so that neither starting up nor other jobs count."""
    short, _ = train(folder, *flags, length=f"--max-steps={FEW_STEPS}")
    long, record = train(folder, *flags, length=f"--max-steps={FEW_STEPS + MORE_STEPS}")
    return (long.cpu_seconds - short.cpu_seconds) / MORE_STEPS, record["recipe"]["sync_steps"]


def estimate(folder, _):
    """A ring all-reduce after each block, on top of what an exchange costs on loopback."""
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
    seconds, sync_steps = step_seconds(folder, f"--batch-size={BATCH_ROWS}")
    block = seconds * sync_steps
    exchange = step_seconds(folder, "--workers=2", "--batch-size=32", "--sync-steps=1")[0] / 2
    weights = next((folder / "model").glob("*/variables/*.data*")).stat().st_size
    state_bytes = 4 * weights  # With their average, and Adam's two slots.
    print(
        f"A block takes {block * 1e3:.0f} ms, an exchange {exchange * 1e3:.1f} ms of each worker."
    )
    for workers in (2, 8, 64):
        ring = 2 * (workers - 1) * (state_bytes / workers / BYTES_A_SECOND + HOP_SECONDS)
        print(f"Estimate for {workers} workers: {workers * block / (block + exchange + ring):.1f}x")


PARTS = {"keras": beside_keras, "workers": two_workers, "estimate": estimate}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        STEPS[arguments.step[0]](Path(arguments.step[1]), arguments.rows)
        return
    with tempfile.TemporaryDirectory() as scratch:
        step("write_tables", Path(scratch), arguments.rows)
        for name, part in PARTS.items():
            if arguments.only in (None, name):
                part(Path(scratch), arguments.repeats)


if __name__ == "__main__":
    main()
