"""Scores weights on the validation rows while training goes on, and keeps the best."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

from nightgate_core.data.tensors import Array
from nightgate_core.errors import NightgateError
from nightgate_training.learning.block import Block
from nightgate_training.learning.checkpoint import Checkpoint
from nightgate_training.learning.summaries import Summaries
from nightgate_training.planning.plan import Plan
from nightgate_training.planning.schedule import after_evaluation, rates
from nightgate_training.progress import Tell

_REPORT_SECONDS = 5


class Evaluations:
    """Evaluates weights on another thread, so that training need not wait.

    Call `settle` before reading `best` or the losses in `course`. An evaluation that could stop the
    run or lower its rate is waited for, so `course.stalled` and `course.falls` are always current.
    """

    def __init__(
        self, plan: Plan, block: Block, start: Checkpoint, rows: Array, tell: Tell
    ) -> None:
        self.course, self.best = start.course, start.best_weights
        self._plan, self._block, self._rows, self._tell = plan, block, rows, tell
        self._summaries = Summaries(Path(plan.summaries)) if plan.summaries else None
        self._thread = ThreadPoolExecutor(1)
        self._pending: tuple[int, Array, float, Future[float]] | None = None
        self._reported = time.monotonic()

    def loss(self, weights: Array) -> float:
        return float(self._block.loss(self._block.outputs(weights, self._rows), self._rows))

    def begin(self, step: int, weights: Array, training_loss: float) -> None:
        self.settle()
        self._pending = step, weights, training_loss, self._thread.submit(self.loss, weights)
        if self.course.waited + 1 >= self._plan.recipe.patience:  # It may lower the rate, or stop.
            self.settle()

    def settle(self) -> None:
        if not self._pending:
            return
        (step, weights, training_loss, scoring), self._pending = self._pending, None
        loss, recipe = scoring.result(), self._plan.recipe
        require_finite(loss, self._plan, step)
        rate = float(rates(recipe, np.array([step - 1]), self.course.falls)[0])
        scalars = {"loss/training": training_loss, "loss/validation": loss, "learning_rate": rate}
        if self._summaries:
            self._summaries.write(step, scalars)
        reached = msgspec.structs.replace(self.course, step=step)
        self.course = after_evaluation(reached, recipe, loss)
        if self.course.best_step == step:
            self.best = weights.copy()
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self._tell(
                f"Step {step:,} (epoch {epochs(self._plan, step):.1f}): training loss "
                f"{training_loss:.4g}, validation loss {loss:.4g}, rate {rate:.2g}."
            )


def epochs(plan: Plan, step: int) -> float:
    return step * plan.recipe.batch_size / plan.spool.training_rows


def require_finite(loss: float, plan: Plan, step: int) -> None:
    if not math.isfinite(loss):
        recipe = plan.recipe
        other_cause = ", or the model may divide by zero" if ":" in recipe.model else ""
        raise NightgateError(
            f"The loss became {loss} by step {step:,}. The inputs are all finite, so the "
            f"rate of {recipe.learning_rate:g} is too high for {recipe.optimizer}{other_cause}. "
            "Lower --learning-rate."
        )
