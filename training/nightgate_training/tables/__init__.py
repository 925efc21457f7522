"""The one reader of tables, for `train`, `predict`, `convert`, `check` and `publish`.

It never imports TensorFlow.
"""

from nightgate_core.data.values import MISSING_SPELLINGS
from nightgate_training.config.read_options import Kind, ReadOptions
from nightgate_training.tables.arrays import to_tensors
from nightgate_training.tables.inference import InferredColumns
from nightgate_training.tables.table import Table, open_table

__all__ = [
    "MISSING_SPELLINGS",
    "InferredColumns",
    "Kind",
    "ReadOptions",
    "Table",
    "open_table",
    "to_tensors",
]
