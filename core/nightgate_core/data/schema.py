"""Describes a model that was trained on a table: its input columns, labels and classes."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from nightgate_core.data.tensors import Array

GRAPH_FILE = "saved_model.pb"

# The outputs of `serving_default` in our own exports.
CLASS_OUTPUT = "class"  # string [rows]: the most likely class, spelled as in the data
PROBABILITIES_OUTPUT = "probabilities"  # float32 [rows, classes], in the order of `classes`
PREDICTION_OUTPUT = "prediction"  # float32 [rows], or [rows, labels] for several labels
QUANTILE_PREFIX = "quantile_"  # Of `quantile_0.1` and the like, which are float32 [rows].


class Column(Struct, frozen=True, omit_defaults=True):
    """One input of `serving_default`.

    Numbers are float32 with NaN for missing. Categories, dates (ISO 8601) and text are strings
    with "" for missing. The shape is [rows], or [rows, width] for a vector of numbers.
    """

    name: str
    kind: Literal["number", "category", "date", "text"]
    width: int | None = None
    # For dates: the table's one time zone. A time with a UTC offset is moved to that zone's clock.
    zone: str | None = None
    # For dates: the table writes them as 20240131 or as Unix times, so requests may too.
    digits: bool = False
    # For categories: they are codes of countries or regions, so `NA` is not a missing value.
    na_is_code: bool = False

    def missing(self, rows: int) -> "Array":
        """A column of this many missing values."""
        import numpy as np  # Reading a manifest does without it.

        shape = (rows, self.width) if self.width else (rows,)
        if self.kind == "number":
            return np.full(shape, np.nan, np.float32)
        return np.full(shape, "", object)


class Schema(Struct, frozen=True):
    """A model's inputs, and the labels that it predicts. `classes` is in the outputs' order."""

    columns: tuple[Column, ...]
    task: Literal["classification", "regression"]
    labels: tuple[str, ...]
    classes: tuple[str, ...] = ()

    @property
    def output_columns(self) -> tuple[str, ...]:
        return self.classes or self.labels
