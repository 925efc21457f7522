"""Vertex AI gives a container the URL of a folder that is one SavedModel."""

import pytest

from tests.support import models
from tests.support.buckets import put_folder
from tests.support.server import Server


@pytest.mark.parametrize("kind", ["gs"])
def test_a_folder_with_no_version_number_is_served_as_version_1(base):
    put_folder(models.logistic(), base)
    with Server(base) as server:
        assert server.predict("m", rows := models.rows(2)) == pytest.approx(models.expected(rows))
        assert server.states("m") == {1: "AVAILABLE"}
    assert base.listing().folders == ["variables"]
