"""Finds out which version a worker was running when a fatal signal ended it.

A crashed worker can report nothing, so it keeps a mapped count of the runs under way for each
version, and `faulthandler` leaves a mark. A worker that was killed leaves no mark, and blames none.
"""

import contextlib
import faulthandler
import os
import shutil
from pathlib import Path

from nightgate_serving.telemetry.counters import Counters, read_totals

_MARK, _RUNS = "fatal", "runs"


def leave_trail(folder: Path) -> Counters:
    """Call it in a worker. Count runs with `counter("runs", model=NAME, version=NUMBER)`."""
    (own := folder / str(os.getpid())).mkdir(parents=True, exist_ok=True)
    faulthandler.enable(os.open(own / _MARK, os.O_WRONLY | os.O_CREAT), all_threads=False)
    return Counters(os.open(own / _RUNS, os.O_RDWR | os.O_CREAT | os.O_TRUNC))


def crashed_version(folder: Path, pid: int) -> tuple[str, int] | None:
    """Call it once the worker is gone. If several versions were running, none is blamed."""
    own, running = folder / str(pid), []
    with contextlib.suppress(OSError):
        if (own / _MARK).stat().st_size:
            with (own / _RUNS).open("rb") as file:
                totals = read_totals([file.fileno()])
            running = [dict(labels) for (_, labels), runs in totals.items() if runs[0] > 0]
    shutil.rmtree(own, ignore_errors=True)
    return (running[0]["model"], int(running[0]["version"])) if len(running) == 1 else None
