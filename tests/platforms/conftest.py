"""One server for the platforms' protocols, with a table export and other trainers' models."""

import shutil

import pytest

from tests.platforms import tables
from tests.support import models
from tests.support.command import nightgate
from tests.support.server import Server


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("platforms")
    tables.customers().write_parquet(file := folder / "customers.parquet")
    flags = ("--model=linear", "--epochs=10", "--id-column=customer", "--type=shop=category")
    nightgate("train", file, "--label=churned", "--export", folder / "models/churn", *flags)
    for name in ("echo", "logistic", "batch_size"):
        models.place(getattr(models, name)(), folder / "models" / name, 1)
    models.place(tables.named_inputs(), folder / "models/orders", 1)
    return folder


@pytest.fixture(scope="session")
def predicted(folder):
    """What `nightgate predict` says of the rows in `tables`, for each model."""
    return {
        "churn": tables.predict(folder / "models/churn", tables.new_customers())["probability_yes"],
        "logistic": tables.predict(folder / "models/logistic", tables.MEASUREMENTS)["y"],
        "orders": tables.predict(folder / "models/orders", tables.ORDERS)["y"],
    }


@pytest.fixture(scope="session")
def server(folder):
    flags = ("--enable_batching", "--max-tensor-bytes=10000000", "--prediction-log", folder / "log")
    with Server(folder / "models", *flags) as server:
        for name in ("churn", "echo", "logistic", "batch_size", "orders"):
            server.wait_until_live(name, 1)
        yield server


@pytest.fixture(scope="session")
def bare_export(folder):
    """A table export in a folder with no version number, as the platforms unpack one."""
    return shutil.copytree(folder / "models/churn/1", folder / "unpacked")
