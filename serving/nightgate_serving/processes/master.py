"""gunicorn keeps the manager, the checker and the workers alive.

The master loads neither TensorFlow nor gRPC, because both break across a fork.
"""

import asyncio
import gc
import os
import resource
import signal
import sys
import warnings
from typing import Any

import numpy.ma  # NumPy would import these two on first use, while callers wait.
import numpy.random  # noqa: F401
import uvloop
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.workers.base import Worker

from nightgate_serving.config.before_fork import in_child_process
from nightgate_serving.config.models import checked_models
from nightgate_serving.config.secrets import ssl_context
from nightgate_serving.config.settings import Settings
from nightgate_serving.ipc.run_folder import RunFolder
from nightgate_serving.ipc.saved_state import SavedState
from nightgate_serving.processes import ports, roles
from nightgate_serving.telemetry import logs

_MANAGER, _CHECKER, _FIRST_WORKER = range(3)  # Slots.
_SILENCE_SECONDS = 60  # After this long without a heartbeat, a process is replaced.
_HEARTBEAT_SECONDS = 0.5


def serve(settings: Settings) -> int:
    models = in_child_process(checked_models, settings)
    context = ssl_context(settings)
    grpc_lock = ports.claim_grpc(settings)
    http_socket = (
        ports.listen(settings, settings.http_port, "--rest_api_port")
        if settings.http_port
        else None
    )
    _raise_file_limit()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Callers and models produce overflows, and the checks count them. `np.seterr` would hold only
    # in this thread.
    warnings.filterwarnings("ignore", ".* encountered in ", RuntimeWarning)
    master_pid, folder = os.getpid(), RunFolder(settings.workers)
    try:
        ports.check_socket_path(str(folder.socket), "TMPDIR")
        master = _Master(
            _Application(
                roles.Startup(settings, models, folder, SavedState(), http_socket, context)
            )
        )
        logs.configure(as_json=settings.json_logs)
        gc.freeze()  # What is imported stays shared between the processes.
        master.run()
    finally:
        if os.getpid() == master_pid:
            folder.remove()
            if grpc_lock:
                grpc_lock.close()
    return 0


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if sys.platform == "linux" else 10240  # macOS refuses more.
    if 0 <= soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
        )


class _Application(BaseApplication):  # type: ignore[misc]
    def __init__(self, given: roles.Startup) -> None:
        self.given = given
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": [],  # The ports are already claimed, with better errors than gunicorn gives.
            "workers": _FIRST_WORKER + self.given.settings.workers,
            "worker_class": _Process,
            "pre_fork": _assign_slot,
            "timeout": _SILENCE_SECONDS,
            "graceful_timeout": int(self.given.settings.drain_seconds) + 3,
            "control_socket_disable": True,
            "loglevel": "warning",
            "worker_tmp_dir": str(self.given.folder.path),
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> None:
        return None


class _Master(Arbiter):  # type: ignore[misc]
    def spawn_workers(self) -> None:
        while len(self.WORKERS) < self.num_workers:  # Without gunicorn's pause after each.
            self.app.given.folder.restore()  # gunicorn keeps a file there for each process.
            self.spawn_worker()

    def stop(self, graceful: bool = True) -> None:
        if listener := self.app.given.http_socket:
            listener.close()
        super().stop(graceful)

    def halt(self, reason: str | None = None, exit_status: int = 0) -> None:
        super().halt(reason, min(exit_status, 1))  # gunicorn's 3 would mean "refused by the gate".

    def handle_int(self) -> None:
        self.handle_term()

    def _ignore(self) -> None:
        """These signals would start a second manager, or stop a process that is needed."""

    handle_hup = handle_ttin = handle_ttou = handle_usr1 = handle_usr2 = handle_winch = _ignore


def _assign_slot(master: Any, process: "_Process") -> None:
    taken = {other.slot for other in master.WORKERS.values()}
    process.slot = min(set(range(master.num_workers)) - taken)
    process.is_replacement = process.age > master.num_workers


class _Process(Worker):  # type: ignore[misc]
    slot: int
    is_replacement: bool

    def run(self) -> None:
        uvloop.run(self._live())

    async def _live(self) -> None:
        given: roles.Startup = self.app.given
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        for number in (signal.SIGQUIT, signal.SIGABRT):
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        if self.slot >= _FIRST_WORKER:
            role = roles.serve(
                given, self.slot - _FIRST_WORKER, stopping, is_replacement=self.is_replacement
            )
        else:
            if given.http_socket:
                given.http_socket.close()
            role = roles.manage(given, stopping) if self.slot == _MANAGER else roles.check(given)
        if self.is_replacement or given.settings.json_logs:
            name = ("manager", "checker", "worker")[min(self.slot, _FIRST_WORKER)]
            logs.info(
                f"Started a {name}.", event="started", role=name, slot=self.slot, pid=self.pid
            )
        work = asyncio.create_task(role)
        while not work.done() and not (stopping.is_set() and self.slot == _CHECKER):
            self.notify()
            if not self.alive or os.getppid() != self.ppid:
                stopping.set()
            await asyncio.wait([work], timeout=_HEARTBEAT_SECONDS)
        error = work.exception() if work.done() else None
        if error:
            logs.bug("A process failed.", error)
        logs.flush()
        # A thread may be stuck in a model or on a lost mount, and an orderly exit would wait.
        os._exit((1 if self.is_replacement else Arbiter.WORKER_BOOT_ERROR) if error else 0)
