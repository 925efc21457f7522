import pytest
import tensorflow as tf

from tests.support.churn import churn_table
from tests.support.command import nightgate
from tests.support.models import export, place
from tests.support.server import Server

KINDS = ("float16", "float32", "float64", "int8", "int64", "uint64", "bool", "string")
COLUMN = tf.TensorSpec([None])
OTHERS = {
    "echo": (
        lambda **inputs: inputs | {"raw_bytes": inputs["string_in"]},
        {f"{kind}_in": tf.TensorSpec([None], kind) for kind in KINDS},
    ),
    "double": (lambda m: {"twice": 2 * m}, {"m": tf.TensorSpec([None, 2])}),
    "total": (lambda x: {"total": tf.reduce_sum(x)}, {"x": COLUMN}),
    "changing": (lambda a: {"y": a}, {"a": COLUMN}),
}


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("data") / "churn.csv"
    churn_table().write_csv(table)
    quick = ("--model=linear", "--epochs=5")
    nightgate("train", table, "--label=churned", "--export", folder / "churn", *quick)
    for name, signature in OTHERS.items():
        place(export(serving_default=signature), folder / name, 1)
    return folder


@pytest.fixture(scope="module")
def server(models):
    with Server(models, "--sanity=warn") as server:
        yield server


@pytest.fixture
def with_another_input():
    return export(serving_default=(lambda a, b: {"sum": a + b}, {"a": COLUMN, "b": COLUMN}))
