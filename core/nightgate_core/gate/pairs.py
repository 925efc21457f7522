"""Two versions' outputs for the same rows, and what else is known when they are compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nightgate_core.data.rows import row_count, take
from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors, is_float
from nightgate_core.statistics.summaries import Distribution
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest

PERIOD_ROWS = 250  # The rows that make a full period of traffic.
_MAX_WIDTH, _MAX_POSITIONS, _MAX_VALUES = 2048, 16, 4096  # Of one row, in one output.


@dataclass(frozen=True)
class Pairs:
    """Both versions' outputs for the distinct rows of one period of traffic."""

    candidate: Tensors
    incumbent: Tensors
    # The counts are of further rows, which have no outputs here.
    failed: int = 0  # The incumbent answered, and the candidate did not.
    failure: str = ""  # Why one of them failed.
    failed_requests: int = 0  # That the failed rows came in.
    rejected: int = 0  # The incumbent answered, and the candidate found the request invalid.
    unanswered: int = 0  # Neither answered.
    inputs: Tensors = field(default_factory=dict)  # Of some of the rows.
    is_invented: bool = False  # The candidate needs inputs that the rows did not have.
    random: frozenset[str] = frozenset()  # Outputs that differ from one run to the next.
    ragged: frozenset[str] = frozenset()  # Outputs whose length differs from row to row.
    seconds: tuple[float, float] | None = None  # What each took for one batch.

    @property
    def answered(self) -> int:
        return len(next(iter(self.incumbent.values()), ()))

    @property
    def rows(self) -> int:
        return self.answered + self.failed + self.rejected

    def only(self, rows: Array | slice) -> "Pairs":
        return replace(
            self, candidate=take(self.candidate, rows), incumbent=take(self.incumbent, rows)
        )

    def shared_outputs(self) -> dict[str, tuple[Array, Array]]:
        """The candidate's and the incumbent's, each as [rows, positions, width]."""
        return {
            name: _lined_up(as_cube(ours), as_cube(theirs), is_ragged=name in self.ragged)
            for name, theirs in self.incumbent.items()
            if (ours := self.candidate.get(name)) is not None
            and theirs.size
            and ours.size
            and ours.dtype.hasobject == theirs.dtype.hasobject
        }


def _lined_up(ours: Array, theirs: Array, *, is_ragged: bool) -> tuple[Array, Array]:
    """Cuts lengths that the model chooses to the shorter one, and fills what both mask out."""
    if is_ragged:
        positions, width = np.minimum(ours.shape[1:], theirs.shape[1:])
        ours, theirs = _cut(ours, positions, width), _cut(theirs, positions, width)
    is_wide = ours.shape == theirs.shape and ours.shape[2] > 1
    if not (is_wide and is_float(ours.dtype) and is_float(theirs.dtype)):
        return ours, theirs
    is_masked = (ours == -np.inf) & (theirs == -np.inf)  # As the logit of a padding class is.
    if not is_masked.any():
        return ours, theirs
    ours, theirs = (
        np.where(is_masked, cube.min(where=np.isfinite(cube), initial=np.inf), cube)
        for cube in (ours, theirs)
    )
    return ours, theirs


def as_cube(output: Array) -> Array:
    """As [rows, positions, width], of a bounded size. A position is a token or a pixel, say."""
    if not output.size:
        return output.reshape(len(output), 0, 0)
    cube = output.reshape(len(output), -1, output.shape[-1] if output.ndim > 1 else 1)
    cube = cube.real if cube.dtype.kind == "c" else cube
    _, positions, width = cube.shape
    kept_width = min(width, _MAX_WIDTH)
    kept_positions = min(positions, _MAX_POSITIONS, _MAX_VALUES // kept_width)
    if (kept_positions, kept_width) == (positions, width):
        return cube
    kept = cube[:, _spaced(positions, kept_positions)][:, :, _spaced(width, kept_width)]
    if is_float(cube.dtype):
        kept[~finite_rows(cube)] = np.nan
    return kept


def _spaced(size: int, count: int) -> Array:
    return np.linspace(0, size - 1, count).round().astype(int)


def finite_rows(output: Array) -> Array:
    if not is_float(output.dtype):
        return np.ones(len(output), bool)
    return np.asarray(np.isfinite(output).all(axis=tuple(range(1, output.ndim))))


def finite_in_both(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Two versions' outputs, on the rows where both give numbers."""
    both = finite_rows(ours) & finite_rows(theirs)
    return ours[both], theirs[both]


def join_pairs(parts: Sequence[Pairs]) -> Pairs:
    answered = [part for part in parts if part.answered]
    return Pairs(
        join_outputs([part.candidate for part in answered]),
        join_outputs([part.incumbent for part in answered]),
        failed=sum(part.failed for part in parts),
        failure=next((part.failure for part in parts if part.failure), ""),
        failed_requests=sum(part.failed_requests for part in parts),
        rejected=sum(part.rejected for part in parts),
        unanswered=sum(part.unanswered for part in parts),
        inputs=max(
            (part.inputs for part in parts), key=lambda inputs: row_count(inputs) or 0, default={}
        ),
        is_invented=any(part.is_invented for part in parts),
        random=frozenset().union(*(part.random for part in parts)),
        ragged=frozenset().union(
            *(part.ragged for part in parts),
            _ragged([part.candidate for part in answered]),
            _ragged([part.incumbent for part in answered]),
        ),
        seconds=next((part.seconds for part in parts if part.seconds), None),
    )


def _ragged(parts: Sequence[Tensors]) -> set[str]:
    names = parts[0] if parts else ()
    return {name for name in names if len({as_cube(part[name]).shape[1:] for part in parts}) > 1}


def join_outputs(parts: Sequence[Tensors]) -> Tensors:
    """Rows of different sizes, such as the top k for various k, are cut to the smallest."""
    joined = {}
    for name in parts[0] if parts else ():
        cubes = [as_cube(part[name]) for part in parts]
        sizes = [cube.shape[1:] for cube in cubes if cube.size] or [(1, 1)]
        positions, width = np.min(sizes, axis=0)
        joined[name] = np.concatenate([_cut(cube, positions, width) for cube in cubes])
    return joined


def _cut(cube: Array, positions: int, width: int) -> Array:
    if not cube.size:
        return np.full(
            (len(cube), positions, width), b"" if cube.dtype.hasobject else 0, cube.dtype
        )
    if cube.shape[1:] == (positions, width):
        return cube
    kept = cube[:, _spaced(cube.shape[1], positions), :width]
    if is_float(cube.dtype):
        kept[~finite_rows(cube)] = np.nan
    return kept


@dataclass(frozen=True)
class ReplayContext:
    """What is known of the two versions apart from the replay."""

    incumbent_name: str  # As a sentence would have it: "version 7".
    limits: Limits
    # Labels vouch for the candidate, or it has been serving elsewhere. Disagreement is no fault.
    vouched: bool = False
    waived: frozenset[str] = frozenset()  # Checks that a person overrode.
    passed_before: frozenset[str] = frozenset()  # Checks that it passed before this server began.
    schema: Schema | None = None
    reads_more: bool = False  # The candidate has inputs that the incumbent ignores.
    # On each version's held-out rows.
    held_out_inputs: Mapping[str, Distribution] = field(default_factory=dict)
    held_out_outputs: Mapping[str, Distribution] = field(default_factory=dict)
    incumbents_outputs: Mapping[str, Distribution] = field(default_factory=dict)

    @property
    def output_columns(self) -> tuple[str, ...]:
        return self.schema.output_columns if self.schema else ()

    def informed_by(
        self, ours: Manifest | None, theirs: Manifest | None, their_digest: str | None
    ) -> "ReplayContext":
        """Adds what the manifests of the candidate and of the incumbent tell."""
        if ours is None:
            return replace(self, schema=theirs.schema if theirs else None)
        dates = {column.name for column in ours.schema.columns if column.kind == "date"}
        return replace(
            self,
            # To match another version shows nothing, since that may be wrong in the same way.
            vouched=self.vouched or their_digest in ours.matches,
            schema=ours.schema,
            held_out_inputs={k: v for k, v in ours.input_distributions.items() if k not in dates},
            held_out_outputs=ours.output_distributions,
            incumbents_outputs=theirs.output_distributions if theirs else {},
        )
