"""One signature of one version: which inputs it takes, and how to run it."""

import difflib
from collections.abc import Collection, Sequence

import numpy as np

from nightgate_core.data.rows import join, row_count, take
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.schema import CLASS_OUTPUT, PROBABILITIES_OUTPUT
from nightgate_core.data.spelling import plain_spelling
from nightgate_core.data.tensors import Tensors, strings
from nightgate_core.errors import invalid
from nightgate_core.runtime.model import Model
from nightgate_core.runtime.packing import PACKED_SIGNATURE, Packing
from nightgate_core.versions.manifest import Manifest
from nightgate_serving.config.settings import Batching

_MAX_NAMES_IN_A_MESSAGE = 40
_MAX_EXTRA_FIELDS = 256
_ONLY_PROBABILITIES = (PROBABILITIES_OUTPUT,)


class Endpoint:
    """A "feed" is the inputs in the form that `run` takes, which for our exports is packed."""

    def __init__(
        self, model: Model, name: str, manifest: Manifest | None, batching: Batching
    ) -> None:
        self.signature = self._runner = model.signature(name)
        self.native = manifest if manifest and manifest.native else None
        self.output_columns = manifest.schema.output_columns if manifest else ()
        self.packing: Packing | None = None
        self._classes = strings([])
        if self.native and name == DEFAULT_SIGNATURE:
            self.packing = Packing(self.native.schema)
            self._runner = model.signature(PACKED_SIGNATURE)
            self._classes = strings([name.encode() for name in self.native.schema.classes])
        self.merges = bool(self.native) or batching.enabled
        self.max_rows = batching.max_rows
        self._sizes = () if self.native else batching.allowed_sizes

    def check_names(self, given: Collection[str], *, extras_allowed: bool) -> frozenset[str]:
        """Returns the names that the model does not take."""
        inputs = self.signature.inputs
        extras = [name for name in given if name not in inputs]
        if missing := [n for n in inputs if n not in given and n not in self.signature.defaults]:
            raise invalid(self._missing_message(missing, extras[:_MAX_EXTRA_FIELDS]))
        if extras and not (extras_allowed or self.packing):
            raise invalid(f"There is no input {extras[0]!r}. The inputs are: {_listed(inputs)}.")
        return frozenset(name for name in extras[:_MAX_EXTRA_FIELDS] if len(name) <= 256)

    def _missing_message(self, missing: list[str], extras: list[str]) -> str:
        by_lowercase = {name.lower(): name for name in extras if len(name) <= 256}
        for name in missing[:_MAX_NAMES_IN_A_MESSAGE]:
            if close := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
                return (
                    f"Input {name!r} is missing. Is {by_lowercase[close[0]]!r} a misspelling of it?"
                )
        advice = " Send null for a value that is not known." if self.packing else ""
        if len(missing) == 1:
            return f"Input {missing[0]!r} is missing.{advice}"
        return f"These inputs are missing: {_listed(missing)}.{advice}"

    def spelled(self, column: str, value: str | float | bool | None) -> str:
        """The category of one of our exports that a JSON value stands for."""
        if value is None or isinstance(value, str):
            return value or ""
        if value != value:  # NaN is how data frames spell a missing category.
            return ""
        plain = plain_spelling(value) or str(value)
        return self.native.spellings.get(column, {}).get(plain, plain) if self.native else plain

    def feed(self, inputs: Tensors) -> Tensors:
        if self.packing:
            return self.packing.pack(inputs)
        return self.signature.defaults | inputs if self.signature.defaults else inputs

    def prepare(self) -> None:
        self._runner.prepare(_ONLY_PROBABILITIES if len(self._classes) else ())

    def run(self, feed: Tensors, rows: int | None, wanted: Sequence[str] = ()) -> Tensors:
        if wanted or not len(self._classes):
            return self._run(feed, rows, wanted)
        # Naming the class here is quicker than reading it from a tensor of strings.
        outputs = self._run(feed, rows, _ONLY_PROBABILITIES)
        return {CLASS_OUTPUT: self._classes[outputs[PROBABILITIES_OUTPUT].argmax(1)], **outputs}

    def _run(self, feed: Tensors, rows: int | None, wanted: Sequence[str]) -> Tensors:
        if rows and self.merges and (rows > self.max_rows or self._sizes):
            parts = []
            for start in range(0, rows, self.max_rows):
                part = self._run_padded(take(feed, slice(start, start + self.max_rows)), wanted)
                if part is None:
                    self.merges = False
                    break
                parts.append(part)
            else:
                return join(parts)
        return self._runner.run(feed, wanted)

    def _run_padded(self, feed: Tensors, wanted: Sequence[str]) -> Tensors | None:
        """None if the outputs turn out not to be rows."""
        rows = row_count(feed) or 0
        size = next((size for size in self._sizes if size >= rows), rows)
        padded = take(feed, np.arange(size) % rows) if size > rows else feed
        outputs = self._runner.run(padded, wanted)
        return take(outputs, slice(rows)) if row_count(outputs) == size else None


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(map(repr, list(names)[:_MAX_NAMES_IN_A_MESSAGE]))
    return shown + (", ..." if len(names) > _MAX_NAMES_IN_A_MESSAGE else "")
