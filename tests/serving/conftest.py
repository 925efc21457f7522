import pytest

from tests.support import models
from tests.support.server import Server


@pytest.fixture
def base(tmp_path):
    """A model named m, whose first version is sound."""
    models.place(models.logistic(), tmp_path / "m", 1)
    return tmp_path / "m"


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """A directory of four models, which no test may change."""
    folder = tmp_path_factory.mktemp("zoo")
    for name in ("echo", "slow", "batch_size", "logistic"):
        models.place(getattr(models, name)(), folder / name, 1)
    return folder


@pytest.fixture(scope="session")
def usual_server(zoo):
    with Server(zoo) as server:
        yield server
