"""Runs a command as a whole process, and says what it cost."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

NIGHTGATE = Path(sys.executable).with_name("nightgate")


@dataclass(frozen=True, order=True)
class Run:
    seconds: float
    cpu_seconds: float  # With its children's.
    megabytes: float  # The peak of its largest process.
    output: str


def measure(*command):
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{log.read()}{output.read()}")
        unit = 1 << (20 if sys.platform == "darwin" else 10)
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit, output.read())
