"""What the manager, the workers and the checker tell each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nightgate_core.errors import Code
from nightgate_core.rows import row_count, take
from nightgate_core.sketch import Sketch
from nightgate_core.tensors import Array, Tensors

State = Literal["LOADING", "AVAILABLE", "END"]


@dataclass(frozen=True)
class Route:
    """What a worker serves under one name. Each version is a private snapshot of its files."""

    versions: dict[int, Path]
    default: int | None
    labels: dict[str, int]
    observed: bool


@dataclass(frozen=True)
class VersionStatus:
    version: int
    state: State
    code: Code = Code.OK
    message: str = ""


@dataclass(frozen=True)
class Piece:
    """Live inputs for one signature, along a first axis.

    That axis runs over rows, or if `whole`, over requests that cannot be cut into rows.
    """

    signature: str
    inputs: Tensors
    whole: bool = False

    def __len__(self) -> int:
        return row_count(self.inputs) or 0

    def only(self, rows: Array | slice) -> "Piece":
        return Piece(self.signature, take(self.inputs, rows), self.whole)

    @property
    def bytes(self) -> int:
        return sum(
            array.nbytes + (sum(map(len, array.ravel())) if array.dtype.hasobject else 0)
            for array in self.inputs.values()
        )


@dataclass(frozen=True)
class Habit:
    """How a caller spells its requests."""

    uses_names: bool = True
    extra_fields: frozenset[str] = frozenset()


@dataclass
class Observation:
    """What one worker saw of one signature of one version since it was last asked."""

    model: str
    version: int
    signature: str
    habits: set[Habit] = field(default_factory=set)
    sketches: dict[str, Sketch] = field(default_factory=dict)
    # Sampled inputs, each with its outputs as columns of numbers, or with none if it failed.
    samples: list[tuple[Piece, Tensors]] = field(default_factory=list)
    # One request as it came, because a model may take each of its rows and yet fail on it.
    intact: Piece | None = None
