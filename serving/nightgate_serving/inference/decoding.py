"""Decodes small requests on the event loop, and large ones on threads so that it keeps turning."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, Protocol, TypeVar

from nightgate_core.errors import Code, StatusError

P = ParamSpec("P")
T = TypeVar("T")

LARGE_BYTES = 256 << 10  # A few milliseconds of work.
EXAMPLE_EFFORT = 16  # A byte of examples takes about this many times the work of a byte of tensors.
_THREADS = 4  # They share one lock, so more would only hold more memory.


class Run(Protocol):
    """Does the heavy steps of a decoding, which must await nothing else."""

    def __call__(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]: ...


Decode = Callable[[Run], Coroutine[Any, Any, None]]


async def at_once(step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return step(*args, **kwargs)


class Decoders:
    def __init__(self, max_waiting_bytes: int) -> None:
        self._max_waiting_bytes = max_waiting_bytes
        self._threads = ThreadPoolExecutor(_THREADS)
        self._sizes: dict[asyncio.Task[None], int] = {}

    def start(self, decode: Decode, size: int, effort: int = 1) -> None:
        """`decode` deals with its own failures. Raises if too much is waiting already."""
        if size * effort <= LARGE_BYTES:
            next(decode(at_once).__await__(), None)
            return
        if sum(self._sizes.values()) > self._max_waiting_bytes:
            message = "Too many large requests are waiting at once. See --max-request-bytes."
            raise StatusError(Code.UNAVAILABLE, message)
        task = asyncio.create_task(decode(self._on_thread))
        self._sizes[task] = size
        task.add_done_callback(self._sizes.pop)

    def _on_thread(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        return asyncio.wrap_future(self._threads.submit(step, *args, **kwargs))
