"""What a model trained on a table takes and gives."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from nightgate_core.data.tensors import Array

GRAPH_FILE = "saved_model.pb"

# The outputs of `serving_default` in our own exports.
CLASS_OUTPUT = "class"  # string [rows]: the most likely class, spelled as in the data
PROBABILITIES_OUTPUT = "probabilities"  # float32 [rows, classes], in the order of `classes`
PREDICTION_OUTPUT = "prediction"  # float32 [rows], or [rows, labels] for several labels


class Column(Struct, frozen=True, omit_defaults=True):
    """One input of `serving_default`.

    Numbers are float32 with NaN for missing. Categories and dates (ISO 8601) are strings with
    "" for missing. The shape is [rows], or [rows, width] for a vector of numbers.
    """

    name: str
    kind: Literal["number", "category", "date"]
    width: int | None = None

    def missing(self, rows: int) -> "Array":
        import numpy as np  # Reading a manifest does without it.

        shape = (rows, self.width) if self.width else (rows,)
        if self.kind == "number":
            return np.full(shape, np.nan, np.float32)
        return np.full(shape, "", object)


class Schema(Struct, frozen=True):
    columns: tuple[Column, ...]
    task: Literal["classification", "regression"]
    labels: tuple[str, ...]
    classes: tuple[str, ...] = ()

    @property
    def output_columns(self) -> tuple[str, ...]:
        return self.classes or self.labels
