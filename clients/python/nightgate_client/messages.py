"""The types that pass between the caller, the protocols and the transports."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypedDict

import numpy as np
from numpy.typing import NDArray

from nightgate_client.errors import CallError

Array = NDArray[Any]
Tensors = dict[str, Array]  # Text is an object array of `str` or `bytes`.

# TensorFlow's name for a type -> NumPy's, and the field of a `TensorProto` that holds it.
TYPES = {
    "DT_FLOAT": ("float32", "float_val"),
    "DT_DOUBLE": ("float64", "double_val"),
    "DT_HALF": ("float16", "half_val"),
    "DT_BOOL": ("bool", "bool_val"),
    "DT_STRING": ("object", "string_val"),
    **{f"DT_{n.upper()}": (n, "int_val") for n in ("int8", "int16", "int32", "uint8", "uint16")},
    **{f"DT_{n.upper()}": (n, f"{n}_val") for n in ("int64", "uint32", "uint64")},
}


def numpy_type(name: str) -> np.dtype[Any]:
    if (name := name.removesuffix("_REF")) not in TYPES:
        raise CallError("UNIMPLEMENTED", f"This client does not support tensors of {name}.")
    return np.dtype(TYPES[name][0])


@dataclass(frozen=True)
class Prediction:
    """A model's answer. Each output has one entry for each row, also when there was only one."""

    outputs: Tensors
    version: int  # The one version that scored every row.
    classes: tuple[str, ...] = ()  # Of a classifier, in the order of the columns of its output.

    def __getitem__(self, name: str) -> Array:
        return self.outputs[name]

    def probability(self, name: str) -> Array:
        """Each row's probability of the class `name`."""
        if name not in self.classes or "probabilities" not in self.outputs:
            raise KeyError(f"There is no probability of {name!r} among {self.classes}.")
        return self.outputs["probabilities"][:, self.classes.index(name)]

    def rows(self) -> list[dict[str, Any]]:
        """As plain Python values."""
        columns = [np.atleast_1d(array).tolist() for array in self.outputs.values()]
        return [dict(zip(self.outputs, row, strict=True)) for row in zip(*columns, strict=True)]


class Explanation(NamedTuple):
    """The reasons for one row. The baseline and the contributions add up to its prediction.

    Each number is a list if the model has several labels.
    """

    prediction: Any  # As `:predict` gives it for this row.
    baseline: Any
    contributions: dict[str, Any]  # By column.
    of_class: str | None  # For a classifier: the class whose probability the numbers add up to.
    version: int


class VersionStatus(NamedTuple):
    """The state of one version on the server."""

    version: int
    state: str  # "AVAILABLE" if it answers. Otherwise "START", "LOADING", "UNLOADING" or "END".
    error: str


class TensorSpec(NamedTuple):
    """The type and shape of one input or output."""

    dtype: str  # Such as "DT_FLOAT".
    shape: tuple[int, ...] | None  # -1 is any size, and None is any shape.


@dataclass(frozen=True)
class Signature:
    """What one version of a model takes and gives."""

    version: int
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    optional_inputs: frozenset[str]
    classes: tuple[str, ...] = ()
    ignores_extra_inputs: bool = False
    id_column: str | None = None  # It is no input. The server records answers by it.
    text_inputs: frozenset[str] = frozenset()  # A cell of these may be a list of tags.


class Choice(TypedDict, total=False):
    """The keyword arguments that pick something other than the live version's default signature."""

    version: int | None
    label: str | None
    signature: str


class Target(NamedTuple):
    """The model, version and signature that a call is for."""

    model: str
    version: int | None = None
    label: str | None = None
    signature: str = "serving_default"


class Request(NamedTuple):
    """An encoded call, ready for a transport."""

    path: str  # Of a URL, or of a gRPC method.
    body: bytes = b""
    content_type: str = "application/json"  # For HTTP.


class Reply(NamedTuple):
    """A successful answer, not yet decoded."""

    body: bytes
    version: str = ""  # HTTP names it in a header.


class Codec(Protocol):
    """Encodes and decodes one protocol's calls. Status and metadata are given in JSON's form."""

    def predict(self, target: Target, inputs: Tensors) -> Request: ...
    def prediction(self, reply: Reply, signature: Signature) -> Prediction: ...
    def ask(self, topic: str, target: Target) -> Request: ...
    def answer(self, topic: str, reply: Reply) -> dict[str, Any]: ...
