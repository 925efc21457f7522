"""Records what a model with an id column answered, for `nightgate outcomes` to join labels to.

A call pays only for adding to two lists. Ids are hashed many at a time, and each model has a thread
that writes to its store, so storage that is slow, full or gone never holds up or fails a call.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from nightgate_core.buckets.paths import Location
from nightgate_core.data.row_ids import NO_ID, hash_ids
from nightgate_core.data.schema import PREDICTION_OUTPUT, PROBABILITIES_OUTPUT, Schema
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.errors import NightgateError
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.versions.answers import AnswerBlock
from nightgate_core.versions.locations import open_store
from nightgate_serving.telemetry import logs
from nightgate_serving.telemetry.counters import Counters

_WRITE_SECONDS = 1.0  # A worker that is killed loses about this much.
# Hashing this many holds up the loop for under a millisecond. The bytes are those of the requests.
_BLOCK_ROWS, _BLOCK_BYTES = 4096, 8 << 20
_MAX_WAITING_BYTES = 32 << 20  # For each model: two million answers of a two-class one.
_MAX_SLOWDOWN = 32  # About five minutes between tries, in a bucket.
_BYTES_A_BLOCK = 300  # What even an empty one takes.


class VersionAnswers:
    """Gathers one version's answers into blocks. Use it on the event loop only."""

    def __init__(self, id_column: str, version: int, schema: Schema, writer: "_Writer") -> None:
        self.id_column = id_column
        self._version, self._schema, self._writer = version, schema, writer
        self._output = PROBABILITIES_OUTPUT if schema.classes else PREDICTION_OUTPUT
        self._ids: list[Any] = []
        self._predictions: list[Array] = []
        self._bytes = 0

    def add(self, ids: Sequence[Any], outputs: Tensors, request_bytes: int) -> None:
        predictions = outputs.get(self._output)  # A gRPC caller may have asked for the class alone.
        if predictions is not None and len(predictions) == len(ids):
            self._ids += ids
            self._predictions.append(predictions)
            self._bytes += request_bytes
            self._writer.unsealed.add(self)
            if len(self._ids) >= _BLOCK_ROWS or self._bytes > _BLOCK_BYTES:
                self.seal()

    def seal(self) -> None:
        ids, parts = self._ids, self._predictions
        self._ids, self._predictions, self._bytes = [], [], 0
        self._writer.unsealed.discard(self)
        hashes, predictions = hash_ids(ids), np.concatenate(parts, dtype="<f4")
        if not (has_id := hashes != NO_ID).all():
            hashes, predictions = hashes[has_id], predictions[has_id]
        if len(hashes):
            about = time.time(), self._version, self._schema.labels, self._schema.classes
            content = hashes.astype("<u8", copy=False).tobytes(), predictions.tobytes()
            self._writer.offer(AnswerBlock(*about, *content))


class _Writer:
    """Takes one model's blocks to its store. While that fails, they wait, up to a limit."""

    def __init__(self, model: str, base: Location, counters: Counters) -> None:
        self.unsealed: set[VersionAnswers] = set()
        self._model, self._store = model, open_store(base)
        self._lost = counters.counter("nightgate_answers_lost_total", model=model)
        self._waiting: deque[AnswerBlock] = deque()
        self._offered_bytes = self._written_bytes = 0  # Each has one writer, so needs no lock.
        self._is_due, self._is_closing = threading.Event(), threading.Event()
        self._is_failing = False
        self.thread = threading.Thread(target=self._write_all, daemon=True)
        self.thread.start()
        self._tick()

    def offer(self, block: AnswerBlock) -> None:
        if self._offered_bytes - self._written_bytes > _MAX_WAITING_BYTES:
            self._lost[0] += len(block.ids) // 8
        else:
            self._offered_bytes += _size(block)
            self._waiting.append(block)

    def flush(self, *, is_last: bool = False) -> None:
        for answers in list(self.unsealed):
            answers.seal()
        if is_last:
            self._is_closing.set()
        if self._waiting or is_last:
            self._is_due.set()

    def _tick(self) -> None:
        asyncio.get_running_loop().call_later(_WRITE_SECONDS, self._tick)
        self.flush()

    def _write_all(self) -> None:
        is_last, slowdown = False, 1
        while not is_last:
            self._is_due.wait()
            self._is_due.clear()
            is_last = self._is_closing.is_set()
            if self._waiting:
                self._write(list(self._waiting.copy()))
                # Each try sends all that waits, and a read-only replica's tries always fail.
                slowdown = min(2 * slowdown, _MAX_SLOWDOWN) if self._is_failing else 1
                self._is_closing.wait(slowdown * self._store.pace.answer_seconds)

    def _write(self, blocks: list[AnswerBlock]) -> None:
        try:
            self._store.record_answers(blocks)
        except NightgateError as error:
            if not self._is_failing:
                text = f"{self._model}: its answers cannot be recorded for `outcomes`. {error}"
                logs.warning(text, event="answers_unrecorded", model=self._model)
            self._is_failing = True
            return
        self._is_failing = False
        self._written_bytes += sum(_size(self._waiting.popleft()) for _ in blocks)


def _size(block: AnswerBlock) -> int:
    return len(block.ids) + len(block.predictions) + _BYTES_A_BLOCK


class AnswerLog:
    """A worker's writers. It starts none until a model with an id column is called."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._writers: dict[tuple[str, Location], _Writer] = {}

    def of_version(
        self, model: str, base: Location, version: int, adapter: ModelAdapter
    ) -> VersionAnswers | None:
        if not (adapter.id_column and adapter.manifest):
            return None
        if (model, base) not in self._writers:
            self._writers[model, base] = _Writer(model, base, self._counters)
        return VersionAnswers(
            adapter.id_column, version, adapter.manifest.schema, self._writers[model, base]
        )

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for writer in self._writers.values():
            writer.flush(is_last=True)
        for writer in self._writers.values():
            writer.thread.join(max(deadline - time.monotonic(), 0))
