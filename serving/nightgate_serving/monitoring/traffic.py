"""What a model's callers have been sending lately, whichever version answered."""

import math
import time
from collections import deque

from nightgate_core.data.rows import row_count
from nightgate_core.gate.interface import Callers
from nightgate_serving.ipc.messages import Observation, SampledRows
from nightgate_serving.monitoring.sample import Sample

_SAMPLE_ROWS = 2000
_MAX_DISPLACED_ROWS = 100  # By one worker's report, so the sample spans ten seconds or more.
_INTACT_REQUESTS = 16
_HABIT_SECONDS = 10  # A new column counts as sent by all once every request has had it this long.


class Traffic:
    def __init__(self) -> None:
        self.sample = Sample(_SAMPLE_ROWS)
        self.intact: deque[SampledRows] = deque(maxlen=_INTACT_REQUESTS)
        self._uses_names: dict[str, bool] = {}
        self._extras: dict[str, dict[frozenset[str], float]] = {}

    @property
    def signatures(self) -> list[str]:
        return list(self._uses_names)

    def add(self, seen: Observation) -> None:
        rows = sum(len(sampled) for sampled, _ in seen.samples)
        for sampled, _ in seen.samples:
            self.sample.add(sampled, math.ceil(_MAX_DISPLACED_ROWS * len(sampled) / rows))
        if request := batch_request(seen):
            self.intact.append(request)
        if not seen.request_shapes:
            return
        name, now = seen.signature, time.monotonic()
        named = any(request_shape.uses_names for request_shape in seen.request_shapes)
        self._uses_names[name] = self._uses_names.get(name, False) or named
        recent = {
            k: at for k, at in self._extras.get(name, {}).items() if now - at < _HABIT_SECONDS
        }
        self._extras[name] = recent | {
            request_shape.extra_fields: now for request_shape in seen.request_shapes
        }

    def callers(self, signature: str) -> Callers:
        if signature not in self._uses_names:
            return Callers()
        return Callers(
            self._uses_names[signature], frozenset.intersection(*self._extras[signature])
        )


def batch_request(seen: Observation) -> SampledRows | None:
    """The intact request, unless the sample already tries it as it came."""
    if not seen.intact:
        return None
    rows = row_count(
        {name: array.reshape(array.shape[1:]) for name, array in seen.intact.inputs.items()}
    )
    return seen.intact if rows and rows > 1 else None
