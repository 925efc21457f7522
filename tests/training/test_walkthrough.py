"""The commands of docs/walkthrough.md, as they are written there."""

import json
import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

from nightgate_core.versions.manifest import read_manifest
from tests.support.command import SHARED, needs_shared, nightgate
from tests.support.server import Server

PAGE = (Path(__file__).parents[2] / "docs" / "walkthrough.md").read_text()


@needs_shared
def test_the_walkthrough_goes_from_csv_to_a_regress_call(tmp_path):
    shutil.copytree(SHARED / "data" / "boston", tmp_path, dirs_exist_ok=True)
    tmp_path.chmod(0o700)
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("\\\n", "")
    for line in script.splitlines():
        nightgate(*shlex.split(line)[1:], cwd=tmp_path)
    assert read_manifest(tmp_path / "models/boston/1").metrics["rmse"] < 4.2
    prices = pl.read_csv(tmp_path / "prices.csv")["prediction"]
    assert len(prices) == 6

    body = json.loads(re.search(r"-d '(.*?)'", PAGE, re.DOTALL)[1])
    with Server(tmp_path / "models/boston") as server:
        answer = server.post("boston:regress", body).json()
    assert answer["results"] == pytest.approx([prices[0]], abs=1e-3)
