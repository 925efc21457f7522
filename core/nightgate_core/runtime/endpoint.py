"""One signature of a loaded model: which inputs it takes, how they are encoded, and how it runs."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nightgate_core.data.rows import join, row_count, take
from nightgate_core.data.schema import CLASS_OUTPUT, PROBABILITIES_OUTPUT, Schema
from nightgate_core.data.tensors import Tensors, strings
from nightgate_core.errors import Code, StatusError, invalid
from nightgate_core.printable import listed
from nightgate_core.runtime.feed import Feed
from nightgate_core.runtime.model import Model, Signature
from nightgate_core.runtime.packing import PACKED_SIGNATURE, Packing
from nightgate_core.runtime.table_values import TableValues

_MAX_NAMES_TO_MATCH = 40  # Looking for a misspelling is slow.
# Unknown field names are remembered for the gate, so a caller must not be able to send any amount.
_MAX_EXTRA_FIELDS = _MAX_FIELD_NAME_LENGTH = 256


@dataclass(frozen=True)
class BatchSizes:
    """How the rows of requests may be regrouped before they reach a model."""

    merges: bool = False  # Whether rows may be joined with others, or split, at all.
    max_rows: int = 4096
    allowed: tuple[int, ...] = ()  # If there are any, each batch is padded up to one of these.


class Endpoint:
    """Runs a signature on exactly the tensors that it declares. Safe to share between threads."""

    ignores_extra_inputs = False
    _advice_on_missing = ""

    def __init__(self, signature: Signature, sizes: BatchSizes) -> None:
        self.signature = self._runner = signature
        self.merges = sizes.merges and not signature.has_parts
        self.max_rows, self._sizes = sizes.max_rows, sizes.allowed
        # Whether the time of a run follows from the size of its inputs.
        self.has_steady_cost = signature.has_steady_cost

    def check_names(self, given: Collection[str], *, extras_allowed: bool) -> frozenset[str]:
        """Raises if an input is missing. Returns the names that the model does not take."""
        inputs = self.signature.inputs
        extras = [name for name in given if name not in inputs]
        kept = [name for name in extras[:_MAX_EXTRA_FIELDS] if len(name) <= _MAX_FIELD_NAME_LENGTH]
        if missing := [n for n in inputs if n not in given and n not in self.signature.defaults]:
            raise invalid(self._missing_message(missing, kept))
        if extras and not (extras_allowed or self.ignores_extra_inputs):
            raise invalid(f"There is no input {extras[0]!r}. The inputs are: {listed(inputs)}.")
        return frozenset(kept)

    def read_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A JSON object's fields, under the names of this model's inputs."""
        return fields

    def read_rows(self, name: str, rows: Any) -> Any:
        """An input's nested lists, with any shorthand that this model allows written out."""
        return rows

    def read_values(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        """What an input's loosely typed values, such as JSON's, mean to this model."""
        return values

    def encode(self, inputs: Tensors) -> Feed:
        return Feed(self.signature.defaults | inputs if self.signature.defaults else inputs)

    def prepare(self) -> None:
        """Has TensorFlow optimise the graph now, so that the first caller need not wait."""
        self._runner.prepare()

    def run(self, feed: Feed, wanted: Sequence[str] = ()) -> Tensors:
        """Computes the `wanted` outputs, or all of them."""
        rows = feed.rows
        if rows and self.merges and (rows > self.max_rows or self._sizes):
            parts = []
            for start in range(0, rows, self.max_rows):
                part = self._run_padded(feed.take(slice(start, start + self.max_rows)), wanted)
                if part is None:
                    self.merges = False
                    break
                parts.append(part)
            else:
                return join(parts)
        try:
            return feed.run(self._runner, wanted)
        except StatusError as error:
            raise self._explained(error, feed) from None

    def _explained(self, error: StatusError, feed: Feed) -> StatusError:
        """Declared shapes are not enforced, but a wrong rank often explains a failure."""
        if error.code == Code.INVALID_ARGUMENT:
            for name, array in feed.inputs().items():
                if (shape := self.signature.inputs[name].shape) is None or len(shape) == array.ndim:
                    continue
                declared = list(shape) if shape else 'one value, which in JSON needs "inputs"'
                return invalid(
                    f"Input {name!r} has shape {list(array.shape)}, and the model declares "
                    f"{declared}. TensorFlow says: {error}"
                )
        return error

    def _run_padded(self, feed: Feed, wanted: Sequence[str]) -> Tensors | None:
        """None if the outputs turn out not to have an entry for each row."""
        rows = feed.rows or 0
        size = next((size for size in self._sizes if size >= rows), rows)
        padded = feed.take(np.arange(size) % rows) if size > rows else feed
        outputs = padded.run(self._runner, wanted)
        return take(outputs, slice(rows)) if row_count(outputs) == size else None

    def _missing_message(self, missing: list[str], extras: list[str]) -> str:
        by_lowercase = {name.lower(): name for name in extras}
        for name in missing[:_MAX_NAMES_TO_MATCH]:
            if close := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
                return (
                    f"Input {name!r} is missing. Is {by_lowercase[close[0]]!r} a misspelling of it?"
                )
        if len(missing) == 1:
            return f"Input {missing[0]!r} is missing.{self._advice_on_missing}"
        return f"These inputs are missing: {listed(missing)}.{self._advice_on_missing}"


class TableEndpoint(Endpoint):
    """A table export's default signature. It takes named columns and runs them packed.

    A protocol's quick reader may build a feed itself, from `values` and `packing`.
    """

    ignores_extra_inputs = True
    _advice_on_missing = " Send null for a value that is not known."

    def __init__(
        self, model: Model, schema: Schema, values: TableValues, sizes: BatchSizes
    ) -> None:
        super().__init__(model.signature(), sizes)
        self.has_steady_cost = True
        self.values, self.packing = values, Packing(schema)
        self._runner = model.signature(PACKED_SIGNATURE)
        self._classes = strings([name.encode() for name in schema.classes])
        outputs = self._runner.outputs if schema.classes else ()
        self._all_but_class = tuple(name for name in outputs if name != CLASS_OUTPUT)

    def read_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return self.values.flattened(fields)

    def read_rows(self, name: str, rows: Any) -> Any:
        return self.values.regular_rows(name, rows)

    def read_values(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        return self.values.read(name, values)

    def encode(self, inputs: Tensors) -> Feed:
        return self.packing.pack(inputs)

    def prepare(self) -> None:
        self._runner.prepare(self._all_but_class)

    def run(self, feed: Feed, wanted: Sequence[str] = ()) -> Tensors:
        if wanted or not len(self._classes):
            return Endpoint.run(self, feed, wanted)
        # Naming the class here is quicker than reading it from a tensor of strings.
        outputs = Endpoint.run(self, feed, self._all_but_class)
        return {CLASS_OUTPUT: self._classes[outputs[PROBABILITIES_OUTPUT].argmax(1)], **outputs}
