import pytest

from tests.support import models


@pytest.fixture
def base(tmp_path):
    """A model named m, whose first version is sound."""
    models.place(models.logistic(), tmp_path / "m", 1)
    return tmp_path / "m"
