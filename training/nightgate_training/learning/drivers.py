"""Three ways to run the same blocks of steps: alone, by all-reduce, and with parameter servers.

Each worker takes its part of every batch for a block of steps, and then the workers' states are
combined. Only the chief ever makes an initial state.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from nightgate_core.data.tensors import Array
from nightgate_core.errors import NightgateError
from nightgate_training.cluster.loopback import confine_to_loopback
from nightgate_training.learning.block import FIRST_SLOT, Block
from nightgate_training.networks.optimizers import Tensor
from nightgate_training.planning.cluster_layout import ClusterLayout, Task
from nightgate_training.planning.recipe import Recipe
from nightgate_training.planning.schedule import rates
from nightgate_training.prefetch import ahead
from nightgate_training.preparation.spool import RowStream

Runner = Callable[..., Any]  # Runs a block, as `Block.run` does, though maybe elsewhere.


class Feed:
    """Gives one worker the rows and rates for each block.

    They depend on the step alone, so a run can resume.
    """

    def __init__(
        self, recipe: Recipe, block: Block, stream: RowStream, worker: int = 0, workers: int = 1
    ) -> None:
        self._recipe, self._shape, self._stream = recipe, block.rows_shape, stream
        self._seed = (recipe.seed * workers + worker) % 2**31

    def blocks(self, first: int, end: int, falls: int) -> Iterator[tuple[Array, Array, Array]]:
        steps, batch, width = self._shape
        for start in range(first, end, steps):
            count, rows = min(steps, end - start), np.empty(self._shape, np.float32)
            self._stream.read(start * batch, rows[:count].reshape(-1, width))
            each_rate = rates(self._recipe, np.arange(start, start + steps), falls)
            yield rows, each_rate, np.array([start, count, self._seed], np.int32)


class Alone:
    """Runs blocks of steps on one worker only."""

    def __init__(self, block: Block, feed: Feed, runner: Runner | None = None) -> None:
        self._block, self._feed, self._run = block, feed, runner or block.run
        self._state: Tensor = None
        self._reader = ThreadPoolExecutor(1)  # Always the same: each new thread fills a new heap.

    def start(self, state: Array) -> None:
        self._state = tf.constant(state)

    def advance(self, first: int, end: int, falls: int) -> float:
        """Runs these steps on every worker, and returns a mean training loss."""
        losses = []
        for arguments in ahead(self._feed.blocks(first, end, falls), self._reader):
            self._state, loss = self._run(self._state, *arguments)
            self._exchange()
            losses.append(float(loss))
        return float(np.mean(losses))

    def state(self) -> Array:
        return np.asarray(self._state)

    def _exchange(self) -> None:
        pass


class Collective:
    """Adds a tensor up over the workers of an all-reduce. They must all call it at once."""

    def __init__(self, strategy: Any, workers: int) -> None:
        devices = len(strategy.extended.worker_devices)  # More than one only with several GPUs.
        if strategy.num_replicas_in_sync != workers * devices:
            raise NightgateError(
                f"TensorFlow joined {strategy.num_replicas_in_sync} replicas, not {workers}."
            )

        def total(value: Tensor) -> Tensor:
            return strategy.reduce("SUM", strategy.run(tf.identity, args=(value,)), axis=None)

        self.mean = tf.function(lambda v: total(v) / (workers * devices), autograph=False)
        self.sum = tf.function(lambda v: total(v) / devices, autograph=False)


class AllReduce(Alone):
    """Runs each block on every worker at once, and then averages the workers' states."""

    def __init__(self, block: Block, feed: Feed, collective: Collective) -> None:
        super().__init__(block, feed)
        self._mean, self._sum = collective.mean, collective.sum

    # The others add zeros to what the chief has, which broadcasts it.
    def start(self, state: Array) -> None:
        self._state = self._sum(tf.constant(state))

    def advance(self, first: int, end: int, falls: int) -> float:
        self._sum(tf.constant([first, end, falls], tf.float64))
        return super().advance(first, end, falls)

    def follow(self) -> None:
        """What every worker but the chief does, until its process is ended."""
        self.start(np.zeros(self._block.state_shape, np.float32))
        while True:
            super().advance(*map(round, self._sum(tf.zeros(3, tf.float64)).numpy().tolist()))

    def _exchange(self) -> None:
        self._state = self._mean(self._state)


class ParameterServers:
    """Keeps the state on parameter servers, to which each worker adds the change from its block.

    Workers do not wait for one another between the chief's evaluations.
    """

    def __init__(
        self, block: Block, feeds: list[Feed], strategy: Any, layout: ClusterLayout
    ) -> None:
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        self._feeds, self._chief_works = feeds, layout.chief in layout.workers
        # The strategy places these on the servers in turn, so each holds a stretch of the state.
        rows, size = block.state_shape
        servers = min(len(layout.addresses()["ps"]), size)
        self._sizes = [len(range(server, size, servers)) for server in range(servers)]
        summed = rows if block.optimizer.slots_add_up else FIRST_SLOT
        with strategy.scope():
            self._summed = [tf.Variable(tf.zeros([summed, n])) for n in self._sizes]
            self._replaced = [tf.Variable(tf.zeros([rows - summed, n])) for n in self._sizes]

        def work(*arguments: Tensor) -> Tensor:
            before = self._read()
            after, loss = block.run(before, *arguments)
            changes = tf.split((after - before)[:summed] / len(feeds), self._sizes, axis=1)
            for variable, change in zip(self._summed, changes, strict=True):
                variable.assign_add(change, use_locking=True, read_value=False)
            self._assign(self._replaced, after[summed:])
            return loss

        self._work = tf.function(work, input_signature=block.signature, autograph=False)

    def start(self, state: Array) -> None:
        summed = self._summed[0].shape[0]
        self._assign(self._summed, state[:summed])
        self._assign(self._replaced, state[summed:])

    def advance(self, first: int, end: int, falls: int) -> float:
        own, scheduled = [], []
        for turn in zip(*(feed.blocks(first, end, falls) for feed in self._feeds), strict=True):
            for worker, arguments in enumerate(turn):
                if worker == 0 and self._chief_works:
                    own.append(arguments)
                else:
                    scheduled.append(self._coordinator.schedule(self._work, args=arguments))
        losses = [float(self._work(*arguments)) for arguments in own]
        self._coordinator.join()
        return float(np.mean(losses or self._coordinator.fetch(scheduled)))

    def state(self) -> Array:
        return np.asarray(self._read())

    def _read(self) -> Tensor:
        return tf.concat([tf.concat(part, 1) for part in (self._summed, self._replaced)], 0)

    def _assign(self, variables: list[Tensor], values: Tensor) -> None:
        for variable, part in zip(variables, tf.split(values, self._sizes, axis=1), strict=True):
            variable.assign(part, read_value=False)


Driver = Alone | ParameterServers


def join_cluster(layout: ClusterLayout, task: Task) -> Any:
    """The strategy, or None for a lone worker."""
    if layout.strategy == "alone":
        return None
    if layout.strategy == "ps":
        strategy = tf.distribute.ParameterServerStrategy(_resolver(layout, task))
    else:
        strategy = tf.distribute.MultiWorkerMirroredStrategy(_resolver(layout, task))
    _confine(layout, task)
    return strategy


def serve(layout: ClusterLayout, task: Task) -> None:
    """Acts as a parameter server, or as a worker that runs what the chief schedules."""
    resolver = _resolver(layout, task)
    server = tf.distribute.Server(
        resolver.cluster_spec(), resolver.task_type, resolver.task_id, protocol="grpc"
    )
    _confine(layout, task)
    server.join()


def _resolver(layout: ClusterLayout, task: Task) -> Any:
    jobs = layout.addresses()
    if layout.strategy == "ps" and "chief" not in jobs:
        # To TensorFlow, a worker 0 that coordinates is the chief.
        jobs["chief"] = [jobs["worker"].pop(0)]
    job = next(job for job, addresses in jobs.items() if task.address in addresses)
    return tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(jobs),
        task_type=job,
        task_id=jobs[job].index(task.address),
        num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
        rpc_layer="grpc",
    )


def _confine(layout: ClusterLayout, task: Task) -> None:
    if layout.is_local:
        confine_to_loopback(task.endpoint[1])
