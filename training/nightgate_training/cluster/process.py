"""Starts the process that runs TensorFlow for one task.

TensorFlow waits for ever on a missing peer and cannot be interrupted, so it always runs in a child
that its parent can kill.
"""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile

from nightgate_core.cpus import usable_cpus
from nightgate_training.cluster.link import TaskLink
from nightgate_training.planning.cluster_layout import Task
from nightgate_training.planning.plan import Failure

_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "GRPC_VERBOSITY": "ERROR", "TF_ENABLE_ONEDNN_OPTS": "0"}
# A step's loops are too short to gain from being split over threads. Its products still are split.
_UNSPLIT_LOOPS = {"XLA_FLAGS": "--xla_disable_hlo_passes=cpu-parallel-task-assigner"}
_PROXIES = ("http_proxy", "https_proxy", "grpc_proxy")


class TaskProcess:
    """A child process that runs one task, with the link to it and its captured output."""

    def __init__(self, name: str, spool_file: int, *, sharing_with: int = 1) -> None:
        """`sharing_with` is the number of workers on this machine. `name` is for `ps` to show."""
        ours, theirs = socket.socketpair()
        threads = str(max(usable_cpus() // sharing_with, 1))
        # gRPC would send a cluster's own traffic through a web proxy.
        inherited = {k: v for k, v in os.environ.items() if k not in ("TF_CONFIG", *_PROXIES)}
        defaults = _QUIET | _UNSPLIT_LOOPS
        defaults |= {"TF_NUM_INTRAOP_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        files = (theirs.fileno(), spool_file)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", "nightgate_training.learning.task", *map(str, files), name],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=files,
                env=defaults | inherited | {"KERAS_BACKEND": "tensorflow"},
            )
        self.link = TaskLink(ours)

    def failure(self, task: Task, *, was_ready: bool) -> Failure:
        """Says why the process ended. Call it once the link is lost.

        A process that ends by itself while it imports TensorFlow would do so again, so that is
        blamed on the installation and is not retried.
        """
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        code = self._process.returncode
        if code == -signal.SIGKILL:
            return Failure(f"{task} was killed, by someone or for lack of memory.", "task")
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 2000, 0))
        lines = self._log.read().decode(errors="replace").splitlines()
        words = [line for line in lines if line.strip() and not line.startswith((" ", "***"))]
        cause = f"exit code {code}" if not code or code > 0 else signal.strsignal(-code)
        ending = f"ended ({cause})" + (f", after: {words[-1][:400].rstrip('.')}" if words else "")
        if was_ready or code == -signal.SIGTERM:
            return Failure(f"{task} {ending}.", "task")
        text = (
            f"{task} could not import TensorFlow. It {ending}. Check the installation with: "
            f'{shlex.quote(sys.executable)} -c "import tensorflow"'
        )
        return Failure(text, "installation")

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self.link.close()
        self._log.close()
