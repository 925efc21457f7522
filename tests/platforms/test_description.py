"""The OpenAPI description fits what the platforms' routes really take and give."""

import json

import numpy as np
from jsonschema import validate

from tests.platforms import open_inference as oip
from tests.support import models


def test_real_requests_and_answers_fit(server):
    paths = server.get("/openapi.json").json()["paths"]
    tensors = json.loads(oip.json_body({"x": np.array(models.rows(2))}, id="a")[0])
    frame = {"dataframe_split": {"columns": list("abcd"), "data": models.rows(2)}}
    ours = [path for path in paths if path.startswith(("/v2", "/ping", "/invocations"))]
    assert len(ours) == 13
    for path in ours:
        ((method, operation),) = paths[path].items()
        body = None if method == "get" else frame if path == "/invocations" else tensors
        answer = server.session.request(
            method,
            server.url + path.format(name="logistic", version=1),
            json=body,
            headers={"X-Amzn-SageMaker-Custom-Attributes": "tfs-model-name=logistic"},
        )
        pairs = (body, operation.get("requestBody")), (answer.json(), operation["responses"]["200"])
        for content, message in pairs[body is None :]:
            validate(content, message["content"]["application/json"]["schema"])
