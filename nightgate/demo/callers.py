"""Sends the demo's traffic, and notes which version answered."""

import http.client
import json
import random
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np

from nightgate.demo.customers import NUMBERS, Row, draw_customer
from nightgate_core.data.tensors import fill_proto
from nightgate_proto import inference_pb2 as pb

Answer = tuple[int, float]  # The version that answered, and the chance that the customer leaves.

_PAUSE_SECONDS = 0.01
_TIMEOUT_SECONDS = 20


class DemoTraffic:
    """Calls the demo's server over HTTP and gRPC."""

    def __init__(self, model: str, grpc_port: int, http_port: int) -> None:
        self._model, self._http_port = model, http_port
        channel = grpc.insecure_channel(f"127.0.0.1:{grpc_port}", [("grpc.enable_http_proxy", 0)])
        self._predict = channel.unary_unary(
            "/tensorflow.serving.PredictionService/Predict",
            pb.PredictRequest.SerializeToString,
            pb.PredictResponse.FromString,
        )
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self.answers: Counter[int] = Counter()  # By version.
        self.failures = 0

    def over_http(self, row: Row) -> Answer:
        version, answer = self._fetch(":predict", json.dumps({"instances": [row]}))
        return int(version), answer["predictions"][0]["probabilities"][1]

    def over_grpc(self, row: Row) -> Answer:
        request = pb.PredictRequest(model_spec={"name": self._model})
        for name, value in row.items():
            fill_proto(
                request.inputs[name], np.array([value], np.float32 if name in NUMBERS else object)
            )
        response = self._predict(request, _TIMEOUT_SECONDS, wait_for_ready=True)
        return response.model_spec.version.value, response.outputs["probabilities"].float_val[1]

    def sanity(self) -> Any:
        return self._fetch("/sanity", None)[1]

    def start(self) -> None:
        for seed, call in enumerate((self.over_http, self.over_grpc), start=1):
            self._threads.append(
                threading.Thread(target=self._keep_calling, args=(call, seed), daemon=True)
            )
            self._threads[-1].start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _keep_calling(self, call: Callable[[Row], Answer], seed: int) -> None:
        dice = random.Random(seed)
        while not self._stopping.wait(_PAUSE_SECONDS):
            try:
                version, _ = call(draw_customer(dice)[0])
            except (OSError, http.client.HTTPException, grpc.RpcError):
                with self._lock:
                    self.failures += 1
            else:
                with self._lock:
                    self.answers[version] += 1

    def _fetch(self, ending: str, body: str | None) -> tuple[str, Any]:
        connection = http.client.HTTPConnection("127.0.0.1", self._http_port, _TIMEOUT_SECONDS)
        try:
            connection.request("POST" if body else "GET", f"/v1/models/{self._model}{ending}", body)
            response = connection.getresponse()
            if response.status != 200:
                raise http.client.HTTPException(response.read().decode())
            return response.getheader("X-Model-Version", ""), json.load(response)
        finally:
            connection.close()
