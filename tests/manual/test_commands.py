"""The manual's commands work as they are written."""

import re
import shutil

import pytest

from tests.manual.reader import ROOT, follow
from tests.support.churn import churn_table

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


def test_the_tutorial(tmp_path):
    printed = follow("docs/tutorial.md", tmp_path)
    (shown,) = re.findall(r"```text\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    assert shown in printed
    assert re.search(r'"class": ?"yes"', printed)
    assert "version 1 says no" in printed
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 4501


def test_the_readme(tmp_path):
    churn_table().write_csv(tmp_path / "customers.csv")
    printed = follow("README.md", tmp_path)
    assert "Published version 1" in printed
    assert re.search(r'"class": ?"yes"', printed)  # From curl.
    assert "'class': 'yes'" in printed  # From the client.
