"""Offers the gate sound and broken models, and counts what it gets right."""

import argparse
import os
from pathlib import Path

PARTS = (
    "sound",
    "broken",
    "sensitivity",
    "others",
    "others-sound",
    "days",
    "watching",
    "year",
    "installed",
    "latency",
)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.drill", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--data", type=Path, default="../shared/data", help="a folder a table")
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10, help="how many")
    parser.add_argument("--days", type=int, default=40, help="to replay, each with a retrain")
    parser.add_argument("--look-minutes", type=int, default=60, help="between looks in the year")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a directory. docs/drill.md lists the tables.")
    # Threads only slow such small fits down. Both settings must precede the imports.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from benchmarks.drill import candidates, days, installed, other_models, sensitivity, watching
    from benchmarks.drill.tables import LABELS, read_table

    tables = [read_table(options.data, name) for name in options.tables or LABELS]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    {
        "sound": lambda: candidates.run_sound(tables, seeds),
        "broken": lambda: candidates.run_broken(tables, seeds),
        "sensitivity": lambda: sensitivity.run(tables, seeds),
        "others": lambda: other_models.run(seeds),
        "others-sound": lambda: other_models.run(seeds, [other_models.SOUND]),
        "days": lambda: days.run(options.data, options.days, seeds[0]),
        "watching": lambda: watching.run(tables, seeds),
        "year": lambda: watching.run_year(tables, seeds, options.look_minutes),
        "installed": lambda: installed.run(tables, seeds[0]),
        "latency": lambda: installed.run_latency(tables, seeds[0]),
    }[options.part]()


if __name__ == "__main__":
    main()
