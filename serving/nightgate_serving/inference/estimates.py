"""What a backlog learns about its model and its callers, in order to forecast a call's fate."""

import math
import statistics
from collections import deque

_RUNS_KEPT = 5  # Their median ignores one or two odd runs, and follows a real change within three.
_SIZES_AN_OCTAVE = 4  # Sizes within a fifth of each other count as the same.
_MEMORY_SECONDS = 30.0  # An estimate that keeps all such calls out must not last for ever.

_MIN_DEPARTURES, _DEPARTURES_KEPT = 3, 32
_DEPARTURE_WINDOW_SECONDS = 1.0
# A client that exits drops all its calls within this time, even on a busy host. That says nothing
# about its timeout.
_ONE_MOMENT_SECONDS = 0.5
_PATIENCE_SECONDS = 10.0  # After this long with no departures, callers are taken to be patient.


class RunTimes:
    """How long a batch of a given size has lately taken."""

    def __init__(self) -> None:
        self._runs: dict[int, deque[float]] = {}
        self._typical: dict[int, tuple[float, float]] = {}  # Seconds, and when they were measured.

    def add(self, size: int, seconds: float, now: float) -> None:
        runs = self._runs.setdefault(step := _step(size), deque(maxlen=_RUNS_KEPT))
        runs.append(seconds)
        self._typical[step] = statistics.median_low(runs), now

    def scale(self, factor: float) -> None:
        """For when runs are about to have the processor more to themselves."""
        for step, (seconds, measured) in self._typical.items():
            self._typical[step] = seconds * factor, measured
            self._runs[step] = deque([seconds * factor], _RUNS_KEPT)

    def expect(self, size: float, now: float) -> float:
        """A size that was not seen is taken to be as quick as the next smaller, so it is tried."""
        step, typical = _step(size), self._typical
        while typical:
            if step not in typical:
                # Requests that are a little smaller than all the others are no quicker.
                step = max((s for s in typical if s < step), default=step + 1)
            if step not in typical:
                break
            if now - typical[step][1] < _MEMORY_SECONDS:
                return typical[step][0]
            del typical[step], self._runs[step]
        return 0.0


def _step(size: float) -> int:
    return int(_SIZES_AN_OCTAVE * math.log2(size + 1))


class Patience:
    """How long callers wait who state no deadline, judged by those who hang up.

    An HTTP client's timeout is not in its request. It shows only when the client disconnects.
    A few impatient callers among many who wait change nothing, and nor do many who leave at once.
    """

    def __init__(self) -> None:
        self.answered = 0  # The queue adds to this.
        self._waits: deque[float] = deque(maxlen=_DEPARTURES_KEPT)
        self._departures = 0
        self._first = self._latest = self._until = -math.inf
        self._seconds = math.inf

    def seconds(self, now: float) -> float:
        return self._seconds if now < self._until else math.inf

    def add_departure(self, waited: float, now: float) -> None:
        if now - self._latest > _DEPARTURE_WINDOW_SECONDS + waited:
            self._waits.clear()
            self._departures, self.answered, self._first = 0, 0, now
        self._latest = now
        self._waits.append(waited)
        self._departures += 1
        if self.answered > 3 * _DEPARTURES_KEPT:  # Long ago counts for less than just now.
            self._departures, self.answered = self._departures // 2, self.answered // 2
        goes_on = self._departures >= _MIN_DEPARTURES and now - self._first > _ONE_MOMENT_SECONDS
        if goes_on and 3 * self._departures > self.answered:
            self._seconds, self._until = statistics.median(self._waits), now + _PATIENCE_SECONDS


class ThreadLimit:
    """How many batches may run at once. It falls when they only slow each other down."""

    def __init__(self, most: int) -> None:
        self._most = self._lowered_to = most
        self.lowered_at, self._regain_seconds = 0.0, 1.0

    def at(self, now: float) -> int:
        regained = int((now - self.lowered_at) / self._regain_seconds)
        return min(self._most, self._lowered_to + regained)

    def lower(self, running: int, run_seconds: float, now: float) -> None:
        """A thread comes back each time that a few runs have had the chance to show the effect."""
        self._regain_seconds = max(4 * run_seconds, 1.0)
        self._lowered_to, self.lowered_at = max(running // 2, 1), now
