import json
import math
import random

import numpy as np
import pytest

from tests.support.upstream import Stubs, predict_request


def echo(server, signature, values, layout="inputs"):
    return server.post("echo:predict", {"signature_name": signature, layout: values})


@pytest.mark.parametrize(
    ("signature", "values"),
    [
        ("bool", [[True, False]]),
        ("int8", [-128, 127]),
        ("uint16", [0, 65535]),
        ("int64", [-(2**63), 2**63 - 1]),
        ("uint64", [2**64 - 1]),
        ("float16", [0.5, -2.0]),
        ("bfloat16", [[1.5], [256.0]]),
        ("float64", [0.1, 1e-300, math.inf]),
        ("string", [["", 'a"\n%b\0'], ["ü" * 11, "長" * 20]]),
        ("string", json.loads("[" * 32 + '"deep"' + "]" * 32)),
        ("string", ["x" * 22, "x" * 23, "y" * 5000, {"b64": "/w=="}]),
    ],
)
def test_each_type_comes_back_as_it_went(usual_server, signature, values):
    for layout, key in [("inputs", "outputs"), ("instances", "predictions")] * 2:
        assert echo(usual_server, signature, values, layout).json() == {key: values}


@pytest.mark.parametrize(
    ("signature", "values", "words"),
    [
        ("int8", [128], "out of the range"),
        ("int32", [1.0], "whole numbers"),
        ("serving_default", ["1"], "holds a string"),
        ("serving_default", [None], "holds null"),
        ("serving_default", [[1], [2, 3]], "ragged"),
        ("string", [{"b64": "*"}], "base64"),
        ("string", ["\ud800"], "Unicode"),
        ("nothing", [1], "no signature"),
    ],
)
def test_a_wrong_value_is_explained(usual_server, signature, values, words):
    response = echo(usual_server, signature, values)
    assert response.status_code == 400 and words in response.json()["error"]


def test_json_gives_the_same_float32_as_grpc(usual_server):
    patterns = np.random.default_rng(0).integers(2**32, size=3000, dtype=np.uint32)
    values = np.append(patterns.view(np.float32), np.float32([0.96, 1111111, 6e-7, np.inf]))
    over_http = echo(usual_server, "", values.tolist())
    with Stubs(usual_server.grpc_address) as stubs:
        _, over_grpc = stubs.predict(predict_request("echo", x=values))

    np.testing.assert_array_equal(np.float32(over_http.json()["outputs"]), values)
    np.testing.assert_array_equal(over_grpc["y"], values)
    assert over_http.text.endswith("0.96,1111111.0,6e-7,Infinity]}") and "NaN" in over_http.text


def test_mangled_bodies_never_give_a_500(usual_server):
    chance = random.Random(0)
    seeds = [
        ("echo:predict", {"instances": [[1.5, 2], [3, 4e2]]}),
        ("echo:predict", {"inputs": {"x": [[0.25] * 30] * 20}}),
        ("echo:predict", {"signature_name": "string", "instances": [{"x": {"b64": "YQ=="}}]}),
        ("echo:predict", {"signature_name": "uint8", "inputs": [[[1]]]}),
        ("logistic:predict", {"instances": [{"x": [1, 2, 3, 4]}]}),
        ("echo:classify", {"context": {"a": 1}, "examples": [{"b": ["c"]}]}),
    ]
    words = [b"[", b"]", b"[]", b"{}", b",", b'"', b"null", b"NaN", b"1e999", b"9" * 5000, b""]
    statuses = set()
    for _ in range(1500):
        target, content = chance.choice(seeds)
        body = bytearray(json.dumps(content).encode())
        for _ in range(chance.randint(0, 2)):
            at = chance.randrange(len(body))
            body[at : at + chance.randint(0, 4)] = chance.choice([*words, chance.randbytes(1)])
        response = usual_server.post(target, bytes(body))
        statuses.add(response.status_code)
        assert response.json().keys() & {"error", "predictions", "outputs"}
    assert statuses == {200, 400}
