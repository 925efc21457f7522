"""`nightgate train`: trains on a table, gates the export and publishes it."""

import argparse
import signal
import sys
from pathlib import Path
from typing import get_args

from nightgate.commands.outcome import print_outcome
from nightgate.commands.table_flags import (
    DATA_HELP,
    add_column_arguments,
    add_read_arguments,
    comma_separated,
)
from nightgate_training.config.settings import KEYS, OptimizerName, ScheduleName, load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA... --label COL --export BASE [options]"
    add = parser.add_argument
    add("data", nargs="*", metavar="DATA", help=DATA_HELP)
    add("--label", action="append", metavar="COL", help="what to predict; repeat for several")
    add("--export", metavar="BASE", help="the model's directory of versions")
    add("--config", type=Path, metavar="FILE", help="a TOML file with a key for any flag")
    add("--json", action="store_true", help="print the result as JSON")
    add("--task", choices=("classification", "regression"), help="default: by the label")
    add_column_arguments(parser)
    add("--time-column", metavar="COL", help="judge on the latest rows by this column")
    add("--weight-column", metavar="COL", help="weight each row by this column")
    add("--eval-data", action="append", metavar="DATA", help="evaluate on these rows instead")
    _add_learning_arguments(parser)
    _add_cluster_arguments(parser)
    _add_nightly_arguments(parser)
    add_read_arguments(parser)


def _add_learning_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model (defaults suit the table)").add_argument
    add("--model", metavar="KIND", help="auto (default), linear, dnn or FILE.py:FUNCTION")
    add("--hidden-units", type=comma_separated, metavar="N,N", help="layer widths: 10,15,10")
    add("--max-categories", type=int, metavar="N", help="for each column (default: 200000)")
    add("--epochs", type=int, metavar="N", help="train for exactly this many passes")
    add("--max-steps", type=int, metavar="N", help="train for exactly this many batches")
    add("--patience", type=int, metavar="N", help="evaluations with no gain to wait for")
    add("--batch-size", type=int, metavar="N", help="rows in a step, over all workers")
    add("--optimizer", choices=get_args(OptimizerName), help="default: adam")
    add("--learning-rate", type=float, metavar="RATE", help="the rate before any decay")
    add("--schedule", choices=get_args(ScheduleName), help="how the rate falls")
    add("--decay-rate", type=float, metavar="X", help="the factor of each fall")
    add("--decay-steps", type=int, metavar="N", help="steps for each exponential fall")
    add("--staircase", action="store_true", help="fall in jumps, not smoothly")
    add("--ema-decay", type=float, metavar="X", help="of the weights' moving average; 0 is off")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--tensorboard", metavar="DIR", help="write summaries here")


def _add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("clusters (TF_CONFIG also places a task)").add_argument
    add("--workers", type=int, metavar="N", help="start this many workers on this machine")
    add("--strategy", choices=("allreduce", "ps"), help="ps is asynchronous parameter servers")
    add("--job_name", "--job-name", metavar="JOB", help="this task: chief, worker or ps")
    add("--task_index", "--task-index", type=int, metavar="N", help="its index, from 0")
    add("--worker_hosts", "--worker-hosts", metavar="HOST:PORT,...", help="all workers")
    add("--ps_hosts", "--ps-hosts", metavar="HOST:PORT,...", help="all parameter servers")
    add("--chief_host", "--chief-host", metavar="HOST:PORT", help="default: worker 0")
    add("--sync-steps", type=int, metavar="N", help="steps between exchanges of weights")
    seconds = {"type": float, "metavar": "SECONDS"}
    add("--startup-timeout", **seconds, help="for every task to appear (default: 120)")  # type: ignore[arg-type]
    add("--heartbeat-timeout", **seconds, help="for a silent task (default: 30)")  # type: ignore[arg-type]
    add("--progress-timeout", **seconds, help="for a stuck job (default: 600)")  # type: ignore[arg-type]
    add("--checkpoint-seconds", **seconds, help="between checkpoints (default: 10)")  # type: ignore[arg-type]
    add("--max-restarts", type=int, metavar="N", help="of a local cluster (default: 2)")


def _add_nightly_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("nightly runs").add_argument
    add("--force", action="store_true", help="train even if data and settings are unchanged")
    add("--max-data-age", metavar="AGE", help="fail if the newest file is older, such as 26h")
    add("--window", metavar="N|AGE", help="only the last N files, or such as 30d")
    add("--warm-start", action="store_true", help="start from the incumbent's weights")
    add("--keep-versions", type=int, metavar="N", help="delete all but the newest N sound ones")
    add("--webhook", metavar="URL", help="post the result here as JSON")
    add("--notify", type=comma_separated, metavar="A,B", help="only: published, refused, failed")


def run(arguments: argparse.Namespace) -> int:
    given = {key: getattr(arguments, key) for key in KEYS}
    flags = {k: v for k, v in given.items() if v is not None and v is not False and v != []}
    if "type" in flags:
        flags["type"] = dict(flags["type"])
    settings = load_settings(flags, arguments.config)

    from nightgate_training.job.run import run_job

    # Unwinding stops the task processes and removes what was staged.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    result = run_job(settings)
    if result is None:  # Only the chief of a cluster has a result.
        return 0
    if result.skipped and not settings.running.json:
        print("Skipped: the data and settings are as they were last time. --force trains anyway.")
    return print_outcome(result, as_json=settings.running.json)
