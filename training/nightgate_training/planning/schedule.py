"""The learning rate at each step, and when to stop."""

import math

import numpy as np
from msgspec import Struct

from nightgate_core.data.tensors import Array
from nightgate_training.planning.recipe import Recipe

MIN_GAIN = 0.001  # A share of the loss. Smaller gains are not worth waiting for.
MAX_FALLS = 2  # After two falls the rate is a tenth of its start, and a third gains little.
_CLOSING_SHARE = 0.2  # The share of its steps over which a run winds its rate down to zero.


class Course(Struct, frozen=True):
    """The progress of a run: its step, its best loss, and how long it has gone without a gain."""

    step: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    loss_to_beat: float = math.inf
    waited: int = 0  # Evaluations since the last gain or fall.
    falls: int = 0  # The times that a plateau has lowered the rate.
    stalled: bool = False


def rates(recipe: Recipe, steps: Array, falls: int = 0) -> Array:
    done = steps / recipe.steps
    if recipe.schedule == "cosine":
        factors = (1 + np.cos(np.pi * done)) / 2
    elif recipe.schedule == "exponential":
        periods = steps / recipe.decay_steps
        factors = recipe.decay_rate ** (np.floor(periods) if recipe.staircase else periods)
    elif recipe.schedule == "plateau":
        # A run that still gains as it nears its last step winds down, to settle before it ends.
        factors = recipe.decay_rate**falls * np.minimum((1 - done) / _CLOSING_SHARE, 1)
    else:
        factors = np.ones(len(steps))
    # FTRL divides by the rate.
    return np.asarray(np.maximum(recipe.learning_rate * factors, 1e-12), np.float32)


def after_evaluation(course: Course, recipe: Recipe, loss: float) -> Course:
    best = (course.step, loss) if loss < course.best_loss else (course.best_step, course.best_loss)
    if loss < course.loss_to_beat:
        return Course(course.step, *best, loss * (1 - MIN_GAIN), 0, course.falls)
    waited, falls = course.waited + 1, course.falls
    if waited >= recipe.patience and recipe.schedule == "plateau" and falls < MAX_FALLS:
        waited, falls = 0, falls + 1
    is_worse = loss >= best[1] * (1 + recipe.tolerance)
    stalled = recipe.stops_early and waited >= recipe.patience and is_worse
    return Course(course.step, *best, course.loss_to_beat, waited, falls, stalled)
