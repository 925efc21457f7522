"""Has `tritonclient` encode requests. It reads them pickled from stdin, and writes to stdout."""

import pickle
import sys

import numpy as np
from tritonclient import grpc, http
from tritonclient.grpc._utils import _get_inference_request

FORM = sys.argv[1]


def encode(columns):
    inputs = []
    for name, cells in columns.items():
        is_text = isinstance(cells[0][0], str)
        array = np.array(cells, object if is_text else np.float32)
        heading = name, list(array.shape), "BYTES" if is_text else "FP32"
        if FORM == "grpc":
            inputs.append(grpc.InferInput(*heading).set_data_from_numpy(array))
        else:
            inputs.append(http.InferInput(*heading).set_data_from_numpy(array, FORM == "binary"))
    if FORM == "grpc":
        unset = ("", "", None, 0, False, False, 0, None, None)
        return _get_inference_request("m", inputs, *unset).SerializeToString()
    outputs = None
    if FORM == "json":
        names = ["y"] if "x" in columns else ["class", "probabilities"]
        outputs = [http.InferRequestedOutput(name, binary_data=False) for name in names]
    body, json_bytes = http.InferenceServerClient.generate_request_body(inputs, outputs)
    if json_bytes is None:
        return {"Content-Type": "application/json"}, body
    return {"Inference-Header-Content-Length": json_bytes}, body


pickle.dump(list(map(encode, pickle.load(sys.stdin.buffer))), sys.stdout.buffer)
