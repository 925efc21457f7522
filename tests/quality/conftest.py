import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from tests.training.support import customers, saved, train

FLAGS = ("--id-column", "id", "--slice", "region", "--ignore", "region", "--threshold", "0.3")


@pytest.fixture(scope="session")
def two_nights(tmp_path_factory):
    """Two versions, of 4,000 and 6,000 rows of one table. `unseen` has the 2,000 rows after."""
    folder = tmp_path_factory.mktemp("quality")
    table = customers(8000).drop("spend")
    table = table.with_columns(
        id=pl.int_range(8000) + 100_000, region=np.resize(["north", "south", "east"], 8000)
    )
    results = [
        train(saved(table[:rows], folder / "table.csv"), folder / "churn", *FLAGS)
        for rows in (4000, 6000)
    ]
    return SimpleNamespace(
        base=folder / "churn", table=table, unseen=table[6000:], results=results, flags=FLAGS
    )


@pytest.fixture
def base(two_nights, tmp_path):
    return shutil.copytree(two_nights.base, tmp_path / "churn")
