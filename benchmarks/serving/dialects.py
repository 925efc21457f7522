"""The ways to send the same rows, and to find the scores in an answer.

`encode` takes a list of requests, each a dict of columns. Over HTTP it gives pairs of headers and
body, and over gRPC it gives messages.
"""

import json
import pickle
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from nightgate_core.data.tensors import fill_proto, from_proto
from nightgate_proto import inference_pb2, open_inference_pb2

_SCORES = ("probabilities", "y")  # The output of the table model, and that of the others.
_TRITONCLIENT = Path(__file__).parent / "peers/tritonclient_bodies.py"
_MAX_TRITONCLIENT_REQUESTS = 10_000  # It takes a fifth of a millisecond to make each.


@dataclass(frozen=True)
class Json:
    """TensorFlow Serving's JSON, which Mosec and Flask are given too."""

    by_row: bool = True
    protocol, path = "http", "/v1/models/m:predict"

    def encode(self, requests):
        return [({"Content-Type": "application/json"}, self.body(each)) for each in requests]

    def body(self, columns):
        lists = {name: values.tolist() for name, values in columns.items()}
        if not self.by_row:
            return json.dumps({"inputs": lists.get("x", lists)}).encode()
        rows = lists.get("x") or [
            dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
        ]
        return json.dumps({"instances": rows}).encode()

    def scores(self, headers, body):
        (answer,) = json.loads(body).values()
        if isinstance(answer, dict):
            return answer["probabilities"]
        return [row["probabilities"] if isinstance(row, dict) else row for row in answer]


@dataclass(frozen=True)
class Arrow:
    """A table of float64 and strings, as a data frame holds them."""

    protocol, path = "http", Json.path

    def encode(self, requests):
        headers = {"Content-Type": "application/vnd.apache.arrow.stream"}
        return [(headers, self._body(columns)) for columns in requests]

    def scores(self, headers, body):
        table = pa.ipc.open_stream(body).read_all()
        return next(table[name].to_pylist() for name in _SCORES if name in table.column_names)

    def _body(self, columns):
        table = pa.table(
            {
                name: pa.FixedSizeListArray.from_arrays(a.ravel(), a.shape[1]) if a.ndim > 1 else a
                for name, a in columns.items()
            }
        )
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        return sink.getvalue().to_pybytes()


@dataclass(frozen=True)
class Predict:
    """TensorFlow Serving's gRPC call."""

    protocol, path = "grpc", "/tensorflow.serving.PredictionService/Predict"
    stream_path = "/nightgate.Gate/PredictStream"

    def encode(self, requests):
        return list(map(self._message, requests))

    def scores(self, headers, content):
        outputs = inference_pb2.PredictResponse.FromString(content).outputs
        return next(from_proto(outputs[name]) for name in _SCORES if name in outputs)

    def _message(self, columns):
        request = inference_pb2.PredictRequest(model_spec={"name": "m"})
        for name, values in columns.items():
            array = values if values.dtype.hasobject else values.astype(np.float32)
            fill_proto(request.inputs[name], array, as_content=True)
        return request.SerializeToString()


@dataclass(frozen=True)
class OpenInference:
    """The Open Inference Protocol, as `tritonclient` writes it. `python` has that installed."""

    form: str  # "binary", which is its default over HTTP, "json" or "grpc".
    python: Path

    @property
    def protocol(self):
        return "grpc" if self.form == "grpc" else "http"

    @property
    def path(self):
        is_grpc = self.form == "grpc"
        return "/inference.GRPCInferenceService/ModelInfer" if is_grpc else "/v2/models/m/infer"

    def encode(self, requests):
        lists = [
            {name: values.reshape(len(values), -1).tolist() for name, values in columns.items()}
            for columns in requests[:_MAX_TRITONCLIENT_REQUESTS]
        ]
        command = [self.python, _TRITONCLIENT, self.form]
        done = subprocess.run(
            command, input=pickle.dumps(lists), check=True, stdout=subprocess.PIPE
        )
        return pickle.loads(done.stdout)

    def scores(self, headers, body):
        if self.form == "grpc":
            response = open_inference_pb2.ModelInferResponse.FromString(body)
            at = next(n for n, output in enumerate(response.outputs) if output.name in _SCORES)
            if not response.raw_output_contents:
                return response.outputs[at].contents.fp32_contents[:]
            return np.frombuffer(response.raw_output_contents[at], np.float32)
        start = int(headers.get("Inference-Header-Content-Length", len(body)))
        for output in json.loads(body[:start])["outputs"]:
            end = start + (output.get("parameters") or {}).get("binary_data_size", 0)
            if output["name"] in _SCORES:
                return output.get("data") or np.frombuffer(body[start:end], np.float32)
            start = end
        raise KeyError(_SCORES)
