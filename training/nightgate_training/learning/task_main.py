"""What each kind of task does once it has the plan."""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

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
from nightgate_training.planning.schedule import Course
from nightgate_training.progress import counted

_STATE_COPIES = 5  # Before and after a block, inside it, in an exchange, and in a checkpoint.


def perform(start: Start, spool_file: int, tell: Callable[[str], None]) -> Trained | None:
    """Only the chief returns."""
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
            weights, note = warm_weights(Path(plan.warm_start), plan.features, weights)
            tell(note)
        state = block.initial_state(weights)
        start = Checkpoint(Course(), state, state[AVERAGE])
    validation = spool.read(spool_file, spool.validation)
    flat, report = fit(plan, block, driver, start, validation, tell)
    if recipe.model == "auto" and plan.features.schema.classes:
        flat = calibrated(block, flat, validation)
    outputs = block.outputs(flat, spool.read(spool_file, spool.gate))
    shutil.rmtree(plan.export, ignore_errors=True)
    weights = {name: weight.numpy() for name, weight in block.unpack(flat).items()}
    try:
        write_export(Path(plan.export), block.network, weights)
    except tf.errors.OpError as error:
        reason = error.message.strip().splitlines()[0]
        raise NightgateError(f"Cannot write the export: {reason}") from error
    return Trained(np.asarray(predictions(plan.features, outputs), np.float32).tobytes(), report)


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
