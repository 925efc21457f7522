"""What each kind of task does once it has the plan."""

import contextlib
import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from nightgate_core.data.tensors import Array
from nightgate_core.errors import InputError, NightgateError
from nightgate_training.export.saved_model import predictions, write_export
from nightgate_training.learning import drivers
from nightgate_training.learning.block import AVERAGE, Block
from nightgate_training.learning.calibration import calibrated
from nightgate_training.learning.checkpoint import Checkpoint, load_checkpoint
from nightgate_training.learning.loop import fit
from nightgate_training.learning.warm_start import warm_weights
from nightgate_training.networks.auto import Auto
from nightgate_training.networks.built_in import Dense, Linear, Network
from nightgate_training.planning.cluster_layout import ClusterLayout
from nightgate_training.planning.plan import Plan, Start, Trained
from nightgate_training.planning.recipe import backtest_recipe
from nightgate_training.planning.schedule import Course
from nightgate_training.progress import counted

_STATE_COPIES = 5  # Before and after a block, inside it, in an exchange, and in a checkpoint.


def perform(start: Start, spool_file: int, tell: Callable[[str], None]) -> Trained | None:
    """Does one task's part of the job. Only the chief returns, and the others run until ended."""
    plan, layout, task = start.plan, start.layout, start.task
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)  # Local workers share it.
    if layout.strategy == "ps" and task != layout.chief:
        drivers.serve(layout, task)
        return None
    workers = len(layout.workers)
    # A strategy has to exist before any other op runs, and a Keras model runs some.
    strategy = drivers.join_cluster(layout, task)
    block = Block(_network(plan), plan.recipe, workers)
    _require_memory(block, start)
    feeds = [drivers.Feed(plan, block, spool_file, index, workers) for index in range(workers)]
    driver: drivers.Driver
    if layout.strategy == "ps":
        driver = drivers.ParameterServers(block, feeds, strategy, layout)
    elif layout.strategy == "alone":
        driver = drivers.Alone(block, feeds[0])
    else:
        driver = drivers.AllReduce(block, feeds[layout.workers.index(task)], strategy, workers)
        if task != layout.chief:
            driver.follow()
    return _lead(plan, layout, block, driver, spool_file, tell)


def _network(plan: Plan) -> Network:
    if plan.recipe.model == "linear":
        return Linear(plan.features)
    if kind := {"auto": Auto, "dnn": Dense}.get(plan.recipe.model):
        return kind(plan.features, plan.recipe)

    from nightgate_training.networks.user_network import UserNetwork  # Keras is slow to load.

    return UserNetwork(plan.features, plan.recipe)


def _lead(
    plan: Plan,
    layout: ClusterLayout,
    block: Block,
    driver: drivers.Driver,
    spool_file: int,
    tell: Callable[[str], None],
) -> Trained:
    spool, recipe = plan.spool, plan.recipe
    manner = {"alone": "", "allreduce": " by all-reduce", "ps": " with parameter servers"}
    tell(
        f"Training {recipe.model} ({counted(block.state_shape[1], 'weight')}) on "
        f"{counted(spool.training_rows, 'row')}, on {counted(len(layout.workers), 'worker')}"
        f"{manner[layout.strategy]}. The gate holds out {spool.gate.rows:,}."
    )
    start, note = load_checkpoint(Path(plan.checkpoint), plan.fingerprint)
    tell(note)
    if not start:
        weights = block.initial_weights()
        if plan.warm_start:
            weights, note = warm_weights(Path(plan.warm_start), block.network, weights)
            tell(note)
        state = block.initial_state(weights)
        start = Checkpoint(Course(), state, state[AVERAGE])
    flat, report, held_out = _fit_and_score(plan, block, driver, start, spool_file, tell)
    shutil.rmtree(plan.export, ignore_errors=True)
    weights = {name: weight.numpy() for name, weight in block.unpack(flat).items()}
    try:
        write_export(Path(plan.export), block.network, weights)
    except tf.errors.OpError as error:
        reason = error.message.strip().splitlines()[0]
        raise NightgateError(f"Cannot write the export: {reason}") from error
    return Trained(held_out, report, _backtest(plan, block, spool_file, tell))


def _fit_and_score(
    plan: Plan,
    block: Block,
    driver: drivers.Driver,
    start: Checkpoint,
    spool_file: int,
    tell: Callable[[str], None],
) -> tuple[Array, dict[str, float], bytes]:
    """The weights, figures about the run, and the predictions for the spool's gate rows."""
    validation = plan.spool.read(spool_file, plan.spool.validation)
    flat, report = fit(plan, block, driver, start, validation, tell)
    if plan.recipe.model == "auto" and plan.features.schema.classes:
        flat = calibrated(block, flat, validation)
    outputs = block.outputs(flat, plan.spool.read(spool_file, plan.spool.gate))
    return flat, report, np.asarray(predictions(plan.features, outputs), np.float32).tobytes()


def _backtest(plan: Plan, block: Block, spool_file: int, tell: Callable[[str], None]) -> bytes:
    """Fits again on the chief alone. It never starts warm, as the incumbent may know its rows."""
    if not plan.backtest:
        return b""
    tell(f"Backtesting on {counted(plan.backtest.gate.rows, 'row')} that a second fit leaves out.")
    plan = replace(
        plan,
        spool=plan.backtest,
        recipe=backtest_recipe(plan.recipe),
        checkpoint_seconds=math.inf,
        summaries=f"{plan.summaries}/backtest",
    )
    state = block.initial_state(block.initial_weights())
    driver = drivers.Alone(block, drivers.Feed(plan, block, spool_file, 0, 1))
    start = Checkpoint(Course(), state, state[AVERAGE])
    return _fit_and_score(plan, block, driver, start, spool_file, lambda _: tell(""))[2]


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
