"""Which tasks a cluster has, where they listen, and which of them this process is."""

import contextlib
import socket
from typing import Literal

import msgspec
from msgspec import Struct

from nightgate_core.errors import InputError
from nightgate_training.config.settings import Running

JOBS = ("chief", "worker", "ps")
LOOPBACK = "127.0.0.1"
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Task(Struct, frozen=True):
    """One process of a cluster, such as worker 1."""

    job: str
    index: int
    address: str = ""

    def __str__(self) -> str:
        return f"{self.job} {self.index}" + (f" ({self.address})" if self.address else "")

    @property
    def endpoint(self) -> tuple[str, int]:
        host, _, port = self.address.rpartition(":")
        return host.strip("[]"), int(port)


class ClusterLayout(Struct, frozen=True):
    """All the tasks of a job. `is_local` means that this machine starts every one of them."""

    tasks: tuple[Task, ...]  # The first coordinates: the chief, or else worker 0.
    is_local: bool

    @property
    def chief(self) -> Task:
        return self.tasks[0]

    @property
    def workers(self) -> tuple[Task, ...]:
        """The tasks that run steps. With parameter servers, a listed chief only coordinates."""
        jobs = ("worker",) if self.strategy == "ps" else ("chief", "worker")
        return tuple(task for task in self.tasks if task.job in jobs)

    @property
    def strategy(self) -> Literal["alone", "allreduce", "ps"]:
        if any(task.job == "ps" for task in self.tasks):
            return "ps"
        return "alone" if len(self.tasks) == 1 else "allreduce"

    def addresses(self) -> dict[str, list[str]]:
        jobs = dict.fromkeys(task.job for task in self.tasks)
        return {job: [task.address for task in self.tasks if task.job == job] for job in jobs}


class _TaskEntry(Struct):
    type: str
    index: int = 0


class _TfConfig(Struct):
    cluster: dict[str, list[str]] = {}
    task: _TaskEntry | None = None
    sparse_cluster: object = msgspec.field(default=None, name="sparseCluster")


def local_layout(running: Running) -> ClusterLayout:
    """Lays a cluster out on this machine, on ports that are free at this moment."""
    workers = running.workers or 1
    places = [("worker", index) for index in range(workers)]
    if running.strategy == "ps":
        places = [*([("chief", 0)] if workers == 1 else []), *places, ("ps", 0)]
    if len(places) == 1:
        return ClusterLayout((Task(*places[0]),), is_local=True)
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in places]
        addresses = [f"{LOOPBACK}:{each.getsockname()[1]}" for each in sockets]
    tasks = (Task(*place, address) for place, address in zip(places, addresses, strict=True))
    return ClusterLayout(tuple(tasks), is_local=True)


def placement(running: Running, tf_config: str | None) -> tuple[ClusterLayout, Task] | None:
    """This task's place in a cluster on real hosts. None if the job is all on this machine."""
    hosts = {"chief": running.chief_host, "worker": running.worker_hosts, "ps": running.ps_hosts}
    if any(hosts.values()) or running.job_name or running.task_index is not None:
        source = "The cluster flags"
        if not (running.job_name and (running.worker_hosts or running.chief_host)):
            raise InputError("To place a task by flags, give --job_name and --worker_hosts.")
        config = _TfConfig(
            {job: [a.strip() for a in text.split(",")] for job, text in hosts.items() if text},
            _TaskEntry(running.job_name, running.task_index or 0),
        )
    elif tf_config and tf_config.strip():  # Templates often set it to nothing.
        source = "TF_CONFIG"
        try:
            config = msgspec.json.decode(tf_config, type=_TfConfig, strict=False)
        except msgspec.DecodeError as error:
            raise InputError(f"TF_CONFIG is not valid: {error}. An example: {_EXAMPLE}") from error
        if config.sparse_cluster and not config.cluster:
            raise InputError(
                "TF_CONFIG has a sparseCluster, which tells no task who the other workers are. "
                "Turn enableDynamicWorker off in the TFJob, or give --worker_hosts."
            )
        if not config.cluster and not config.task:
            return None
    else:
        return None
    try:
        layout, task = _placed(config)
        _check_strategy(layout, running)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    return (layout, task) if len(layout.tasks) > 1 else None


def _placed(config: _TfConfig) -> tuple[ClusterLayout, Task]:
    if not config.task:
        raise InputError(f"it does not say which task this is. An example: {_EXAMPLE}")
    renamed = {"master": "chief"}
    cluster = {renamed.get(job, job): addresses for job, addresses in config.cluster.items()}
    job = renamed.get(config.task.type, config.task.type)
    if unknown := [name for name in (*cluster, job) if name not in JOBS]:
        raise InputError(
            f"the job {unknown[0]!r} is not supported. List workers, and optionally one chief "
            "and ps tasks. The chief evaluates, so no evaluator is needed."
        )
    tasks = [Task(j, i, address) for j in JOBS for i, address in enumerate(cluster.get(j, ()))]
    if len(cluster.get("chief", ())) > 1:
        raise InputError("there is more than one chief.")
    for task in tasks:
        host, _, port = task.address.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
            raise InputError(f"the address of {task} is not HOST:PORT.")
        if twins := [t for t in tasks if t.address == task.address and t != task]:
            raise InputError(f"{task} and {twins[0]} have the same address.")
    for task in tasks:
        if (task.job, task.index) == (job, config.task.index):
            return ClusterLayout(tuple(tasks), is_local=False), task
    raise InputError(
        f"this task is {job} {config.task.index}, but the cluster lists "
        f"{len(cluster.get(job, ()))} {job} task(s). Indexes start at 0."
    )


def _check_strategy(layout: ClusterLayout, running: Running) -> None:
    if layout.strategy == "ps" and not set(layout.workers) - {layout.chief}:
        raise InputError("parameter servers need a chief and a worker, or two workers.")
    if running.strategy and (running.strategy == "ps") != (layout.strategy == "ps"):
        listed = "lists" if layout.strategy == "ps" else "lists no"
        raise InputError(f"the cluster {listed} ps tasks, but --strategy is {running.strategy}.")
    if running.workers and running.workers != len(layout.workers):
        raise InputError(
            f"the cluster has {len(layout.workers)} worker(s), but --workers is {running.workers}. "
            "Leave --workers out, or unset the cluster to start them all on this machine."
        )
