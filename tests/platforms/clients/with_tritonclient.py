"""Calls a model in each way that Triton's client can. `test_real_clients` runs it."""

import json
import sys

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

job, answers = json.load(sys.stdin), {}
model, output = job["model"], job["output"]
arrays = {name: np.array(values, dtype) for name, (values, dtype) in job["tensors"].items()}


def inputs(module, **options):
    tensors = [
        module.InferInput(k, a.shape, np_to_triton_dtype(a.dtype)) for k, a in arrays.items()
    ]
    return [tensor.set_data_from_numpy(arrays[tensor.name()], **options) for tensor in tensors]


for module, port in ((tritonclient.http, "http"), (tritonclient.grpc, "grpc")):
    with module.InferenceServerClient(job[port]) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready(model, "1") and not client.is_model_ready("none")
        assert "nightgate" in str(client.get_server_metadata())
        assert output in str(client.get_model_metadata(model))
        assert "TYPE_FP32" in str(client.get_model_config(model))
        only = [module.InferRequestedOutput(output)]
        results = {
            "default": client.infer(model, inputs(module)),
            "one output": client.infer(model, inputs(module), "1", only, request_id="7"),
        }
        for packing in ("gzip", "deflate"):
            option = "request_compression_algorithm" if port == "http" else "compression_algorithm"
            results[packing] = client.infer(model, inputs(module), **{option: packing})
        if port == "http":
            only = [module.InferRequestedOutput(output, binary_data=False)]
            results["json"] = client.infer(model, inputs(module, binary_data=False), outputs=only)
        answers |= {f"{port} {way}": r.as_numpy(output).tolist() for way, r in results.items()}
print(json.dumps(answers))
