"""Teaches one network, the student, to answer as an ensemble does, at a fraction of its cost."""

import math
from concurrent.futures import Executor

import numpy as np
from msgspec.structs import replace

from nightgate_core.data.tensors import Array
from nightgate_training.learning.block import Block
from nightgate_training.learning.drivers import Alone, Feed
from nightgate_training.learning.loop import first_checkpoint, fit
from nightgate_training.learning.synthetic import synthetic_rows
from nightgate_training.learning.teacher import Teacher
from nightgate_training.planning.plan import Plan
from nightgate_training.preparation.spool import RowStream
from nightgate_training.progress import Tell, unlogged, within

_PART_ROWS = 2048
# Asking every member about every row would cost more than training them did. The student averages
# over many rows instead, so a few members for each are enough.
_ASKED_MEMBERS = 3
_ASKING_SHARE = 0.4  # Of the time that distilling takes.


def distil(
    plan: Plan, block: Block, teacher: Teacher, threads: Executor, tell: Tell
) -> tuple[Array, dict[str, float]]:
    """The student's weights, and figures about its run."""
    assert plan.ensemble
    recipe, parts = plan.recipe, math.ceil(plan.ensemble.synthetic_rows / _PART_ROWS)
    # Evenly spaced draws give each member its share of the parts, with no luck in it.
    draws = (np.arange(parts * _ASKED_MEMBERS) + 0.5) / (parts * _ASKED_MEMBERS)
    asked = teacher.shares.cumsum().searchsorted(draws).reshape(_ASKED_MEMBERS, parts).T
    rows = np.ones((parts, _PART_ROWS, block.rows_shape[2]), np.float32)

    def make(part: int) -> None:
        random = np.random.default_rng([recipe.seed, part])
        inputs = synthetic_rows(plan.features, teacher.rows, _PART_ROWS, random)
        estimates = [teacher.block.estimates(teacher.members[m], inputs) for m in asked[part]]
        rows[part, :, :-1] = np.hstack([inputs, np.mean(estimates, axis=0)])

    for done, _ in enumerate(threads.map(make, range(parts)), 1):
        tell(done=_ASKING_SHARE * done / parts)
    stream = RowStream.of_rows(rows.reshape(parts * _PART_ROWS, -1), [recipe.seed])
    driver = Alone(block, Feed(recipe, block, stream))
    start = first_checkpoint(block, block.network.initial_weights(recipe.seed))

    real = teacher.rows[:: math.ceil(len(teacher.rows) / _PART_ROWS), : plan.features.input_width]
    watched = np.column_stack([real, teacher.estimates(real), np.ones(len(real), np.float32)])
    plan, tell = replace(plan, checkpoint_seconds=math.inf), within(tell, _ASKING_SHARE, 1)
    return fit(plan, block, driver, start, watched, unlogged(tell))
