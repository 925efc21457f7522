"""The chief's outer loop: advance, evaluate, keep the best weights, save, and stop."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from nightgate_core.errors import NightgateError
from nightgate_core.tensors import Array
from nightgate_training.learning.block import AVERAGE, Block
from nightgate_training.learning.checkpoint import Checkpoint
from nightgate_training.learning.drivers import Driver
from nightgate_training.learning.summaries import Summaries
from nightgate_training.plan import Plan
from nightgate_training.schedule import Course, after_evaluation, rates

_BLOCKS_AT_ONCE = 8  # Between chances to save a checkpoint.
_REPORT_SECONDS = 5
_MAX_LUCK, _LUCK_OF_ONE_ROW = 0.01, 0.3  # As shares of the loss.


def fit(
    plan: Plan,
    block: Block,
    driver: Driver,
    start: Checkpoint,
    validation: Array,
    tell: Callable[[str], None],
) -> tuple[Array, dict[str, float]]:
    """The weights to export, and figures about the run. `tell("")` is a sign of progress."""
    recipe, course, best = plan.recipe, start.course, start.best_weights
    summaries = Summaries(Path(plan.summaries))
    driver.start(start.state)
    saved = reported = time.monotonic()
    meter, loss = _Meter(recipe.batch_size), math.inf
    while course.step < recipe.steps and not course.stalled:
        due = min(
            (course.step // recipe.evaluation_steps + 1) * recipe.evaluation_steps, recipe.steps
        )
        end = min(course.step + _BLOCKS_AT_ONCE * recipe.sync_steps, due)
        training_loss = driver.advance(course.step, end, course.falls)
        course = msgspec.structs.replace(course, step=end)
        _require_finite(training_loss, plan, course)
        line = ""
        if end == due:
            weights = driver.state()[AVERAGE]
            loss = float(block.loss(block.outputs(weights, validation), validation))
            _require_finite(loss, plan, course)
            rate = float(rates(recipe, np.array([end - 1]), course.falls)[0])
            scalars = {"loss/training": training_loss, "loss/validation": loss}
            summaries.write(end, scalars | {"learning_rate": rate})
            course = after_evaluation(course, recipe, loss)
            best = weights.copy() if course.best_step == end else best
            if time.monotonic() - reported > _REPORT_SECONDS:
                reported = time.monotonic()
                line = (
                    f"Step {end:,} (epoch {_epochs(plan, end):.1f}): training loss "
                    f"{training_loss:.4g}, validation loss {loss:.4g}, rate {rate:.2g}."
                )
        if time.monotonic() - saved >= plan.checkpoint_seconds:
            Checkpoint(course, driver.state(), best).save(Path(plan.checkpoint), plan.fingerprint)
            saved = time.monotonic()
        meter.reach(end)
        tell(line)

    last = driver.state()[AVERAGE]
    loss = float(block.loss(block.outputs(last, validation), validation))
    # Where more steps do no harm, a slightly better score earlier on is the validation rows' luck.
    prefers_last = recipe.model == "linear" or not recipe.stops_early
    kept_step, kept_loss = course.best_step, course.best_loss
    luck = min(_LUCK_OF_ONE_ROW / math.sqrt(len(validation)), _MAX_LUCK)
    if prefers_last and loss <= course.best_loss * (1 + luck):
        best, kept_step, kept_loss = last, course.step, loss
    tell(
        f"Trained for {course.step:,} steps ({_epochs(plan, course.step):.1f} epochs). "
        f"Keeping the weights of step {kept_step:,}, with validation loss {kept_loss:.4g}."
    )
    report = {"steps": course.step, "kept_step": kept_step, "validation_loss": kept_loss}
    return best, report | {"examples_per_second": meter.examples_per_second}


class _Meter:
    """Leaves out the first stretch of steps, which includes compiling."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._first: tuple[int, float] | None = None
        self.examples_per_second = 0.0

    def reach(self, step: int) -> None:
        if self._first:
            examples = (step - self._first[0]) * self._batch_size
            self.examples_per_second = examples / (time.monotonic() - self._first[1])
        else:
            self._first = step, time.monotonic()


def _epochs(plan: Plan, step: int) -> float:
    return step * plan.recipe.batch_size / plan.spool.training_rows


def _require_finite(loss: float, plan: Plan, course: Course) -> None:
    if not math.isfinite(loss):
        recipe = plan.recipe
        other_cause = ", or the model may divide by zero" if ":" in recipe.model else ""
        raise NightgateError(
            f"The loss became {loss} by step {course.step:,}. The inputs are all finite, so the "
            f"rate of {recipe.learning_rate:g} is too high for {recipe.optimizer}{other_cause}. "
            "Lower --learning-rate."
        )
