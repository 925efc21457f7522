"""Runs a task that is not the chief on its own host, by relaying the chief's messages to it."""

import queue
import tempfile
from collections.abc import Mapping
from functools import partial

import numpy as np

from nightgate_core.errors import InputError, NightgateError
from nightgate_training.cluster.link import HEARTBEAT_SECONDS, LinkLost, TaskLink
from nightgate_training.cluster.preflight import await_chief
from nightgate_training.cluster.process import TaskProcess
from nightgate_training.config.settings import Running
from nightgate_training.planning.cluster_layout import ClusterLayout, Task
from nightgate_training.planning.plan import Failure, Finish, Message, Ready, Rows, Start
from nightgate_training.preparation.spool import write_rows
from nightgate_training.progress import say


def follow_chief(
    layout: ClusterLayout, task: Task, facts: Mapping[str, str], running: Running
) -> None:
    with tempfile.TemporaryFile() as spool:
        process = TaskProcess(f"{task.job}:{task.index}", spool.fileno())
        try:
            chief = await_chief(layout, task, facts, running.startup_timeout)
            try:
                _relay(layout, task, chief, process, spool.fileno(), running)
            finally:
                chief.close()
        finally:
            process.close()


def _relay(
    layout: ClusterLayout,
    task: Task,
    chief: TaskLink,
    process: TaskProcess,
    spool: int,
    running: Running,
) -> None:
    """The chief alone decides how the job ends. This side only reports, and waits to be told."""
    events: queue.Queue[tuple[TaskLink, Message | LinkLost]] = queue.Queue(4)
    for link in (chief, process.link):
        link.listen(partial(lambda link, message: events.put((link, message)), link))
    # The chief sends no heartbeat while it waits for the other tasks.
    chief_limit, own_limit = running.startup_timeout * 2 + 10, running.startup_timeout
    is_watching, is_ready = True, False
    while True:
        if chief.silent_seconds > chief_limit:
            raise NightgateError(
                f"{layout.chief} has been silent for {chief_limit:g} s, so it is frozen or cut off."
            )
        if is_watching and process.link.silent_seconds > own_limit:
            chief.send(Failure(f"{task} has been frozen for {own_limit:g} s.", "task"))
            is_watching = False
        try:
            link, message = events.get(timeout=HEARTBEAT_SECONDS)
        except queue.Empty:
            continue
        if link is not chief:
            if isinstance(message, Ready):
                own_limit, is_ready = running.heartbeat_timeout, True
            if isinstance(message, LinkLost):
                message, is_watching = process.failure(task, was_ready=is_ready), False
            chief.send(message)
        elif isinstance(message, Rows):
            rows = np.frombuffer(message.content, np.float32).reshape(-1, message.width)
            write_rows(spool, message.start, rows)
        elif isinstance(message, Start):
            say(f"Training. {layout.chief} shows the progress.")
            chief_limit = running.heartbeat_timeout
            process.link.send(message)
        elif isinstance(message, Finish):
            say(f"Done. {layout.chief} has the result.")
            return
        elif isinstance(message, Failure):
            raise (InputError if message.blame == "input" else NightgateError)(message.text)
        else:
            raise NightgateError(f"{layout.chief} went away. Its log may say why.")
