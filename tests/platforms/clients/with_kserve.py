"""Calls a model in each way that KServe's clients can. `test_real_clients` runs it."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.utils.numpy_codec import from_np_dtype

job = json.load(sys.stdin)
model, url = job["model"], f"http://{job['http']}"


def request(*, is_binary):
    tensors = []
    for name, (values, dtype) in job["tensors"].items():
        array = np.array(values, dtype)
        tensors.append(InferInput(name, list(array.shape), from_np_dtype(array.dtype)))
        tensors[-1].set_data_from_numpy(array, binary_data=is_binary)
    return InferRequest(model, tensors, parameters={"binary_data_output": is_binary})


async def main():
    responses = {}
    async with (
        InferenceRESTClient(RESTConfig(protocol="v2")) as rest,
        InferenceGRPCClient(job["grpc"]) as grpc,
    ):
        assert await rest.is_server_live(url) and await rest.is_server_ready(url)
        assert await grpc.is_server_live() and await grpc.is_server_ready()
        assert await rest.is_model_ready(url, model) and await grpc.is_model_ready(model)
        for way, is_binary in (("binary", True), ("listed", False)):
            responses[f"http {way}"] = await rest.infer(url, request(is_binary=is_binary), model)
            responses[f"grpc {way}"] = await grpc.infer(request(is_binary=is_binary))
    outputs = {
        way: response.get_output_by_name(job["output"]) for way, response in responses.items()
    }
    print(json.dumps({way: output.as_numpy().tolist() for way, output in outputs.items()}))


asyncio.run(main())
