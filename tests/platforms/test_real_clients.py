"""Other projects' clients, unmodified, get the answers that `nightgate predict` gives.

Their dependencies conflict with each other's, so each needs an environment of its own. Make one
for each of `tritonclient[http,grpc]`, `kserve` and `mlserver`, in folders with those names, and
set NIGHTGATE_CLIENT_ENVS to the folder that holds the three.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.platforms import tables

WAYS = {"tritonclient": 9, "kserve": 4, "mlserver": 2}


def job(model):
    if model == "logistic":
        tensors = {"x": (tables.MEASUREMENTS.rows(), "float32")}
        frame = tables.MEASUREMENTS.to_dict(as_series=False)
        return {"output": "y", "tensors": tensors, "frame": frame}
    table = tables.new_customers().fill_null("")
    tensors = {c.name: (c.to_numpy().tolist(), c.to_numpy().dtype.name) for c in table}
    return {"output": "probabilities", "tensors": tensors, "frame": table.to_dict(as_series=False)}


@pytest.fixture(params=WAYS)
def client(request):
    folder = os.environ.get("NIGHTGATE_CLIENT_ENVS")
    if not folder or not (python := Path(folder, request.param, "bin/python")).exists():
        pytest.skip(f"NIGHTGATE_CLIENT_ENVS has no environment named {request.param}")
    return request.param, python


@pytest.mark.parametrize("model", ["churn", "logistic"])
def test_the_client_gets_what_predict_gives(client, model, server, predicted):
    name, python = client
    ports = {"http": f"127.0.0.1:{server.http_port}", "grpc": server.grpc_address}
    script = Path(__file__).with_name("clients") / f"with_{name}.py"
    task = json.dumps(job(model) | ports | {"model": model})
    answers = json.loads(subprocess.check_output([python, script], input=task, text=True))
    assert len(answers) == WAYS[name]
    for way, values in answers.items():
        chances = np.array(values)[:, 1] if model == "churn" else values
        np.testing.assert_allclose(chances, predicted[model], atol=1e-6, err_msg=way)
