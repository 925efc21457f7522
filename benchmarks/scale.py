"""Trains on generated click tables of growing size, and compares sorted input with shuffled.

    python -m benchmarks.scale [--rows 1000000,10000000] [--order-rows N] [--seeds N]

A click table has 1% positives, 100,000 item ids of very unequal frequency, and 30 days.
"""

import argparse
import multiprocessing
import statistics
import tempfile
from pathlib import Path

from benchmarks.timing import NIGHTGATE, measure

ITEMS, SITES, DAYS = 100_000, 500, 30
CHUNK_ROWS = 500_000
FRESH_ROWS, FRESH_SEED = 400_000, 1  # No chunk has this seed.


def clicks(rows, seed):
    import numpy as np
    import polars as pl

    world, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    items = (ITEMS * random.random(rows) ** 3).astype(int)
    sites, hour = random.integers(SITES, size=rows), random.integers(24, size=rows)
    price, position = random.lognormal(3, 1, rows), random.integers(1, 11, size=rows)
    is_phone = random.random(rows) < 0.6
    logits = 0.7 * world.normal(size=ITEMS)[items] + 0.5 * world.normal(size=SITES)[sites]
    logits += np.sin(hour / 4) * is_phone - np.log(position) - 0.3 * np.abs(np.log(price) - 3)
    return pl.DataFrame(
        {
            "day": random.integers(DAYS, size=rows),
            "item_id": items,
            "site_id": sites,
            "device": np.where(is_phone, "phone", "desktop"),
            "hour": hour,
            "position": position,
            "price": price.round(2),
            "clicked": (random.logistic(logits - 3.6) > 0).astype(int),
        }
    )


def write_table(path, rows):
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK_ROWS):
            clicks(min(CHUNK_ROWS, rows - start), start).write_csv(file, include_header=not start)


def write_fresh_rows(path):
    clicks(FRESH_ROWS, FRESH_SEED).write_csv(path)


def write_orders(folder, rows):
    frame = clicks(rows, 0)
    frame.write_csv(folder / "shuffled.csv")
    frame.sort("clicked").write_csv(folder / "sorted.csv")
    (folder / "daily").mkdir()
    for (day,), part in frame.group_by("day"):
        part.write_csv(folder / "daily" / f"{day:02}.csv")


def apart(function, *arguments):
    """A child's peak memory counts its parent's, so this process has to stay small."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def score(path):
    import polars as pl
    from sklearn import metrics

    truth, chances = clicks(FRESH_ROWS, FRESH_SEED)["clicked"], pl.read_csv(path).to_series(-1)
    return metrics.roc_auc_score(truth, chances), metrics.log_loss(truth, chances)


def report(title, data, seeds, *flags):
    """Scores are on fresh rows, because the gate's hold too few positives to tell runs apart."""
    runs, scores = [], []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as scratch:
            base, output = Path(scratch, "model"), Path(scratch, "scores.csv")
            settings = ("--label=clicked", "--export", base, f"--seed={seed}", *flags)
            runs.append(measure(NIGHTGATE, "train", data, *settings))
            measure(NIGHTGATE, "predict", base, data.parent / "fresh.csv", "--output", output)
            scores.append(apart(score, output))
    run, (aucs, losses) = max(runs), zip(*scores, strict=True)
    spread = f" ({min(aucs):.4f} to {max(aucs):.4f})" if seeds > 1 else ""
    print(
        f"| {title} | {run.seconds:.0f} | {run.cpu_seconds:.0f} | {run.megabytes:,.0f} "
        f"| {statistics.mean(aucs):.4f}{spread} | {statistics.mean(losses):.5f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", default="1000000,10000000")
    parser.add_argument("--order-rows", type=int, default=500_000, help="0 leaves that part out")
    parser.add_argument("--seeds", type=int, default=3, help="of that part")
    arguments = parser.parse_args()
    print("| Input | Seconds | CPU seconds | Peak MB | AUC | Log loss |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder, seeds = Path(scratch), arguments.seeds
        apart(write_fresh_rows, folder / "fresh.csv")
        for rows in map(int, filter(None, arguments.rows.split(","))):
            apart(write_table, folder / "clicks.csv", rows)
            report(f"{rows:,} rows", folder / "clicks.csv", 1)
        if arguments.order_rows:
            apart(write_orders, folder, arguments.order_rows)
            report("Shuffled, one worker", folder / "shuffled.csv", seeds)
            report("Sorted by label, three workers", folder / "sorted.csv", seeds, "--workers=3")
            report("A file a day, three workers", folder / "daily", seeds, "--workers=3")


if __name__ == "__main__":
    main()
