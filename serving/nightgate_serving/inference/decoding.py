"""Decodes small requests on the event loop, and large ones on threads so that it keeps turning."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any, ParamSpec, Protocol, TypeVar

from nightgate_core.errors import Code, StatusError
from nightgate_serving.inference.buffers import Buffers
from nightgate_serving.inference.call import Call, expired

P = ParamSpec("P")
T = TypeVar("T")

LARGE_BYTES = 256 << 10  # A few milliseconds of work.
EXAMPLE_EFFORT = 16  # A byte of examples takes about this many times the work of a byte of tensors.
_THREADS = 4  # They share one lock, so more would only hold more memory.


class Run(Protocol):
    """Does one heavy step of a decoding. A decoding must await nothing else."""

    def __call__(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]: ...


Decode = Callable[[Run], Coroutine[Any, Any, None]]


async def _at_once(step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return step(*args, **kwargs)


class Decoders:
    """Runs a protocol's decoding, which is written once as a coroutine, in the right place."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._threads = ThreadPoolExecutor(_THREADS)
        self._under_way: dict[asyncio.Task[None], float] = {}  # With when each call arrived.

    def start(self, call: Call, decode: Decode, effort: int = 1) -> None:
        """`decode` ends by submitting the call to a queue. Whatever it raises fails the call."""
        try:
            if call.bytes * effort <= LARGE_BYTES:
                next(decode(_at_once).__await__(), None)
                return
            self._check_room(call)
        except Exception as error:
            call.fail(error)
            return
        self._buffers.request_bytes += call.bytes
        task = asyncio.create_task(self._decode_on_threads(call, decode, call.bytes))
        self._under_way[task] = call.started
        task.add_done_callback(self._under_way.pop)

    def _check_room(self, call: Call) -> None:
        self._buffers.check_requests()
        if len(self._under_way) > _THREADS:
            # The call would wait about as long as the oldest has, and the model needs time too.
            waited = call.started - next(iter(self._under_way.values()))
            if waited > (call.deadline - call.started) / 2:
                message = "The server is overloaded with large requests. Try again shortly."
                raise StatusError(Code.UNAVAILABLE, message)

    async def _decode_on_threads(self, call: Call, decode: Decode, size: int) -> None:
        try:
            await decode(functools.partial(self._on_thread, call))
        except Exception as error:
            call.fail(error)
        finally:
            self._buffers.request_bytes -= size

    def _on_thread(self, call: Call, step: Callable[..., T], *args: Any) -> Awaitable[T]:
        def run() -> T:
            if call.outcome is not None or call.deadline < monotonic():
                raise expired()
            return step(*args)

        return asyncio.wrap_future(self._threads.submit(run))
