"""The model adapter: one interface to a loaded model, whoever trained it.

The server, the gate and `predict` all call `open_adapter`, and need not know which kind they got.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nightgate_core.data.rows import row_count
from nightgate_core.data.saved_model import DEFAULT_SIGNATURE
from nightgate_core.data.schema import Schema
from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.errors import InputError
from nightgate_core.gate.agreement import as_probabilities
from nightgate_core.gate.interface import Interface
from nightgate_core.gate.roles import are_logits
from nightgate_core.runtime.endpoint import BatchSizes, Endpoint, TableEndpoint
from nightgate_core.runtime.kind import is_table_export
from nightgate_core.runtime.model import Model, RuntimeOptions, Signature
from nightgate_core.runtime.packing import PACKED_SIGNATURE
from nightgate_core.runtime.scoring import (
    in_batches,
    main_output,
    main_output_name,
    signature_inputs,
)
from nightgate_core.runtime.table_values import TableValues
from nightgate_core.statistics.sketch import output_of
from nightgate_core.versions.limits import Limits
from nightgate_core.versions.manifest import Manifest, read_manifest
from nightgate_core.versions.quality import Tracking


class ModelAdapter:
    """A generic SavedModel. Nothing is assumed beyond its signatures and its manifest, if any."""

    # Whether a row's answer depends on that row alone, and on no earlier call.
    has_independent_rows = False
    # Whether NaN and "" stand for a missing value in every input.
    takes_missing_values = False
    id_column: str | None = None  # It is no input. Servers record the answers of rows that have it.
    number_type: type[np.floating[Any]] = np.float64  # In which to read a table's numbers.

    def __init__(
        self, path: Path, manifest: Manifest | None, model: Model, sizes: BatchSizes
    ) -> None:
        self.path, self.manifest, self.model = path, manifest, model
        self.classes = manifest.schema.classes if manifest else ()
        # The names of the main output's columns: its classes, or else its labels.
        self.output_columns = manifest.schema.output_columns if manifest else ()
        self._sizes = sizes
        self._endpoints: dict[str, Endpoint] = {}

    @property
    def signature(self) -> Signature:
        """The default signature. Raises if the model has none."""
        return self.model.signature()

    def endpoint(self, name: str = DEFAULT_SIGNATURE) -> Endpoint:
        if name not in self._endpoints:
            self._endpoints[name] = self._new_endpoint(name)
        return self._endpoints[name]

    def interfaces(self) -> dict[str, Interface]:
        """What callers rely on, for each signature that is meant for them."""
        return {name: self.interface(name) for name in self.model.signatures}

    def interface(self, name: str = DEFAULT_SIGNATURE) -> Interface:
        endpoint = self.endpoint(name)
        return Interface(
            endpoint.signature.inputs,
            endpoint.signature.outputs,
            frozenset(endpoint.signature.defaults),
            ignores_extra_inputs=endpoint.ignores_extra_inputs,
            classes=self.classes,
        )

    def facts(self) -> dict[str, object]:
        """What a caller cannot tell from the signatures. The metadata routes add it to them."""
        return {"classes": self.classes} if self.classes else {}

    def signature_for(self, method: str) -> str:
        """The signature that a classify or regress request means when it names none."""
        return DEFAULT_SIGNATURE

    def read_feature(self, name: str, values: Sequence[Any]) -> Sequence[Any] | None:
        """What loosely typed values mean in a `tf.Example`. None if the feature is not used."""
        return values

    def with_missing(self, inputs: Tensors, signature: str = DEFAULT_SIGNATURE) -> Tensors:
        """Fits rows that were meant for another version, by filling absent inputs as missing."""
        return inputs

    def outputs(self, columns: Mapping[str, Array]) -> Tensors:
        """Scores a table's columns through the default signature."""
        signature = self.signature
        return in_batches(lambda rows: signature.run(signature_inputs(signature, rows)), columns)

    def served_outputs(self, columns: Mapping[str, Array]) -> Tensors:
        """Like `outputs`, by the quickest way that the model offers, which the server takes too."""
        return self.outputs(columns)

    def predictions(
        self, outputs: Mapping[str, Array], schema: Schema, limits: Limits | None = None
    ) -> Array:
        """The output that answers the label, as [rows, classes] or [rows, labels] of `schema`.

        A classifier's logits become probabilities.
        """
        table = main_output(outputs)
        if schema.classes and self.gives_logits(outputs, limits):
            table = as_probabilities(table)
        if len(schema.classes) == 2 and table.shape[1] == 1:
            table = np.hstack([1 - table, table])
        if schema.classes and len(self.classes) == table.shape[1]:
            by_class, never = dict(zip(self.classes, table.T, strict=True)), np.zeros(len(table))
            table = np.column_stack([by_class.get(name, never) for name in schema.classes])
        if table.shape[1] != (wanted := len(schema.output_columns)):
            raise InputError(
                f"The model gives {table.shape[1]} numbers a row, and the label needs {wanted}."
            )
        return table

    def gives_logits(self, outputs: Mapping[str, Array], limits: Limits | None) -> bool:
        """For a classifier: whether its main output holds logits, and not probabilities."""
        name = main_output_name(outputs)
        if limits and (setting := limits.outputs.get(name)):
            return setting.role == "logits"
        # A few rows may lie between 0 and 1 by chance, so the published range counts too.
        published = self.manifest.outputs if self.manifest else {}
        lows = [summary.min or 0.0 for key, summary in published.items() if output_of(key) == name]
        lowest = float(outputs[name].min(where=np.isfinite(outputs[name]), initial=0))
        return are_logits(name, min([lowest, *lows]))

    def _new_endpoint(self, name: str) -> Endpoint:
        return Endpoint(self.model.signature(name), self._sizes)


class TableAdapter(ModelAdapter):
    """An export of `nightgate train`, whose manifest describes each column."""

    has_independent_rows = True
    takes_missing_values = True
    number_type = np.float32

    def __init__(self, path: Path, manifest: Manifest, model: Model, sizes: BatchSizes) -> None:
        # Its rows can always be merged, and it takes a batch of any size.
        super().__init__(path, manifest, model, BatchSizes(True, sizes.max_rows))
        self.schema = manifest.schema
        self.id_column = Tracking.of(manifest).id_column
        self.values = TableValues(manifest.schema, manifest.spellings)

    def interfaces(self) -> dict[str, Interface]:
        # The packed signature changes with every new column, and is not for callers.
        return {n: found for n, found in super().interfaces().items() if n != PACKED_SIGNATURE}

    def facts(self) -> dict[str, object]:
        texts = [column.name for column in self.schema.columns if column.kind == "text"]
        named = {"id_column": self.id_column, "text_inputs": texts}
        named = {fact: value for fact, value in named.items() if value}
        return super().facts() | {"ignores_extra_inputs": [DEFAULT_SIGNATURE]} | named

    def signature_for(self, method: str) -> str:
        return method

    def read_feature(self, name: str, values: Sequence[Any]) -> Sequence[Any] | None:
        return self.values.read(name, values) if name in self.values.kinds else None

    def with_missing(self, inputs: Tensors, signature: str = DEFAULT_SIGNATURE) -> Tensors:
        if signature != DEFAULT_SIGNATURE:
            return inputs
        rows = row_count(inputs) or 1
        return {
            column.name: column.missing(rows) for column in self.schema.columns
        } | self.values.respelled(inputs)

    def served_outputs(self, columns: Mapping[str, Array]) -> Tensors:
        endpoint = self.endpoint()
        return in_batches(lambda rows: endpoint.run(endpoint.encode(rows)), columns)

    def _new_endpoint(self, name: str) -> Endpoint:
        if name == DEFAULT_SIGNATURE:
            return TableEndpoint(self.model, self.schema, self.values, self._sizes)
        return super()._new_endpoint(name)


def open_adapter(
    path: Path, options: RuntimeOptions | None = None, sizes: BatchSizes | None = None
) -> ModelAdapter:
    """Loads the SavedModel at `path`."""
    manifest, sizes = read_manifest(path), sizes or BatchSizes()
    if is_table_export(manifest):
        return TableAdapter(path, manifest, Model(path, options), sizes)
    return ModelAdapter(path, manifest, Model(path, options), sizes)
