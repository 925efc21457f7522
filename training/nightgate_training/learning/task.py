"""The process that runs TensorFlow for one task. It lives no longer than its parent."""

import contextlib
import gc
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Iterator

from nightgate_core.errors import InputError, NightgateError
from nightgate_training.cluster.link import LinkLost, TaskLink
from nightgate_training.planning.plan import Failure, Message, Progress, Ready, Start

_OPTIONAL_TO_TENSORFLOW = ("keras", "scipy", "pandas", "h5py")


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Hides the optional libraries that TensorFlow would load, which double its time to start."""
    hidden = [name for name in _OPTIONAL_TO_TENSORFLOW if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
    for name in hidden:
        del sys.modules[name]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends this process.
    link, spool_file = TaskLink(socket.socket(fileno=int(sys.argv[1]))), int(sys.argv[2])
    starts: queue.SimpleQueue[Start] = queue.SimpleQueue()

    def deliver(message: Message | LinkLost) -> None:
        if not isinstance(message, Start):
            os._exit(1)
        starts.put(message)

    def tell(text: str = "", done: float | None = None) -> None:
        link.send(Progress(text, done))

    link.listen(deliver)

    try:
        with _quick_imports():
            import tensorflow as tf

        from nightgate_training.learning.task_main import perform
    except Exception as error:
        # The parent quotes the last line. TensorFlow's own last line is a link to its web site.
        cause = error.__context__ or error
        sys.exit(" ".join(f"{type(cause).__name__}: {cause}".split()))

    link.send(Ready())
    start = starts.get()
    try:
        if trained := perform(start, spool_file, tell):
            link.send(trained)
    except (NightgateError, OSError) as error:
        link.send(Failure(str(error), "input" if isinstance(error, InputError) else "model"))
    except Exception as error:
        is_lasting = (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError)
        is_passing = isinstance(error, tf.errors.OpError) and not isinstance(error, is_lasting)
        reason = " ".join(str(getattr(error, "message", error)).split())
        reason = reason if len(reason) < 700 else f"{reason[:200]} ... {reason[-500:]}"
        text = f"{start.task} failed with {type(error).__name__}: {reason}"
        link.send(Failure(text, "cluster" if is_passing else "model"))
    threading.Event().wait()  # Leaving first would look to the other tasks like a crash.


if __name__ == "__main__":
    main()
