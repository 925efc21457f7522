"""The rules of TensorFlow Serving's messages that its HTTP and gRPC forms both follow."""

import numpy as np

from nightgate_core.data.tensors import Array, Tensors
from nightgate_core.errors import invalid
from nightgate_proto.management_pb2 import GetModelStatusResponse
from nightgate_serving.config.settings import Settings
from nightgate_serving.inference.batch_queue import BatchQueue
from nightgate_serving.inference.catalog import Catalog, Served
from nightgate_serving.inference.requests import Method, example_signature


def status_response(
    catalog: Catalog, name: str, version: int | None, label: str | None
) -> GetModelStatusResponse:
    version = catalog.find(name, label=label).version if label else version
    return GetModelStatusResponse(
        model_version_status=[
            {
                "version": entry.version,
                "state": entry.state,
                "status": {"error_code": entry.code.name, "error_message": entry.message},
            }
            for entry in catalog.status(name, version)
        ]
    )


def example_queue(served: Served, signature: str, method: Method, settings: Settings) -> BatchQueue:
    """The queue of the signature that is to classify or regress. Raises if it cannot."""
    found = example_signature(
        served.servable.model,
        signature or served.servable.adapter.signature_for(method),
        method,
        check_method_name=settings.check_method_names,
    )
    return served.batch_queue(found.name)


def classifications(outputs: Tensors, rows: int) -> tuple[Array, Array]:
    """Labels and scores, each as [rows, classes]."""
    labels, scores = outputs.get("classes"), outputs.get("scores")
    shapes = {array.shape for array in (labels, scores) if array is not None}
    if len(shapes) > 1 or len(shape := min(shapes)) != 2 or shape[0] != rows:
        found = " and ".join(str(list(shape)) for shape in shapes)
        raise invalid(f"Classes and scores must have shape [{rows}, classes], not {found}.")
    return (
        np.full(shape, b"", object) if labels is None else labels,
        np.zeros(shape, np.float32) if scores is None else scores,
    )


def regressions(outputs: Tensors, rows: int) -> Array:
    values = outputs["outputs"]
    if values.shape not in ((rows,), (rows, 1)):
        raise invalid(f"The output must have shape [{rows}], not {list(values.shape)}.")
    return values.ravel()
