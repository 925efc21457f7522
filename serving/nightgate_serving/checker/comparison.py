"""Runs the same live inputs on two versions, and lines their outputs up row by row."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic

import numpy as np

from nightgate_core.data.rows import join, row_count, row_form, take
from nightgate_core.data.saved_model import TensorSpec
from nightgate_core.data.tensors import NUMPY_TYPES, Array, Tensors, is_float
from nightgate_core.errors import Code, StatusError, invalid
from nightgate_core.gate.interface import renamed
from nightgate_core.gate.pairs import Pairs, as_cube, join_pairs
from nightgate_core.runtime.adapter import ModelAdapter
from nightgate_serving.ipc.messages import SampledRows

# A batch that is over this quickly touches little memory, so the next may be twice as large.
_QUICK_SECONDS, _MAX_BATCH_ROWS = 0.002, 1024
_MAX_OUTPUT_BYTES = 16 << 20  # Of both versions together, for one period.
_MAX_SECONDS_FOR_MIN_ROWS = 20
_RERUN_ROWS = 64  # A sampling model often gives the same answer twice for one row.
_KEPT_INPUT_ROWS = 500
# Of one request. So it takes several, and not one caller's mistake, to roll a version back.
_MAX_FAILED_ROWS, _MAX_INVALID_ROWS = 40, 10
_NODE = re.compile(r"\[\[\{*node ([\w/.\-]+)")


@dataclass
class Randomness:
    """Which of the incumbent's outputs differ from run to run. It is learned on the first rows."""

    outputs: set[str] = field(default_factory=set)
    rows_tried: int = 0


class Comparison:
    """Replays one signature. It runs batches no larger than the callers', unless they are quick."""

    def __init__(
        self, signature: str, candidate: ModelAdapter, incumbent: ModelAdapter, seen: Randomness
    ) -> None:
        self._signature, self._candidate, self._incumbent = signature, candidate, incumbent
        self._randomness = seen
        for adapter in (candidate, incumbent):  # Otherwise the first batch would seem slow.
            adapter.endpoint(signature).prepare()

    @property
    def reads_more(self) -> bool:
        """Whether the candidate takes inputs that the incumbent does not."""
        ours, theirs = (self._specs(adapter) for adapter in (self._candidate, self._incumbent))
        return not renamed(ours, theirs).keys() <= theirs.keys()

    def period(self, samples: Sequence[SampledRows], seconds: float, min_rows: int = 1) -> Pairs:
        """Leaves out the rows that there is no time or memory for."""
        started, rows, size = monotonic(), 0, 0
        parts: list[Pairs] = []
        for group in _alike(samples):
            done, batch_rows = 0, 1 if group.whole else group.batch_rows
            while done < len(group):
                allowed = seconds if rows >= min_rows else _MAX_SECONDS_FOR_MIN_ROWS
                if parts and (monotonic() - started > allowed or size > _MAX_OUTPUT_BYTES):
                    break
                batch, before = group.only(slice(done, done + batch_rows)), monotonic()
                parts.append(part := self._run_both(batch, is_timed=not parts))
                done, rows = done + len(batch), rows + len(batch)
                size += sum(a.nbytes for a in (*part.candidate.values(), *part.incumbent.values()))
                if monotonic() - before < 2 * _QUICK_SECONDS and not group.whole:
                    batch_rows = max(min(2 * batch_rows, _MAX_BATCH_ROWS), batch_rows)
            parts.append(Pairs({}, {}, inputs=take(group.inputs, slice(_KEPT_INPUT_ROWS))))
        return join_pairs(parts)

    def failed_request(self, request: SampledRows) -> Pairs:
        """Finds out whose fault it was that the live version failed on a request."""
        found = self._run_both(request, _MAX_FAILED_ROWS)
        return Pairs(
            {},
            {},
            failed=found.failed,
            failure=found.failure,
            failed_requests=min(found.failed, 1),
            rejected=min(found.rejected, _MAX_INVALID_ROWS),
            unanswered=min(found.unanswered, _MAX_INVALID_ROWS),
        )

    def intact_request(self, request: SampledRows) -> Pairs:
        """A model may take each row of a request, and yet fail on the request as it came."""
        inputs = _unstacked(request.inputs)
        try:
            theirs = self._run(self._incumbent, inputs)
        except StatusError:
            return Pairs({}, {})
        try:
            ours = self._run(self._candidate, inputs)
        except StatusError as error:
            return _one_failure(_cause(error))
        if row_count(inputs) == row_count(theirs) != row_count(ours):
            return _one_failure("a batch does not get one answer for each row")
        return Pairs({}, {})

    def _run_both(
        self, batch: SampledRows, max_failures: int = 200, *, is_timed: bool = False
    ) -> Pairs:
        """A batch that fails is halved until the rows at fault are alone, or enough are found."""
        parts, failures, waiting = [], 0, [batch]
        while waiting and failures < max_failures:
            rows = waiting.pop()
            parts.append(part := self._try_both(rows))
            if not part.answered and len(rows) > 1:
                parts.pop()
                waiting += [
                    rows.only(slice(len(rows) // 2, None)),
                    rows.only(slice(len(rows) // 2)),
                ]
            else:
                failures += not part.answered
        found = join_pairs(parts)
        if is_timed and len(parts) == 1 and found.answered:
            found = replace(found, seconds=self._confirm_times(batch, found.seconds))
        return replace(found, random=frozenset(self._randomness.outputs))

    def _try_both(self, rows: SampledRows) -> Pairs:
        try:
            theirs, their_seconds = self._answer(self._incumbent, rows)
        except StatusError as error:
            return Pairs({}, {}, unanswered=not _is_rejection(self._incumbent, error))
        self._note_randomness(rows, theirs)
        try:
            ours, seconds = self._answer(self._candidate, rows)
        except StatusError as error:
            if _is_rejection(self._candidate, error):
                return Pairs({}, {}, rejected=1)
            return _one_failure(_cause(error))
        needed = self._specs(self._candidate).keys()
        filled = self._candidate.with_missing({}, self._signature).keys()
        is_invented = bool(filled & (needed - rows.inputs.keys()))
        ours = renamed(ours, theirs)
        return Pairs(ours, theirs, is_invented=is_invented, seconds=(seconds, their_seconds))

    def _confirm_times(
        self, batch: SampledRows, first: tuple[float, float] | None
    ) -> tuple[float, float] | None:
        """A busy machine can stall any one run, so a slow one counts only as the best of three."""
        if first is None or first[0] < 2 * first[1]:
            return first
        again = (self._answer(self._candidate, batch)[1] for _ in range(2))
        return min(first[0], *again), first[1]

    def _note_randomness(self, rows: SampledRows, first: Tensors) -> None:
        seen = self._randomness
        if seen.rows_tried < _RERUN_ROWS:
            seen.rows_tried += len(rows)
            again = self._answer(self._incumbent, rows)[0]
            seen.outputs |= {name for name in first if not _same(first[name], again[name])}

    def _answer(self, adapter: ModelAdapter, rows: SampledRows) -> tuple[Tensors, float]:
        """Each output as [rows, positions, width], and the seconds that the run took."""
        started = monotonic()
        outputs = self._run(adapter, _unstacked(rows.inputs) if rows.whole else rows.inputs)
        seconds = monotonic() - started
        if rows.whole or (len(rows) == 1 and row_count(outputs) != 1):
            outputs = {name: array[None] for name, array in outputs.items()}
        elif row_count(outputs) != len(rows):
            raise StatusError(Code.FAILED_PRECONDITION, "The outputs are not rows.")
        return {name: as_cube(array) for name, array in outputs.items()}, seconds

    def _run(self, adapter: ModelAdapter, inputs: Tensors) -> Tensors:
        endpoint, specs = adapter.endpoint(self._signature), self._specs(adapter)
        inputs = endpoint.signature.defaults | renamed(inputs, specs)
        inputs = adapter.with_missing(inputs, self._signature)
        for alias, spec in specs.items():
            if alias not in inputs or inputs[alias].dtype != NUMPY_TYPES.get(spec.dtype):
                raise invalid("The inputs do not fit.")
        return endpoint.run(endpoint.encode({alias: inputs[alias] for alias in specs}))

    def _specs(self, adapter: ModelAdapter) -> dict[str, TensorSpec]:
        return adapter.endpoint(self._signature).signature.inputs


def _alike(samples: Sequence[SampledRows]) -> Iterator[SampledRows]:
    """Joins the samples whose rows have one form, shuffled so that any part is a fair part."""
    groups: dict[object, list[SampledRows]] = defaultdict(list)
    for sampled in samples:
        groups[sampled.whole, row_form(dict(sorted(sampled.inputs.items())))].append(sampled)
    for group in groups.values():
        inputs = join([sampled.inputs for sampled in group])
        joined = replace(group[0], inputs=inputs, batch_rows=max(s.batch_rows for s in group))
        yield joined.only(np.random.default_rng(0).permutation(len(joined)))


def _one_failure(cause: str) -> Pairs:
    return Pairs({}, {}, failed=1, failure=cause, failed_requests=1)


def _is_rejection(adapter: ModelAdapter, error: StatusError) -> bool:
    """A table export checks its inputs, and fails in this way only on a value that is not valid."""
    return adapter.takes_missing_values and error.code == Code.INVALID_ARGUMENT


def _unstacked(inputs: Tensors) -> Tensors:
    return {name: array.reshape(array.shape[1:]) for name, array in inputs.items()}


def _same(first: Array, second: Array) -> bool:
    if first.shape == second.shape and is_float(first.dtype):
        return np.allclose(first.astype(float), second.astype(float), rtol=1e-3, equal_nan=True)
    return np.array_equal(first, second)


def _cause(error: StatusError) -> str:
    """It goes into a decision on disk, so it leaves out the text, which may quote a live row."""
    node = _NODE.search(error.message)
    return error.code.name + (f" in {node[1]}" if node else "")
