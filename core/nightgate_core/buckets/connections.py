"""This process's connection to each bucket, and a way to send many requests at once.

obstore's threads do not survive a fork, so a process that will fork must send no request.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from nightgate_core.buckets.failures import BucketRefusal, explain
from nightgate_core.errors import Code

if TYPE_CHECKING:
    from nightgate_core.buckets.clouds import Client

T = TypeVar("T")
R = TypeVar("R")

# A wrong endpoint is named quickly, but a night's work is worth waiting for. The longer time is
# within a command's deadline.
RETRY_SECONDS, PATIENT_RETRY_SECONDS = 2.0, 45.0
_PARALLEL_REQUESTS = 12


class Connection:
    """Sends the requests to one bucket."""

    def __init__(self, scheme: str, bucket: str) -> None:
        self._patient_blocks: list[None] = []
        self._scheme, self._bucket = scheme, bucket
        self._is_down = False  # One outage is waited for once, and not by each step of clean-up.
        self._clients: dict[float, Client] = {}

    @contextlib.contextmanager
    def patiently(self) -> Iterator[None]:
        """For a block in which a failed request would lose much work."""
        self._patient_blocks.append(None)
        try:
            yield
        finally:
            self._patient_blocks.pop()

    @contextlib.contextmanager
    def request(self, url: str) -> Iterator["Client"]:
        """Failures inside the block are explained as those of `url`."""
        is_patient = self._patient_blocks and not self._is_down
        client = self._client(PATIENT_RETRY_SECONDS if is_patient else RETRY_SECONDS)
        try:
            yield client
        except BaseException as error:
            # A panic in obstore is no `Exception`. A local file's error has an `errno`.
            is_missing = isinstance(error, FileNotFoundError) and error.errno is None
            is_obstores = type(error).__module__.startswith(("obstore", "pyo3"))
            if not (is_missing or is_obstores or isinstance(error, NotImplementedError)):
                raise
            failure = explain(error, url)
            self._is_down = getattr(failure, "code", None) == Code.UNAVAILABLE
            raise failure from None
        self._is_down = False

    def _client(self, retry_seconds: float) -> "Client":
        if retry_seconds not in self._clients:
            try:
                from nightgate_core.buckets.clouds import connect
            except ImportError:
                raise BucketRefusal(
                    Code.FAILED_PRECONDITION,
                    f"{self._scheme}:// needs the extra nightgate[cloud]. In nightgate's source "
                    "folder, run: pip install '.[cloud]'",
                ) from None
            self._clients[retry_seconds] = connect(self._scheme, self._bucket, retry_seconds)
        return self._clients[retry_seconds]


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results in order. After a failure no more work starts, and the first one is raised."""
    waiting = list(enumerate(items))[::-1]
    if len(waiting) < 2:
        return [work(item) for _, item in waiting]
    results: dict[int, R] = {}
    failures: list[BaseException] = []

    def run() -> None:
        while not failures:
            try:
                place, item = waiting.pop()
            except IndexError:
                return
            try:
                results[place] = work(item)
            except BaseException as error:
                failures.append(error)

    # Unlike an executor's threads, these do not keep an interrupted command from exiting.
    count = min(len(waiting), _PARALLEL_REQUESTS)
    threads = [threading.Thread(target=run, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    return [results[place] for place in sorted(results)]
