import shutil

import numpy as np
import polars as pl
import pytest

from tests.commands import other_models


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, model in other_models.MODELS.items():
        shutil.copytree(other_models.save(*model), folder / name)
    return folder


@pytest.fixture(scope="session")
def rows():
    """Rows that the sound models fit, with each row's true `chance`."""
    random, count = np.random.default_rng(0), 3000
    x, visits = random.normal(size=count).round(3), random.integers(0, 7, count)
    plan = random.choice(["NA", "EU", "=2+2"], count)
    chance = 1 / (1 + np.exp(-(2 * x + 0.3 * (visits - 3) + np.where(plan == "NA", 1, -0.5))))
    size = (x[:, None] * [-4, 0, 4] + [0, 2, 0] + random.gumbel(size=(count, 3))).argmax(axis=1)
    return pl.DataFrame(
        {
            "x": x,
            "visits": visits,
            "plan": plan,
            "chance": chance,
            "left": np.where(random.random(count) < chance, "yes", "no"),
            "spend": 3 * x + visits + random.normal(size=count),
            "size": np.array(["small", "medium", "large"])[size],
        }
    )


@pytest.fixture
def save(tmp_path):
    def save(frame, name="data.csv"):
        frame.write_csv(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def data(rows, save):
    return save(rows)
