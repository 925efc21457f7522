"""Runs the trainer on sound and broken nights, and counts by kind what it gets right."""

import argparse
import logging
import os
from pathlib import Path

PARTS = ("daily", "stories", "every-night")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.drill.nights", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--data", type=Path, default="../shared/data", help="a folder a table")
    parser.add_argument(
        "--tables", nargs="+", metavar="NAME", help="default: all that suit the part"
    )
    parser.add_argument("--model", default="auto", help="as for nightgate train")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    parser.add_argument(
        "--days",
        type=int,
        nargs=2,
        default=(60, 1000),
        metavar=("FIRST", "END"),
        help="of every-night",
    )
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a directory. docs/drill.md lists the tables.")
    # Threads only slow such small fits down. These must be set before TensorFlow is imported.
    for name in ("TF_NUM_INTRAOP_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # As in the job's own task processes.
    logging.getLogger("tensorflow").disabled = True
    from benchmarks.drill.nights import parts

    parts.run(options)


if __name__ == "__main__":
    main()
