"""The chief's outer loop: advance, evaluate, keep the best weights, save, and stop."""

import math
import time
from pathlib import Path

from msgspec.structs import replace

from nightgate_core.data.tensors import Array
from nightgate_training.learning.block import AVERAGE, Block
from nightgate_training.learning.checkpoint import Checkpoint
from nightgate_training.learning.drivers import Driver
from nightgate_training.learning.evaluation import Evaluations, epochs, require_finite
from nightgate_training.planning.plan import Plan
from nightgate_training.planning.schedule import Course
from nightgate_training.progress import Tell

_BLOCKS_AT_ONCE = 8  # Between chances to save a checkpoint.
# How much better, as a share of the loss, an earlier step may score by luck. It shrinks as the root
# of the number of validation rows.
_MAX_LUCK, _LUCK_OF_ONE_ROW = 0.01, 0.3


def first_checkpoint(block: Block, weights: dict[str, Array]) -> Checkpoint:
    state = block.initial_state(weights)
    return Checkpoint(Course(), state, state[AVERAGE])


def fit(
    plan: Plan,
    block: Block,
    driver: Driver,
    start: Checkpoint,
    validation: Array,
    tell: Tell,
) -> tuple[Array, dict[str, float]]:
    """Returns the weights to keep, and figures about the run."""
    recipe, step = plan.recipe, start.course.step
    judged = Evaluations(plan, block, start, validation, tell)
    driver.start(start.state)
    meter, saved = _Meter(recipe.batch_size), time.monotonic()
    while step < recipe.steps and not judged.course.stalled:
        due = min((step // recipe.evaluation_steps + 1) * recipe.evaluation_steps, recipe.steps)
        first, step = step, min(step + _BLOCKS_AT_ONCE * recipe.sync_steps, due)
        training_loss = driver.advance(first, step, judged.course.falls)
        require_finite(training_loss, plan, step)
        if step == due:
            judged.begin(step, driver.state()[AVERAGE], training_loss)
        if time.monotonic() - saved >= plan.checkpoint_seconds:
            judged.settle()
            checkpoint = Checkpoint(replace(judged.course, step=step), driver.state(), judged.best)
            checkpoint.save(Path(plan.checkpoint), plan.fingerprint)
            saved = time.monotonic()
        meter.reach(step)
        tell(done=step / recipe.steps)

    judged.settle()
    course, best, last = judged.course, judged.best, driver.state()[AVERAGE]
    # Where more steps do no harm, a slightly better score earlier on is the validation rows' luck.
    prefers_last = recipe.model == "linear" or not recipe.stops_early
    kept_step, kept_loss = course.best_step, course.best_loss
    luck = min(_LUCK_OF_ONE_ROW / math.sqrt(len(validation)), _MAX_LUCK)
    if prefers_last and (loss := judged.loss(last)) <= course.best_loss * (1 + luck):
        best, kept_step, kept_loss = last, course.step, loss
    tell(
        f"Trained for {course.step:,} steps ({epochs(plan, course.step):.1f} epochs). "
        f"Keeping the weights of step {kept_step:,}, with validation loss {kept_loss:.4g}."
    )
    report = {"steps": course.step, "kept_step": kept_step, "validation_loss": kept_loss}
    return best, report | {"examples_per_second": meter.examples_per_second}


class _Meter:
    """Measures examples a second. It leaves out the first steps, which include compiling."""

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
