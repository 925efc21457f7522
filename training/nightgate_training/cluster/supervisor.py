"""Starts a job's tasks from the chief, watches them, and ends the job if one is lost."""

import queue
import threading
import time
from collections.abc import Mapping
from functools import partial

from nightgate_core.errors import InputError, NightgateError
from nightgate_training.cluster.link import HEARTBEAT_SECONDS, LinkLost, TaskLink
from nightgate_training.cluster.process import TaskProcess
from nightgate_training.config.settings import Running
from nightgate_training.planning.cluster_layout import ClusterLayout, Task
from nightgate_training.planning.plan import (
    Failure,
    Finish,
    Message,
    Plan,
    Progress,
    Ready,
    Rows,
    Start,
    Trained,
)
from nightgate_training.progress import ProgressLine

_SUSPECT_SECONDS = 6 * HEARTBEAT_SECONDS
_LASTING = ("input", "model", "installation")  # Starting the job again would not help.


class TaskLost(NightgateError):
    """A task died or froze. The same job may well succeed if it is started again."""


class TaskSupervisor:
    """Runs one plan on all the tasks of a job. Always call `close` afterwards.

    The local processes start when it is made, so that TensorFlow loads while the table is read.
    """

    def __init__(
        self,
        layout: ClusterLayout,
        remote: Mapping[Task, TaskLink],
        running: Running,
        spool_file: int,
    ) -> None:
        self.layout = layout
        self._remote, self._running, self._spool_file = remote, running, spool_file
        sharing = len(layout.workers) if layout.is_local else 1
        self._processes = {
            task: TaskProcess(f"{task.job}:{task.index}", spool_file, sharing_with=sharing)
            for task in layout.tasks
            if task not in remote
        }
        self._links = {task: p.link for task, p in self._processes.items()} | dict(remote)
        self._events: queue.SimpleQueue[tuple[Task, Message | LinkLost]] = queue.SimpleQueue()
        self._loading, self._line = set(layout.tasks), ProgressLine()
        self._progressed = time.monotonic()
        for task, link in self._links.items():
            link.listen(partial(self._deliver, task))

    def train(self, plan: Plan) -> Trained:
        self._progressed = time.monotonic()
        while self._loading:
            self._next()
        # Sending to a frozen task blocks, and this thread has to notice that.
        threading.Thread(target=self._start, args=(plan,), daemon=True).start()
        with self._line:
            while not isinstance(message := self._next(), Trained):
                pass
        self._stop_processes()
        return message

    def close(self, failure: BaseException | None = None) -> None:
        """Tells the tasks on other hosts how the job ended."""
        farewell: Message = Finish()
        if failure:
            is_known = isinstance(failure, NightgateError | OSError)
            text = str(failure) if is_known else f"{self.layout.chief} was stopped."
            farewell = Failure(text, "input" if isinstance(failure, InputError) else "cluster")
        senders = [
            threading.Thread(target=link.send, args=(farewell,), daemon=True)
            for link in self._remote.values()
        ]
        for sender in senders:
            sender.start()
        self._stop_processes()
        deadline = time.monotonic() + _SUSPECT_SECONDS
        for sender, link in zip(senders, self._remote.values(), strict=True):
            sender.join(max(deadline - time.monotonic(), 0))
            link.close()

    def _stop_processes(self) -> None:
        for process in self._processes.values():
            process.kill()
        while self._processes:
            self._processes.popitem()[1].close()

    def _deliver(self, task: Task, message: Message | LinkLost) -> None:
        self._events.put((task, message))

    def _start(self, plan: Plan) -> None:
        workers, spool = self.layout.workers, plan.spool
        if self.layout.strategy == "allreduce":
            for task, link in self._remote.items():
                own = spool.share(workers.index(task), len(workers))
                for pile in spool.piles if plan.ensemble else own:  # Any member may come to it.
                    content = spool.read(self._spool_file, pile).tobytes()
                    link.send(Rows(pile.start, spool.width, content))
                    self._deliver(task, Progress())
        for task, link in self._links.items():
            link.send(Start(plan, self.layout, task))

    def _next(self) -> Message | None:
        try:
            task, message = self._events.get(timeout=HEARTBEAT_SECONDS)
        except queue.Empty:
            self._check_deadlines()
            return None
        if isinstance(message, Failure | LinkLost):
            raise self._cause(task, message)
        self._progressed = time.monotonic()
        if isinstance(message, Ready):
            self._loading.discard(task)
        if isinstance(message, Progress):
            self._line.tell(message.text, message.done)
        self._check_deadlines()
        return message

    def _check_deadlines(self) -> None:
        running = self._running
        for task, link in self._links.items():
            limit, flag = running.heartbeat_timeout, "--heartbeat-timeout"
            if task in self._loading:  # Loading TensorFlow's libraries stops the heartbeat.
                limit, flag = running.startup_timeout, "--startup-timeout"
            if link.silent_seconds > limit:
                raise TaskLost(f"{self._silence(task)} {flag} allows more time.")
        if time.monotonic() - self._progressed > running.progress_timeout:
            raise TaskLost(
                f"Every task is alive, but there was no progress for {running.progress_timeout:g} "
                "s. Check that each can reach all the others. --progress-timeout allows more time."
            )

    def _cause(self, task: Task, event: Failure | LinkLost) -> NightgateError:
        """Losing one task makes the others fail too, and their reports may arrive first."""
        events = [(task, self._explained(task, event))]
        deadline = time.monotonic() + 2 * HEARTBEAT_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            if isinstance(last := events[-1][1], Failure) and last.blame in _LASTING:
                return (InputError if last.blame == "input" else NightgateError)(last.text)
            try:
                task, later = self._events.get(timeout=left)
            except queue.Empty:
                break
            if isinstance(later, Failure | LinkLost):
                events.append((task, self._explained(task, later)))
        reports = dict(reversed(events))  # The first from each task.
        for task, link in self._links.items():
            is_quiet = link.silent_seconds > _SUSPECT_SECONDS and task not in self._loading
            if is_quiet and task not in reports:
                return TaskLost(self._silence(task))
        for task, event in events:
            if isinstance(event, Failure) and event.blame == "task" and reports[task] is event:
                return TaskLost(event.text)
            if isinstance(event, LinkLost) and reports[task] is event:
                return TaskLost(f"{task} {event}.")
        return TaskLost(next(event.text for _, event in events if isinstance(event, Failure)))

    def _explained(self, task: Task, event: Failure | LinkLost) -> Failure | LinkLost:
        if isinstance(event, LinkLost) and (process := self._processes.get(task)):
            return process.failure(task, was_ready=task not in self._loading)
        return event

    def _silence(self, task: Task) -> str:
        seconds = self._links[task].silent_seconds
        return f"{task} has been silent for {seconds:.0f} s, so it is frozen or cut off."
