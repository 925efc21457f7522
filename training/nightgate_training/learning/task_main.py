"""What each kind of task does once it has the plan."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from nightgate_core.cpus import usable_cpus
from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError, NightgateError
from nightgate_training.export.saved_model import write_export
from nightgate_training.learning import calibration, drivers
from nightgate_training.learning.block import Block
from nightgate_training.learning.fits import Fitted, fit_ensemble, fit_one
from nightgate_training.learning.members import Members, SharedMembers, scheduled_runners
from nightgate_training.networks.auto import Auto, Member
from nightgate_training.networks.built_in import Dense, Linear, Network
from nightgate_training.networks.xla import prefer_quick_compiling
from nightgate_training.planning.plan import Plan, Start, Trained
from nightgate_training.preparation.spool import RowStream
from nightgate_training.progress import Tell, counted

_STATE_COPIES = 5  # Before and after a block, inside it, in an exchange, and in a checkpoint.
_SHORT_RUN_ROWS = 1_000_000  # Compiling takes about as long as learning from so many.


def perform(start: Start, spool_file: int, tell: Tell) -> Trained | None:
    """Does one task's part of the job. Only the chief returns, and the others run until ended."""
    plan, layout, task = start.plan, start.layout, start.task
    if not plan.ensemble and plan.recipe.steps * plan.recipe.batch_size < _SHORT_RUN_ROWS:
        prefer_quick_compiling()
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)  # Local workers share it.
    if layout.strategy == "ps" and task != layout.chief:
        drivers.serve(layout, task)
        return None
    # A strategy has to exist before any other op runs, and a Keras model runs some.
    strategy, workers = drivers.join_cluster(layout, task), len(layout.workers)
    if plan.ensemble:
        members = _members(start, strategy, spool_file, tell)
        _announce(start, members.block, tell)
        return _export(plan, fit_ensemble(plan, members, spool_file, tell), spool_file)
    block = Block(_network(plan), plan.recipe, workers)
    _require_memory(block, start)
    driver = _driver(start, block, strategy, spool_file)
    _announce(start, block, tell)
    return _export(plan, fit_one(plan, block, driver, spool_file, tell), spool_file)


def _driver(start: Start, block: Block, strategy: Any, file: int) -> drivers.Driver:
    """On a worker that follows the chief, this never returns."""
    plan, layout, workers = start.plan, start.layout, len(start.layout.workers)

    def feed(worker: int) -> drivers.Feed:
        stream = RowStream.of_share(plan.spool, file, worker, workers, plan.recipe.seed)
        return drivers.Feed(plan.recipe, block, stream, worker, workers)

    if layout.strategy == "alone":
        return drivers.Alone(block, feed(0))
    if layout.strategy == "ps":
        return drivers.ParameterServers(block, list(map(feed, range(workers))), strategy, layout)
    own = feed(layout.workers.index(start.task))
    driver = drivers.AllReduce(block, own, drivers.Collective(strategy, workers))
    if start.task != layout.chief:
        driver.follow()
    return driver


def _members(start: Start, strategy: Any, file: int, tell: Tell) -> Members | SharedMembers:
    """On a worker that follows the chief, this never returns."""
    plan, layout, workers = start.plan, start.layout, len(start.layout.workers)
    assert plan.ensemble
    recipe = plan.ensemble.recipes[0]
    block = Block(Member(plan.features, recipe), recipe, 1)
    _require_memory(block, start)
    if layout.strategy == "ps":
        runners = scheduled_runners(block, strategy, layout)
    else:
        runners = [block.run] * max(usable_cpus() // (workers if layout.is_local else 1), 1)
    own = Members(plan, block, plan.spool.read_all(file), runners)
    if layout.strategy != "allreduce":
        return own
    collective = drivers.Collective(strategy, workers)
    shared = SharedMembers(own, collective, layout.workers.index(start.task), workers)
    if start.task != layout.chief:
        shared.follow(tell)
    return shared


def _announce(start: Start, block: Block, tell: Tell) -> None:
    plan, layout = start.plan, start.layout
    manner = {"alone": "", "allreduce": " by all-reduce", "ps": " with parameter servers"}
    model = f"{plan.recipe.model} ({counted(block.state_shape[1], 'weight')})"
    tell(
        f"Training {'an ensemble of ' * bool(plan.ensemble)}{model} on "
        f"{counted(plan.spool.training_rows, 'row')}, on {counted(len(layout.workers), 'worker')}"
        f"{manner[layout.strategy]}. The gate holds out {plan.spool.gate.rows:,}."
    )


def _network(plan: Plan) -> Network:
    if plan.recipe.model == "linear":
        return Linear(plan.features)
    if kind := {"auto": Auto, "dnn": Dense}.get(plan.recipe.model):
        return kind(plan.features, plan.recipe)

    from nightgate_training.networks.user_network import UserNetwork  # Keras is slow to load.

    return UserNetwork(plan.features, plan.recipe)


def _export(plan: Plan, fitted: Fitted, file: int) -> Trained:
    block, flat, features = fitted.block, fitted.flat, plan.features
    later, widening = fitted.backtest_estimates, None
    held_out = plan.spool.read(file, plan.spool.gate)[:, : features.row_width]
    if features.quantiles:
        estimates = block.estimates(flat, held_out)
        flat = calibration.with_coverage(block, flat, estimates, held_out, allows_luck=True)
        if plan.backtest and later is not None and plan.is_backtest_later:
            rows = plan.backtest.read(file, plan.backtest.gate)[:, : features.row_width]
            widening = calibration.later_widening(block, later, rows)
    shutil.rmtree(plan.export, ignore_errors=True)
    weights = {name: weight.numpy() for name, weight in block.unpack(flat).items()}
    try:
        write_export(Path(plan.export), block.network, weights, widening)
    except tf.errors.OpError as error:
        reason = error.message.strip().splitlines()[0]
        raise NightgateError(f"Cannot write the export: {reason}") from error

    def predictions(estimates: Array) -> bytes:
        table = np.asarray(block.objective.predictions(estimates), np.float32)
        return table[:, : len(features.schema.output_columns)].tobytes()

    return Trained(
        predictions(block.estimates(flat, held_out)),
        fitted.report,
        b"" if later is None else predictions(later),
    )


def _require_memory(block: Block, start: Start) -> None:
    available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # A container may have less.
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    rows, weights = block.state_shape
    tasks = len(start.layout.tasks) if start.layout.is_local else 1
    if (needed := 4 * rows * weights * _STATE_COPIES * tasks) > available:
        raise InputError(
            f"The model has {weights:,} weights and needs about {needed / 1e9:,.1f} GB to train, "
            f"but the machine of {start.task} has {available / 1e9:.1f} GB. "
            "Lower --hidden-units or --max-categories."
        )
