"""Runs the same live inputs on two versions, and lines their outputs up row by row."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from time import monotonic

import numpy as np

from nightgate_core.data.rows import join, row_count, take
from nightgate_core.data.tensors import NUMPY_TYPES, Array, Tensors, is_float
from nightgate_core.errors import StatusError, invalid
from nightgate_core.gate.interface import renamed
from nightgate_core.gate.replay import Pairs
from nightgate_core.gate.rollback import join_pairs
from nightgate_serving.inference.servable import Servable
from nightgate_serving.ipc.messages import SampledRows

_FIRST_CHUNK_ROWS, _MAX_CHUNK_ROWS = 32, 1024
_PURSUIT_SECONDS = 2.0
_MAX_WIDTH, _CONDENSED_WIDTH = 2048, 64
_NODE = re.compile(r"\[\[\{*node ([\w/.\-]+)")

Part = tuple[Array, Tensors]  # Row numbers, and each output as a [rows, values] table.


class Comparison:
    """For one signature. It remembers what it has learned about the outputs."""

    def __init__(self, signature: str, candidate: Servable, incumbent: Servable) -> None:
        self._signature, self._candidate, self._incumbent = signature, candidate, incumbent
        self._widths: dict[tuple[bool, str], int] = {}
        self.condensed: set[str] = set()  # Outputs too wide to keep, or of varying width.
        self._random: set[str] | None = None

    def pairs(
        self,
        samples: Iterable[SampledRows],
        intact: Iterable[SampledRows],
        seconds: float,
        enough_failures: int,
    ) -> Pairs:
        """Leaves out the rows that there is no time for."""
        started, rows, failures = None, 0, 0
        runs = []
        for chunk in _chunks(samples):
            # Failing rows are slow to single out, and are the very evidence that is wanted.
            allowed = max(seconds, _PURSUIT_SECONDS) if 0 < failures < enough_failures else seconds
            if started and rows >= _FIRST_CHUNK_ROWS and monotonic() - started > allowed:
                break
            runs.append(self._run_both(chunk))
            rows, failures = rows + len(chunk), failures + len(runs[-1][2])
            started = started or monotonic()  # The first run may include preparing the graph.
        for ours, theirs, _ in runs:
            self._note_widths(ours, is_candidate=True)
            self._note_widths(theirs, is_candidate=False)
        return join_pairs([*(self._line_up(*run) for run in runs), *map(self._try_intact, intact)])

    def _run_both(self, chunk: SampledRows) -> tuple[list[Part], list[Part], list[str]]:
        failures: list[str] = []
        theirs = list(self._answer(self._incumbent, chunk, np.arange(len(chunk)), []))
        if not theirs:
            return [], [], []
        if self._random is None:
            rows, first = theirs[0]
            again = next(self._answer(self._incumbent, chunk, rows, []), theirs[0])[1]
            self._random = {name for name in first if not _same(first[name], again[name])}
        answered = np.concatenate([rows for rows, _ in theirs])
        ours = self._answer(self._candidate, chunk, answered, failures)
        return [(rows, renamed(outputs, theirs[0][1])) for rows, outputs in ours], theirs, failures

    def _answer(
        self, servable: Servable, chunk: SampledRows, rows: Array, failures: list[str]
    ) -> Iterator[Part]:
        """Halves a batch that fails, until the rows at fault are alone."""
        if len(rows) == 1 or not chunk.whole:
            inputs = take(chunk.inputs, rows)
            try:
                outputs = self._run(servable, _unstacked(inputs) if chunk.whole else inputs)
            except StatusError as error:
                if len(rows) == 1:
                    failures.append(_cause(error))
                    return
            else:
                if len(rows) in (1, row_count(outputs)):
                    yield (
                        rows,
                        {k: a.reshape(len(rows), a.size // len(rows)) for k, a in outputs.items()},
                    )
                    return
        for half in np.array_split(rows, 2):
            yield from self._answer(servable, chunk, half, failures)

    def _run(self, servable: Servable, inputs: Tensors) -> Tensors:
        endpoint = servable.adapter.endpoint(self._signature)
        specs = endpoint.signature.inputs
        inputs = endpoint.signature.defaults | renamed(inputs, specs)
        # A column that only one of the versions has is, to that one, a missing value.
        inputs = servable.adapter.with_missing(inputs, self._signature)
        for alias, spec in specs.items():
            if alias not in inputs or inputs[alias].dtype != NUMPY_TYPES.get(spec.dtype):
                raise invalid("The inputs do not fit.")
        return endpoint.run(endpoint.encode({alias: inputs[alias] for alias in specs}))

    def _try_intact(self, request: SampledRows) -> Pairs:
        inputs = _unstacked(request.inputs)
        try:
            theirs = self._run(self._incumbent, inputs)
        except StatusError:
            return Pairs({}, {})
        try:
            ours = self._run(self._candidate, inputs)
        except StatusError as error:
            return Pairs({}, {}, 1, _cause(error))
        if row_count(inputs) == row_count(theirs) != row_count(ours):
            return Pairs({}, {}, 1, "a batch does not get one answer for each row")
        return Pairs({}, {})

    def _note_widths(self, parts: list[Part], *, is_candidate: bool) -> None:
        for _, outputs in parts:
            for name, table in outputs.items():
                width = table.shape[1]
                if (
                    self._widths.setdefault((is_candidate, name), width) != width
                    or width > _MAX_WIDTH
                ):
                    self.condensed.add(name)

    def _line_up(self, ours: list[Part], theirs: list[Part], failures: list[str]) -> Pairs:
        if not ours:
            return Pairs({}, {}, len(failures), next(iter(failures), ""))
        our_rows, their_rows = (
            np.concatenate([rows for rows, _ in parts]) for parts in (ours, theirs)
        )
        our_tables, their_tables = (
            join([self._fitted(o) for _, o in parts]) for parts in (ours, theirs)
        )
        shared = np.isin(their_rows, our_rows)
        return Pairs(
            our_tables, take(their_tables, shared), len(failures), next(iter(failures), "")
        )

    def _fitted(self, outputs: Tensors) -> Tensors:
        """A random or stateful output differs in any two runs, so only its finiteness counts."""
        fitted = {}
        for name, table in outputs.items():
            if name not in (self._random or ()):
                fitted[name] = _condensed(table) if name in self.condensed else table
            else:
                fitted[name] = np.where(_is_finite(table), 1.0, np.nan)[:, None]
        return fitted


def _chunks(samples: Iterable[SampledRows]) -> Iterator[SampledRows]:
    """Small at first, because a slow model may have time for only one."""
    alike: dict[object, list[SampledRows]] = defaultdict(list)
    for sampled in samples:
        form = [
            (name, array.dtype, array.shape[1:]) for name, array in sorted(sampled.inputs.items())
        ]
        alike[sampled.whole, *form].append(sampled)
    size = _FIRST_CHUNK_ROWS
    for group in alike.values():
        rest = SampledRows(
            group[0].signature, join([sampled.inputs for sampled in group]), group[0].whole
        )
        rest = rest.only(np.random.default_rng(0).permutation(len(rest)))
        while len(rest):
            yield rest.only(slice(size))
            rest, size = rest.only(slice(size, None)), min(2 * size, _MAX_CHUNK_ROWS)


def _unstacked(inputs: Tensors) -> Tensors:
    return {name: array.reshape(array.shape[1:]) for name, array in inputs.items()}


def _same(first: Array, second: Array) -> bool:
    if first.shape == second.shape and is_float(first.dtype):
        return np.allclose(first.astype(float), second.astype(float), rtol=1e-3, equal_nan=True)
    return np.array_equal(first, second)


def _is_finite(table: Array) -> Array:
    finite = np.isfinite(table) if is_float(table.dtype) else np.ones(table.shape, bool)
    return np.asarray(finite.all(axis=1))


def _condensed(table: Array) -> Array:
    """Evenly spaced values keep the size and spread of a row."""
    if not table.shape[1]:
        return np.full(
            (len(table), _CONDENSED_WIDTH), b"" if table.dtype.hasobject else 0, table.dtype
        )
    picked = table[:, np.linspace(0, table.shape[1] - 1, _CONDENSED_WIDTH).astype(int)]
    if is_float(table.dtype):
        picked[~_is_finite(table)] = np.nan
    return picked


def _cause(error: StatusError) -> str:
    """It goes into a decision on disk, so it leaves out the text, which may quote a live row."""
    node = _NODE.search(error.message)
    return error.code.name + (f" in {node[1]}" if node else "")
