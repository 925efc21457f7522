"""The two ways from a spool to a calibrated network: one fit, or an ensemble and its student."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from nightgate_core.cpus import usable_cpus
from nightgate_core.data.tensors import Array
from nightgate_training.learning import calibration
from nightgate_training.learning.block import Block
from nightgate_training.learning.checkpoint import Checkpoint, load_checkpoint
from nightgate_training.learning.distillation import distil
from nightgate_training.learning.drivers import Alone, Driver, Feed
from nightgate_training.learning.loop import first_checkpoint, fit
from nightgate_training.learning.members import Members, SharedMembers
from nightgate_training.learning.teacher import Teacher, train_teacher
from nightgate_training.learning.warm_start import warm_weights
from nightgate_training.networks.auto import Auto
from nightgate_training.planning.plan import Plan
from nightgate_training.planning.recipe import backtest_recipe
from nightgate_training.preparation.spool import FOLDS, RowStream, Spool
from nightgate_training.progress import Tell, counted, silent, unlogged, within

_MEAN_ROWS = 50_000  # Enough to set a mean by.
_STUDENT_FITS = 5  # Distilling takes about as long as this many members.


@dataclass(frozen=True)
class Fitted:
    """A trained network, with figures about its run."""

    block: Block
    flat: Array
    report: dict[str, float]
    backtest_estimates: Array | None  # For the rows that the backtest is scored on.


def fit_one(plan: Plan, block: Block, driver: Driver, file: int, tell: Tell) -> Fitted:
    start, note = load_checkpoint(Path(plan.checkpoint), plan.fingerprint)
    tell(note)
    if not start:
        weights = block.network.initial_weights(plan.recipe.seed)
        if plan.warm_start:
            weights, note = warm_weights(Path(plan.warm_start), block.network, weights)
            tell(note)
        start = first_checkpoint(block, weights)
    recipe = backtest_recipe(plan.recipe)
    share = plan.recipe.steps / (plan.recipe.steps + (recipe.steps if plan.backtest else 0))
    flat, report = _fit_calibrated(plan, block, driver, start, file, within(tell, 0, share))
    if not plan.backtest:
        return Fitted(block, flat, report, None)

    # On the chief alone. It never starts warm, as the incumbent may know its rows.
    tell(_backtest_news(plan.backtest))
    spool, told, logs = plan.backtest, within(tell, share, 1), f"{plan.summaries}/backtest"
    plan = replace(plan, spool=spool, recipe=recipe, checkpoint_seconds=math.inf, summaries=logs)
    stream = RowStream.of_share(spool, file, 0, 1, recipe.seed)
    driver = Alone(block, Feed(recipe, block, stream))
    start = first_checkpoint(block, block.network.initial_weights(recipe.seed))
    other, _ = _fit_calibrated(plan, block, driver, start, file, unlogged(told))
    return Fitted(block, flat, report, block.estimates(other, spool.read(file, spool.gate)))


def fit_ensemble(plan: Plan, members: Members | SharedMembers, file: int, tell: Tell) -> Fitted:
    """The student and the backtest train on the chief alone."""
    assert plan.ensemble
    entrants, cuts = plan.ensemble.entrants, plan.ensemble.cuts
    fits = sum(entrants) + FOLDS * len(cuts)
    raced = fits / (fits + _STUDENT_FITS + (FOLDS if plan.backtest else 0))
    student, backtest = Block(Auto(plan.features, plan.recipe), plan.recipe, 1, imitates=True), None
    with ThreadPoolExecutor(usable_cpus()) as pool, ThreadPoolExecutor(1) as aside:
        compiling = aside.submit(student.compile)
        teacher = train_teacher(members, range(entrants[0]), entrants, cuts, within(tell, 0, raced))
        rows, unlearned, kept = teacher.rows, teacher.unlearned_estimates, len(teacher.members)
        tell(f"Kept {kept} networks. One more now learns from them.")
        if plan.backtest:  # The student alone would leave cores idle.
            tell(_backtest_news(plan.backtest))
            backtest = aside.submit(_backtest_estimates, plan, teacher, file, silent(tell))
        compiling.result()
        flat, report = distil(plan, student, teacher, pool, within(tell, raced, 1))
    if plan.features.schema.classes:
        flat = calibration.with_temperature(student, flat, np.log(unlearned + 1e-30), rows)
    else:
        flat = calibration.with_right_mean(student, flat, rows)
    if plan.features.quantiles:
        flat = calibration.with_coverage(student, flat, unlearned, rows)
    report |= {"members": kept, "validation_loss": teacher.unlearned_loss}
    return Fitted(student, flat, report, backtest.result() if backtest else None)


def _backtest_estimates(plan: Plan, teacher: Teacher, file: int, tell: Tell) -> Array:
    """The best style alone stands for the ensemble, so the figures err on the poor side."""
    assert plan.backtest
    block, earlier = teacher.block, plan.backtest.read_all(file)
    if len(np.unique(earlier[:, -1])) < FOLDS:  # These rows may be of very few groups.
        earlier[:, -1] = np.arange(len(earlier)) % FOLDS
    members = Members(plan, block, earlier, [block.run] * usable_cpus())
    other = train_teacher(members, [teacher.best_style], [1] * FOLDS, (), tell)
    estimates = other.estimates(plan.backtest.read(file, plan.backtest.gate))
    if plan.features.quantiles:
        shifts = calibration.coverage_shifts(block, other.unlearned_estimates, other.rows)
        estimates += block.objective.quantile_units(estimates[:, :1]) * shifts
    return estimates


def _backtest_news(backtest: Spool) -> str:
    return f"Backtesting on {counted(backtest.gate.rows, 'row')} that a second fit leaves out."


def _fit_calibrated(
    plan: Plan, block: Block, driver: Driver, start: Checkpoint, file: int, tell: Tell
) -> tuple[Array, dict[str, float]]:
    spool, features = plan.spool, plan.features
    validation = spool.read(file, spool.validation)
    flat, report = fit(plan, block, driver, start, validation, tell)
    if plan.recipe.model == "auto" and features.schema.classes:
        logits = block.outputs(flat, validation)
        flat = calibration.with_temperature(block, flat, logits, validation)
    if not features.schema.classes:
        pile = spool.read(file, spool.piles[0])
        flat = calibration.with_right_mean(block, flat, pile[:: math.ceil(len(pile) / _MEAN_ROWS)])
    if features.quantiles:
        flat = calibration.with_coverage(block, flat, block.estimates(flat, validation), validation)
    return flat, report
