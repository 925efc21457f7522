"""Queues the calls that ask one version for explanations, apart from those for predictions."""

from collections.abc import Callable
from time import monotonic

import numpy as np

from nightgate_core.data.rows import row_count
from nightgate_core.data.tensors import Tensors
from nightgate_core.errors import InputError, invalid
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_core.runtime.explanations import Explainer, Explanations, cannot_explain
from nightgate_proto.tensor_pb2 import DT_STRING
from nightgate_serving.inference.batch_queue import BatchQueue
from nightgate_serving.inference.call import BatchCodec, Call, Decoded, Source, expired
from nightgate_serving.inference.context import WorkerContext
from nightgate_serving.ipc.messages import RequestShape
from nightgate_serving.statuses import too_large

_CODEC = BatchCodec()


class ExplainQueue:
    """Has the deadlines and overload limits of any queue, but no observer and no row counters.

    So neither a caller's rows nor the invented ones become evidence for the gate.
    """

    def __init__(
        self, model: str, version: int, adapter: ModelAdapter, shared: WorkerContext
    ) -> None:
        self.explainer, self.endpoint = Explainer(adapter), adapter.endpoint()
        inputs = self.endpoint.signature.inputs
        self._is_by_name = inputs.keys() == set(self.explainer.columns)
        if not self._is_by_name and any(spec.dtype == DT_STRING for spec in inputs.values()):
            raise cannot_explain("its requests are not columns. Use `nightgate predict --explain`")
        unread = memoryview(bytearray(8)).cast("d")
        source = Source(model, version, "explain", None, unread, unread, unread)
        self.queue = BatchQueue(source, self.endpoint, shared, runs_on_loop=False)
        self._max_bytes = shared.settings.max_tensor_bytes

    def submit(
        self, call: Call, inputs: Tensors, write: Callable[[Tensors, Explanations], bytes]
    ) -> None:
        """`write` gets the model's outputs and the reasons for them, and gives the answer."""
        feed = self.endpoint.encode(inputs)
        if not feed.rows:
            raise invalid("An explanation needs rows: at least one, and as many in every input.")
        columns = self._columns(feed.inputs())
        size = _size(columns)
        if (invented := size * self.explainer.invented_rows) > self._max_bytes:
            what = f"The size of the rows that are invented to explain {feed.rows:,} row(s)"
            raise too_large(what, invented, self._max_bytes, "--max-tensor-bytes")

        def check() -> None:
            if call.outcome is not None or call.deadline < monotonic():
                raise expired()

        def encode(outputs: Tensors) -> bytes:
            try:
                return write(outputs, self.explainer.explain(columns, outputs, check))
            except InputError as error:  # Another trainer's model may refuse an invented row.
                raise invalid(f"The rows cannot be explained. {error}") from error

        call.bytes = max(call.bytes, size)
        self.queue.submit_payload(
            call, _CODEC, Decoded(feed, encode, RequestShape()), feed.rows, None
        )

    def _columns(self, inputs: Tensors) -> Tensors:
        """The request as the table's columns, which a model may take side by side in one input."""
        columns, rows = self.explainer.schema.columns, row_count(inputs) or 0
        widths = [column.width or 1 for column in columns]
        if self._is_by_name:
            parts = [inputs[column.name].reshape(rows, -1) for column in columns]
        else:
            matrix = next(iter(inputs.values())).reshape(rows, -1)
            parts = np.split(matrix, np.cumsum(widths)[:-1], axis=1)
        if [part.shape[1] for part in parts] != widths:
            raise invalid(f"Each row needs {sum(widths)} value(s), as the model's table had.")
        pairs = zip(columns, parts, strict=True)
        return {column.name: part if column.width else part[:, 0] for column, part in pairs}


def _size(columns: Tensors) -> int:
    """Text counts in full, because TensorFlow gets a copy for each invented row."""
    texts = (cells.ravel().tolist() for cells in columns.values() if cells.dtype.hasobject)
    return sum(cells.nbytes for cells in columns.values()) + sum(sum(map(len, t)) for t in texts)
