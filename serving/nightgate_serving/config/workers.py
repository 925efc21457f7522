"""Chooses the default number of workers: one for each CPU, as far as the memory allows."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from nightgate_core.buckets.connections import in_parallel
from nightgate_core.cpus import usable_cpus
from nightgate_core.errors import NightgateError
from nightgate_core.versions.locations import open_store
from nightgate_serving.config.models import STARTUP_DEADLINE_SECONDS, ModelConfig, configured_models
from nightgate_serving.config.settings import MEBIBYTE, Settings

# A process with TensorFlow and tiny models, and some room for the requests in hand.
_WORKER_BYTES = 200 * MEBIBYTE
_OTHER_BYTES = 400 * MEBIBYTE  # The master, the manager with its samples, and the checker.


def default_workers(settings: Settings) -> int:
    sizes = in_parallel(_served_sizes, configured_models(settings))
    return workers_that_fit(usable_cpus(), usable_memory(), sizes)


def workers_that_fit(cpus: int, memory: int, models: Sequence[Sequence[int]]) -> int:
    """`models` has the size on disk of each version that each model serves."""
    served = sum(map(sum, models))
    largest = max((size for sizes in models for size in sizes), default=0)
    # During a switch a worker holds the new version beside the old, and loading it takes as much
    # again. The checker holds both versions too, and loads them one at a time.
    each, others = _WORKER_BYTES + served + 2 * largest, _OTHER_BYTES + 3 * largest
    return max(1, min(cpus, (memory - others) // each))


def usable_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or its container's limit if that is less."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_memory_limits(root)])


def _memory_limits(root: Path) -> Iterator[int]:
    groups, own = root / "sys/fs/cgroup", Path()
    with contextlib.suppress(OSError):
        own = Path((root / "proc/self/cgroup").read_text().partition("0::/")[2].strip())
    files = [groups / folder / "memory.max" for folder in (own, *own.parents)]
    for file in (*files, groups / "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # With no limit, it says "max".
            yield int(file.read_text())


def _served_sizes(model: ModelConfig) -> list[int]:
    """An estimate: it does not ask which versions are sound, and what it cannot read is empty."""
    store, sizes = open_store(model.base, deadline_seconds=STARTUP_DEADLINE_SECONDS), []
    with contextlib.suppress(NightgateError):
        for number in model.selection.specific or store.scan().versions[: model.selection.latest]:
            sizes.append(sum(file.size for file in store.stamp(number).values()))
    return sizes
