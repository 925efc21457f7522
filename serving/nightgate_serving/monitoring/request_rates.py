"""Request rates and latencies over the last minute, from the workers' counters."""

import time
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from nightgate_serving.ipc.report import Load
from nightgate_serving.telemetry.counters import BUCKETS, read_totals
from nightgate_serving.telemetry.meters import UPSTREAM

SAMPLE_SECONDS = 10
_WINDOW_SECONDS = 60


class RequestRates:
    """Call `sample` every `SAMPLE_SECONDS`."""

    def __init__(self, counter_files: Sequence[int]) -> None:
        self._files = counter_files
        first = (time.monotonic(), read_totals(counter_files))
        self._samples = deque([first], maxlen=_WINDOW_SECONDS // SAMPLE_SECONDS)

    async def sample(self) -> None:
        self._samples.append((time.monotonic(), read_totals(self._files)))

    def by_model(self) -> dict[str, Load]:
        then, before = self._samples[0]
        seconds = max(time.monotonic() - then, 1.0)
        latencies = defaultdict(lambda: np.zeros(len(BUCKETS) + 1))  # type: ignore[var-annotated]
        failures: dict[str, float] = defaultdict(float)
        for series, cells in read_totals(self._files).items():
            name, labels, recent = series[0], dict(series[1]), cells - before.get(series, 0)
            if name == f"{UPSTREAM}request_latency":
                latencies[labels["model_name"]] += recent[:-1]
            elif name == f"{UPSTREAM}request_count" and labels["status"] != "OK":
                failures[labels["model_name"]] += float(recent[0])
        loads = {}
        for model in latencies.keys() | failures.keys():
            counts = latencies[model]
            total = float(counts.sum())
            places = counts.cumsum()[:-2].searchsorted([0.5 * total, 0.99 * total])
            p50, p99 = (round(BUCKETS[place] / 1000, 3) if total else None for place in places)
            loads[model] = Load(
                (total + failures[model]) / seconds, failures[model] / seconds, p50, p99
            )
        return loads
