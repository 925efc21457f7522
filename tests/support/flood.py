"""Callers that keep to a fixed rate however the server copes, as a crowd of users does."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

import grpc
import uvloop

_PREDICT = "/tensorflow.serving.PredictionService/Predict"
_TICK_SECONDS = 0.002


@dataclass
class Outcomes:
    """Each call is "answered", "refused", "late" or named after its error."""

    counts: Counter = field(default_factory=Counter)
    refusal_seconds: list = field(default_factory=list)

    def add(self, outcome, started):
        self.counts[outcome] += 1
        if outcome == "refused":
            self.refusal_seconds.append(time.monotonic() - started)


def flood_http(port, request, rate, seconds, timeout):
    """`request` is the bytes to send. A caller that times out hangs up, as HTTP clients do."""

    async def call(idle):
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"Content-Length: ")[2].split()[0]))
        except BaseException:
            writer.close()
            raise
        idle.append((reader, writer))
        return {b"200": "answered", b"503": "refused", b"504": "late"}.get(head[9:12], head[9:12])

    async def timed(idle):
        try:
            return await asyncio.wait_for(call(idle), timeout)
        except TimeoutError:
            return "late"
        except (OSError, EOFError) as error:
            return type(error).__name__

    async def run():
        idle = []
        outcomes = await _at_rate(lambda: timed(idle), rate, seconds)
        for _, writer in idle:
            writer.close()
        return outcomes

    return uvloop.run(run())


def flood_grpc(address, message, rate, seconds, timeout):
    names = {"UNAVAILABLE": "refused", "DEADLINE_EXCEEDED": "late"}

    async def call(predict):
        try:
            await predict(message, timeout=timeout)
        except grpc.RpcError as error:
            return names.get(error.code().name, error.code().name)
        return "answered"

    async def run():
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            await channel.channel_ready()
            predict = channel.unary_unary(_PREDICT)
            return await _at_rate(lambda: call(predict), rate, seconds)

    return uvloop.run(run())


async def _at_rate(call, rate, seconds):
    async def one():
        started = time.monotonic()
        outcomes.add(await call(), started)

    outcomes, sent, began = Outcomes(), 0, time.monotonic()
    async with asyncio.TaskGroup() as calls:
        while (elapsed := time.monotonic() - began) < seconds:
            while sent < rate * elapsed:
                calls.create_task(one())
                sent += 1
            await asyncio.sleep(_TICK_SECONDS)
    return outcomes
