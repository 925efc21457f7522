"""Sends a data frame through MLServer's pandas codec. `test_real_clients` runs it."""

import json
import sys
from urllib.request import ProxyHandler, Request, build_opener

import grpc
import pandas as pd
from mlserver.codecs import NumpyCodec, PandasCodec
from mlserver.grpc.converters import ModelInferRequestConverter, ModelInferResponseConverter
from mlserver.grpc.dataplane_pb2_grpc import GRPCInferenceServiceStub
from mlserver.types import InferenceResponse

job = json.load(sys.stdin)
frame, model = pd.DataFrame(job["frame"]), job["model"]
# The codec does not know the string type of pandas 3. Numbers in an object column go as `pd_json`.
frame = frame.astype({name: object for name in ("plan", "shop") if name in frame})

body = PandasCodec.encode_request(frame, use_bytes=False).model_dump_json().encode()
request = Request(f"http://{job['http']}/v2/models/{model}/infer", body)
with build_opener(ProxyHandler({})).open(request) as answer:
    responses = {"http": InferenceResponse.model_validate_json(answer.read())}

with grpc.insecure_channel(job["grpc"]) as channel:
    # The codec makes None of NaN, which its own gRPC converter cannot write.
    request = PandasCodec.encode_request(frame)
    for tensor in request.inputs:
        tensor.data.root = [float("nan") if cell is None else cell for cell in tensor.data.root]
    message = ModelInferRequestConverter.from_types(request, model)
    reply = GRPCInferenceServiceStub(channel).ModelInfer(message)
    responses["grpc"] = ModelInferResponseConverter.to_types(reply)

answers = {
    way: NumpyCodec.decode_output(output).tolist()
    for way, response in responses.items()
    for output in response.outputs
    if output.name == job["output"]
}
print(json.dumps(answers))
