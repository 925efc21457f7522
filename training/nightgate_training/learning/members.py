"""Trains the members of an ensemble, each whole on one core of one worker.

A member has a number, which says its style and its fold. It comes out the same wherever it trains.
"""

import math
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from nightgate_core.data.tensors import Array
from nightgate_training.learning.block import Block
from nightgate_training.learning.drivers import Alone, Collective, Feed, Runner
from nightgate_training.learning.loop import first_checkpoint, fit
from nightgate_training.networks.auto import Member
from nightgate_training.planning.cluster_layout import ClusterLayout
from nightgate_training.planning.plan import Plan
from nightgate_training.preparation.spool import FOLDS, RowStream
from nightgate_training.progress import Tell, silent

_MAX_MEMBERS = 64


class Members:
    """Trains as many members at once as it has `runners`. `rows` end with their folds."""

    def __init__(self, plan: Plan, block: Block, rows: Array, runners: Sequence[Runner]) -> None:
        assert plan.ensemble
        self.block, self._rows, self._recipes = block, rows, plan.ensemble.recipes
        self._plan = replace(plan, checkpoint_seconds=math.inf, summaries="")
        self._idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(len(runners))
        for runner in runners:
            self._idle.put(runner)

    def fold(self, fold: int) -> Array:
        return np.asarray(self._rows[self._rows[:, -1] == fold, :-1])

    def train(self, numbers: Sequence[int], is_used: Array, tell: Tell) -> list[Array]:
        """The flat weights of each. `is_used` says which cells of a row they see."""
        trained = []
        for weights in self._threads.map(lambda n: self._train_one(n, is_used, tell), numbers):
            trained.append(weights)
            tell(done=len(trained) / len(numbers))
        return trained

    def _train_one(self, number: int, is_used: Array, tell: Tell) -> Array:
        style, fold = divmod(number, FOLDS)
        recipe = self._recipes[style]
        recipe = replace(recipe, seed=recipe.seed * _MAX_MEMBERS + number)
        weights = Member(self._plan.features, recipe, is_used).initial_weights(recipe.seed)
        start = first_checkpoint(self.block, weights)
        stream = RowStream.of_rows(self._rows[self._rows[:, -1] != fold, :-1], [recipe.seed])
        plan, runner = replace(self._plan, recipe=recipe), self._idle.get()
        driver = Alone(self.block, Feed(recipe, self.block, stream), runner)
        try:
            return fit(plan, self.block, driver, start, self.fold(fold), silent(tell))[0]
        finally:
            self._idle.put(runner)


class SharedMembers:
    """Deals the members out to the workers of an all-reduce, and gathers their weights."""

    def __init__(self, own: Members, collective: Collective, worker: int, workers: int) -> None:
        self.block, self.fold = own.block, own.fold
        self._own, self._collective, self._places = own, collective, slice(worker, None, workers)

    def train(self, numbers: Sequence[int], is_used: Array, tell: Tell) -> list[Array]:
        padding = np.full(_MAX_MEMBERS - len(numbers), -1)
        return self._train_share(np.concatenate([numbers, padding, is_used], dtype=float), tell)

    def follow(self, tell: Tell) -> None:
        """What every worker but the chief does, until its process is ended."""
        nothing = np.zeros(_MAX_MEMBERS + self.block.network.features.input_width)
        while True:
            self._train_share(nothing, silent(tell))

    def _train_share(self, order: Array, tell: Tell) -> list[Array]:
        """The others add zeros to what one worker has, which broadcasts it."""
        padded, is_used = np.split(self._collective.sum(order).numpy(), [_MAX_MEMBERS])
        numbers = [round(n) for n in padded.tolist() if n > -0.5]
        table = np.zeros((len(numbers), self.block.state_shape[1]), np.float32)
        if own := numbers[self._places]:
            table[self._places] = self._own.train(own, is_used, tell)
        return list(self._collective.sum(table).numpy())


def scheduled_runners(block: Block, strategy: Any, layout: ClusterLayout) -> list[Runner]:
    """One for each worker of a parameter-server cluster. The servers hold nothing for them."""
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    work = tf.function(block.run, input_signature=block.run.input_signature, autograph=False)

    def run(*arguments: Any) -> Any:
        return coordinator.schedule(work, args=arguments).fetch()

    return [block.run if task == layout.chief else run for task in layout.workers]
