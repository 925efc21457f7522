"""Reads what a SavedModel's graph file declares, without loading the model."""

from dataclasses import dataclass

from google.protobuf.message import DecodeError

from nightgate_core.data.schema import GRAPH_FILE
from nightgate_core.errors import Code, StatusError
from nightgate_proto import saved_model_pb2 as pb

DEFAULT_SIGNATURE = "serving_default"

_REFERENCE_TYPE_OFFSET = 100


@dataclass(frozen=True)
class TensorSpec:
    """The type and shape that a signature declares for one input or output."""

    dtype: int
    shape: tuple[int, ...] | None  # None if even the rank is unknown.

    @staticmethod
    def of(info: pb.TensorInfo) -> "TensorSpec":
        sizes = tuple(dim.size for dim in info.tensor_shape.dim)
        shape = None if info.tensor_shape.unknown_rank else sizes
        return TensorSpec(info.dtype % _REFERENCE_TYPE_OFFSET, shape)


def read_graph(content: bytes) -> pb.SavedModel:
    try:
        return pb.SavedModel.FromString(content)
    except DecodeError as error:
        raise StatusError(Code.DATA_LOSS, f"{GRAPH_FILE} is cut short or damaged.") from error
