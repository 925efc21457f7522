"""What a model's callers have been sending lately, whichever version answered."""

import time
from collections import defaultdict

from nightgate_core.data.rows import row_count
from nightgate_core.gate.interface import Callers
from nightgate_serving.ipc.messages import LiveInputs, Observation, SampledRows
from nightgate_serving.monitoring.sample import MAX_BYTES, Latest, PeriodSample, SeenRows

_KEPT_REQUESTS, _KEPT_REQUEST_BYTES = 32, 8 << 20  # Of those that failed, and of intact ones.
_MAX_UNREPLAYED_SAMPLES, _MAX_UNREPLAYED_ROWS = 2000, 10_000
_NEW_FIELD_SECONDS = 10  # A new column counts as sent by all once every request has had it so long.


class Traffic:
    """A sample of the callers' rows and requests, and the ways in which they spell them."""

    def __init__(self) -> None:
        self._failed = Latest(_KEPT_REQUESTS, _KEPT_REQUEST_BYTES)
        self._intact = Latest(_KEPT_REQUESTS // 2, _KEPT_REQUEST_BYTES)
        self._samples: dict[str, PeriodSample] = defaultdict(PeriodSample)
        self._uses_names: dict[str, bool] = {}
        self._extras: dict[str, dict[frozenset[str], float]] = {}

    @property
    def signatures(self) -> list[str]:
        return list(self._uses_names)

    @property
    def inputs(self) -> LiveInputs:
        periods = [period for sample in self._samples.values() for period in sample.periods]
        return LiveInputs(periods, self._failed.samples[:], self._intact.samples[:])

    def add(self, seen: Observation, min_rows: int) -> None:
        name, now = seen.signature, time.monotonic()
        if seen.samples:
            self._samples[name].add([sampled for sampled, _ in seen.samples], now, min_rows)
        for request in seen.failed_requests:
            self._failed.add(request)
        if batch := batch_request(seen):
            self._intact.add(batch)
        if shapes := seen.request_shapes:
            is_named = any(shape.uses_names for shape in shapes)
            self._uses_names[name] = self._uses_names.get(name, False) or is_named
            earlier = self._extras.get(name, {}).items()
            recent = {fields: at for fields, at in earlier if now - at < _NEW_FIELD_SECONDS}
            self._extras[name] = recent | {shape.extra_fields: now for shape in shapes}

    def callers(self, signature: str) -> Callers:
        if signature not in self._uses_names:
            return Callers()
        extra_fields = frozenset.intersection(*self._extras[signature])
        return Callers(self._uses_names[signature], extra_fields)


def batch_request(seen: Observation) -> SampledRows | None:
    """The intact request, unless the sample already tries it as it came."""
    if not seen.intact:
        return None
    rows = row_count(
        {name: array.reshape(array.shape[1:]) for name, array in seen.intact.inputs.items()}
    )
    return seen.intact if rows and rows > 1 else None


class Unreplayed:
    """The rows and requests that have come since the live version was last replayed."""

    def __init__(self, earlier: list[list[SampledRows]]) -> None:
        """`earlier` periods show the replay what is usual before any new row can mislead it."""
        self._earlier, self._seen = earlier, SeenRows()
        self._rows = Latest(_MAX_UNREPLAYED_SAMPLES, MAX_BYTES, _MAX_UNREPLAYED_ROWS)
        self._failed = Latest(_KEPT_REQUESTS, _KEPT_REQUEST_BYTES)
        self._intact = Latest(_KEPT_REQUESTS // 2, _KEPT_REQUEST_BYTES)
        for period in earlier:
            for sampled in period:
                self._seen.admit(sampled)

    def __bool__(self) -> bool:
        return bool(
            self._earlier or self._rows.samples or self._failed.samples or self._intact.samples
        )

    def add(self, seen: Observation) -> None:
        """Only distinct rows count, so a caller who repeats a row changes nothing."""
        for sampled, _ in seen.samples:
            self._rows.add(sampled.only(self._seen.admit(sampled)))
        for request in seen.failed_requests:
            self._failed.add(request.only(self._seen.admit(request)))
        if (batch := batch_request(seen)) and len(self._seen.admit(batch)):
            self._intact.add(batch)

    def take(self) -> LiveInputs:
        if earlier := self._earlier:
            self._earlier = []
            return LiveInputs(earlier)
        by_signature = defaultdict(list)
        for sampled in self._rows.take():
            by_signature[sampled.signature].append(sampled)
        return LiveInputs(list(by_signature.values()), self._failed.take(), self._intact.take())
