"""What the manager, the workers and the checker tell each other."""

import pickle
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from nightgate_core.buckets.paths import Location
from nightgate_core.data.rows import row_count, row_keys, take
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.errors import Code, StatusError
from nightgate_core.gate.interface import Interface
from nightgate_core.gate.pairs import ReplayContext
from nightgate_core.statistics.sketch import Sketch
from nightgate_core.versions.limits import Role
from nightgate_core.versions.verdict import Finding, Verdict

State = Literal["LOADING", "AVAILABLE", "END"]


@dataclass(frozen=True)
class Route:
    """What a worker serves under one name. Each version is a private snapshot of its files."""

    versions: dict[int, Path]
    default: int | None
    labels: dict[str, int]
    observed: bool
    base: Location  # The model's store, which takes the record of its answers.


@dataclass(frozen=True)
class ServableStatus:
    """A version's entry in TensorFlow Serving's status call."""

    version: int
    state: State
    code: Code = Code.OK
    message: str = ""


@dataclass(frozen=True)
class SampledRows:
    """Live inputs for one signature, along a first axis.

    That axis runs over rows, or if `whole`, over requests that cannot be cut into rows.
    """

    signature: str
    inputs: Tensors
    whole: bool = False
    batch_rows: int = 1  # The most rows that the model ran at once, among these.

    def __len__(self) -> int:
        return row_count(self.inputs) or 0

    def __getstate__(self) -> dict[str, Any]:
        """NumPy pickles no strings of over 32 dimensions, and the first axis may be a 33rd."""
        flat = {name: (array.ravel(), array.shape) for name, array in self.inputs.items()}
        return vars(self) | {"inputs": flat}

    def __setstate__(self, state: dict[str, Any]) -> None:
        inputs = {name: flat.reshape(shape) for name, (flat, shape) in state["inputs"].items()}
        vars(self).update(state, inputs=inputs)

    def only(self, rows: Array | slice) -> "SampledRows":
        part = SampledRows(self.signature, take(self.inputs, rows), self.whole, self.batch_rows)
        if "keys" in vars(self):
            vars(part)["keys"] = self.keys[rows]
        return part

    @cached_property
    def keys(self) -> Array:
        """A hash of each row, on which all the processes of one server agree."""
        return row_keys(self.inputs) ^ np.uint64(hash((self.signature, self.whole)) % 2**64)

    @cached_property
    def bytes(self) -> int:
        return sum(
            array.nbytes + (sum(map(len, array.ravel().tolist())) if array.dtype.hasobject else 0)
            for array in self.inputs.values()
        )


class RequestShape(NamedTuple):
    """How a caller spells its requests."""

    uses_names: bool = True
    extra_fields: frozenset[str] = frozenset()


@dataclass
class Observation:
    """What one worker saw of one signature of one version since it was last asked."""

    model: str
    version: int
    signature: str
    request_shapes: set[RequestShape] = field(default_factory=set)
    sketches: dict[str, Sketch] = field(default_factory=dict)
    pickled_samples: list[bytes] = field(default_factory=list)
    # One request as it came, because a model may take each of its rows and yet fail on it.
    intact: SampledRows | None = None
    failed_requests: list[SampledRows] = field(default_factory=list)  # The model failed on these.
    roles: dict[str, Role] = field(default_factory=dict)
    error: StatusError | None = None  # Of the latest request that failed in any way.

    @cached_property
    def samples(self) -> list[tuple[SampledRows, Tensors]]:
        """Inputs, each with its outputs as columns of numbers."""
        return list(map(pickle.loads, self.pickled_samples))


@dataclass(frozen=True)
class Inspection:
    """What the checker found when it loaded a version by itself."""

    interfaces: dict[str, Interface]
    probes: Finding | None


@dataclass(frozen=True)
class LiveInputs:
    """What callers sent. Each period holds rows that came close together, for one signature."""

    periods: list[list[SampledRows]]
    failed: list[SampledRows] = field(default_factory=list)
    intact: list[SampledRows] = field(default_factory=list)


@dataclass(frozen=True)
class ReplayRequest:
    """Live inputs to run on two versions, each given by the path of its snapshot."""

    candidate: Path
    incumbent: Path
    context: ReplayContext
    inputs: LiveInputs


@dataclass(frozen=True)
class ReplayResult:
    """What the checker found when it ran two versions on the same rows."""

    verdict: Verdict
    roles: dict[str, Role]
    needs_witness: bool = False  # Both versions seem broken, so an older one should be tried.
