"""What the protocol's other calls answer, as fields that suit both JSON and the gRPC messages."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

import msgspec

from nightgate_core.data.saved_model import TensorSpec
from nightgate_core.data.tensors import numpy_type
from nightgate_core.errors import StatusError
from nightgate_serving.inference.catalog import Catalog
from nightgate_serving.protocols.open_inference.codecs import chosen_version
from nightgate_serving.protocols.open_inference.datatypes import BYTES, datatype_of

_PLATFORM = "tensorflow_savedmodel"


def server_metadata() -> dict[str, Any]:
    return {
        "name": "nightgate",
        "version": importlib.metadata.version("nightgate"),
        "extensions": ["binary_tensor_data", "model_configuration"],
    }


def is_model_ready(catalog: Catalog, name: str, version: str) -> bool:
    try:
        catalog.find(*chosen_version(name, version))
    except StatusError:
        return False
    return True


def model_metadata(catalog: Catalog, name: str, version: str) -> dict[str, Any]:
    """It describes the default signature."""
    adapter = catalog.find(*chosen_version(name, version)).servable.adapter
    return {
        "name": name,
        "versions": list(map(str, catalog.versions(name))),
        "platform": _PLATFORM,
        "inputs": _tensors(adapter.signature.inputs),
        "outputs": _tensors(adapter.signature.outputs),
        # The protocol's properties are text, so each is JSON.
        "properties": {k: msgspec.json.encode(v).decode() for k, v in adapter.facts().items()},
    }


def model_config(catalog: Catalog, name: str, version: str) -> dict[str, Any]:
    """Triton's form of the metadata. With no `max_batch_size`, the shapes include the rows."""
    about = model_metadata(catalog, name, version)

    def listed(tensors: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            {
                "name": tensor["name"],
                "data_type": "TYPE_" + tensor["datatype"].replace(BYTES, "STRING"),
                "dims": tensor["shape"],
            }
            for tensor in tensors
        ]

    return {
        "name": name,
        "platform": _PLATFORM,
        "max_batch_size": 0,
        "input": listed(about["inputs"]),
        "output": listed(about["outputs"]),
    }


def _tensors(specs: Mapping[str, TensorSpec]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "datatype": datatype_of(name, numpy_type(spec.dtype)),
            # The protocol cannot say that even the rank is unknown.
            "shape": [-1] if spec.shape is None else list(spec.shape),
        }
        for name, spec in specs.items()
    ]
