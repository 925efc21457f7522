"""Summarises a signature's live outputs, many batches at a time, and has its inputs sampled."""

from collections import defaultdict

import numpy as np

from nightgate_core.data.rows import row_count, stacked, take
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.gate.pairs import as_cube, join_outputs
from nightgate_core.gate.roles import infer_role
from nightgate_core.runtime.feed import Feed
from nightgate_core.statistics.sketch import Sketch, merge_into, series
from nightgate_serving.ipc.messages import Observation, RequestShape, SampledRows
from nightgate_serving.monitoring.sampler import Sampler

_MAX_INTACT_BYTES = 1 << 20
_MAX_PENDING_BYTES = 256 << 10  # Sketching more at once would hold up callers.
_MAX_PENDING_BATCHES = 128  # They are then joined, since each small array is mostly overhead.
_MAX_REQUEST_SHAPES = 64
_ROLE_ROWS = 100  # The first rows, from which the outputs' roles are inferred.


class Observer:
    """Runs in a worker, for one signature. The manager collects what it saw twice a second."""

    def __init__(
        self,
        model: str,
        version: int,
        signature: str,
        columns: tuple[str, ...],
        *,
        has_independent_rows: bool,
        schema: Schema | None = None,
    ) -> None:
        self._subject = (model, version, signature)
        self._prefix = "" if signature == DEFAULT_SIGNATURE else f"{signature}/"
        self._has_independent_rows, self._columns = has_independent_rows, columns
        self._seen = Observation(*self._subject)
        self._sampler = Sampler(signature, columns)
        # Each output's batches, by its name and the shape of a row.
        self._pending: dict[tuple[str, tuple[int, ...]], list[Array]] = defaultdict(list)
        self._pending_bytes = 0
        self._latest_feed: Feed | None = None
        self._schema, self._role_rows_left = schema, _ROLE_ROWS
        self._first_outputs: list[Tensors] = []

    def note(self, request_shape: RequestShape) -> None:
        request_shapes = self._seen.request_shapes
        if request_shape not in request_shapes:
            has_room = len(request_shapes) < _MAX_REQUEST_SHAPES
            request_shapes.add(request_shape if has_room else RequestShape())

    def answered(self, feed: Feed, outputs: Tensors, size: int) -> None:
        """`size` is the requests' bytes."""
        rows = feed.rows
        whole = not (self._has_independent_rows or (rows and rows == row_count(outputs)))
        if size <= _MAX_INTACT_BYTES and not self._has_independent_rows:
            self._latest_feed = feed
        if self._role_rows_left > 0:
            self._keep_for_roles(stacked(outputs) if whole else outputs)
        numbers = {name: array for name, array in outputs.items() if not array.dtype.hasobject}
        if whole:
            feed, numbers, rows = feed.stacked(), stacked(numbers), 1
        if feed and rows:
            self._sampler.offer(feed, numbers, rows, size, whole=whole)
        for name, array in numbers.items():
            parts = self._pending[name, array.shape[1:]]
            parts.append(array)
            if len(parts) == _MAX_PENDING_BATCHES:
                parts[:] = [np.concatenate(parts)]
            self._pending_bytes += array.nbytes
        if self._pending_bytes > _MAX_PENDING_BYTES:
            self._sketch()

    def failed(self, feed: Feed) -> None:
        self._sampler.offer_failure(feed)

    def collect(self) -> Observation | None:
        self._sketch()
        seen, self._seen = self._seen, Observation(*self._subject)
        seen.pickled_samples = self._sampler.collect()
        seen.failed_requests = self._sampler.take_failed()
        if self._first_outputs and seen.request_shapes:
            seen.roles = {
                self._prefix + name: infer_role(name, cube, self._schema)
                for name, cube in join_outputs(self._first_outputs).items()
            }
            self._first_outputs = self._first_outputs if self._role_rows_left > 0 else []
        if self._latest_feed:
            seen.intact = SampledRows(
                seen.signature, stacked(self._latest_feed.inputs()), whole=True
            )
            self._latest_feed = None
        return seen if seen.request_shapes or seen.pickled_samples or seen.sketches else None

    def _keep_for_roles(self, outputs: Tensors) -> None:
        first = take(outputs, slice(self._role_rows_left))
        kept = self._first_outputs
        if (rows := row_count(first)) and (not kept or kept[0].keys() == first.keys()):
            kept.append({name: as_cube(array).copy() for name, array in first.items()})
        self._role_rows_left -= rows or 1

    def _sketch(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, defaultdict(list), 0
        for (output, _), parts in pending.items():
            columns = series({output: np.concatenate(parts)}, self._columns)
            sketches = {self._prefix + name: Sketch(values) for name, values in columns.items()}
            merge_into(self._seen.sketches, sketches)
