"""The same rows, as each server wants them, and the scores in each server's answer."""

import functools
import json
import struct
import subprocess

import numpy as np
from google.protobuf import descriptor_pool, message_factory

from nightgate_core.data.tensors import fill_proto, from_proto
from nightgate_proto import inference_pb2


class TensorFlowServing:
    grpc_path = "/tensorflow.serving.PredictionService/Predict"
    stream_path = "/nightgate.Gate/PredictStream"

    def __init__(self, http_path):
        self.http_path = http_path

    def json(self, columns, layout):
        lists = {name: values.tolist() for name, values in columns.items()}
        if layout == "columns":
            return json.dumps({"inputs": lists.get("x", lists)}).encode()
        rows = lists.get("x") or [
            dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
        ]
        return json.dumps({"instances": rows}).encode()

    def json_scores(self, body):
        (answer,) = json.loads(body).values()
        if isinstance(answer, dict):
            return answer["probabilities"]
        return [row["probabilities"] if isinstance(row, dict) else row for row in answer]

    def message(self, columns):
        request = inference_pb2.PredictRequest(model_spec={"name": "m"})
        for name, values in columns.items():
            array = values if values.dtype.hasobject else values.astype(np.float32)
            fill_proto(request.inputs[name], array, as_content=True)
        return request.SerializeToString()

    def message_scores(self, content):
        outputs = inference_pb2.PredictResponse.FromString(content).outputs
        return from_proto(outputs["y" if "y" in outputs else "probabilities"])


class OpenInference:
    """The protocol of MLServer and Triton. It has only flat tensors, whichever layout is asked."""

    http_path = "/v2/models/m/infer"
    grpc_path = "/inference.GRPCInferenceService/ModelInfer"

    def __init__(self, mlserver_python):
        self._python = mlserver_python

    def json(self, columns, layout):
        inputs = [self._heading(k, v) | {"data": v.ravel().tolist()} for k, v in columns.items()]
        return json.dumps({"inputs": inputs}).encode()

    def json_scores(self, body):
        outputs = json.loads(body)["outputs"]
        return next(output["data"] for output in outputs if output["name"] == "probabilities")

    def message(self, columns):
        request = self._class("ModelInferRequest")(model_name="m")
        for name, values in columns.items():
            request.inputs.add(**self._heading(name, values))
            request.raw_input_contents.append(
                b"".join(struct.pack("<I", len(text)) + text.encode() for text in values)
                if values.dtype.hasobject
                else values.astype(np.float32).tobytes()
            )
        return request.SerializeToString()

    def message_scores(self, content):
        response = self._class("ModelInferResponse").FromString(content)
        at = [output.name for output in response.outputs].index("probabilities")
        return np.frombuffer(response.raw_output_contents[at], np.float32)

    def _heading(self, name, values):
        shape = [len(values), values.size // len(values)]
        return {
            "name": name,
            "shape": shape,
            "datatype": "BYTES" if values.dtype == "O" else "FP32",
        }

    def _class(self, name):
        found = _open_inference_messages(self._python).FindMessageTypeByName(f"inference.{name}")
        return message_factory.GetMessageClass(found)


@functools.cache
def _open_inference_messages(python):
    script = "from mlserver.grpc.dataplane_pb2 import DESCRIPTOR as d; print(d.serialized_pb.hex())"
    printed = subprocess.run([python, "-c", script], check=True, capture_output=True, text=True)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(bytes.fromhex(printed.stdout))
    return pool
