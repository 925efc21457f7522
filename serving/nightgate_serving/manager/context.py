"""What all the models of one manager share."""

from dataclasses import dataclass

from nightgate_serving.config.settings import Settings
from nightgate_serving.ipc.run_folder import RunFolder
from nightgate_serving.manager.checker_client import CheckerClient
from nightgate_serving.manager.worker_pool import WorkerPool
from nightgate_serving.monitoring.alerts import Notifier


@dataclass(frozen=True)
class ManagerContext:
    """The parts of the manager that all of its models share."""

    settings: Settings
    folder: RunFolder
    workers: WorkerPool
    checker: CheckerClient
    notifier: Notifier
