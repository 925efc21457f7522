"""How many processors this process may really use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([visible or 1, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """A container sees all of its host's processors, and its control group limits its time."""
    groups = root / "sys/fs/cgroup"
    own = ""
    with contextlib.suppress(OSError):
        own = (root / "proc/self/cgroup").read_text().partition("0::/")[2].strip()
    for folder in (groups / own, *(groups / parent for parent in Path(own).parents)):
        with contextlib.suppress(OSError, ValueError):
            quota, period = (folder / "cpu.max").read_text().split()
            yield int(quota) / int(period)
    with contextlib.suppress(OSError, ValueError):
        quota, period = ((groups / f"cpu/cpu.cfs_{n}_us").read_text() for n in ("quota", "period"))
        if int(quota) > 0:
            yield int(quota) / int(period)
