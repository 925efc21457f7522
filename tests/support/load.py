"""Steady callers on both protocols, which remember every answer and every failure."""

import http.client
import itertools
import json
import threading

import grpc

from tests.support import models
from tests.support.upstream import Stubs, predict_request


class Load:
    """For models from `models.logistic`. Each answer is a version, the rows and their outputs."""

    def __init__(self, server, model, callers=1):
        self.answers, self.failures = [], []
        self._server, self._model = server, model
        self._stopping = threading.Event()
        self._seeds = itertools.count()
        targets = (self._over_http, self._over_grpc) * callers
        self._threads = [threading.Thread(target=target) for target in targets]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    @property
    def versions(self):
        return {version for version, _, _ in self.answers[:]}

    def _batches(self):
        while not self._stopping.wait(0.005):
            seed = next(self._seeds)
            yield models.rows(1 + seed % 3, seed)

    def _over_http(self):
        connection = http.client.HTTPConnection("127.0.0.1", self._server.http_port, 60)
        for rows in self._batches():
            try:
                connection.request(
                    "POST", f"/v1/models/{self._model}:predict", json.dumps({"instances": rows})
                )
                response = connection.getresponse()
                outputs = json.load(response)["predictions"]
                self.answers.append((int(response.getheader("X-Model-Version")), rows, outputs))
            except (OSError, http.client.HTTPException, KeyError) as error:
                self.failures.append(error)
                connection.close()
        connection.close()

    def _over_grpc(self):
        with Stubs(self._server.grpc_address) as stubs:
            for rows in self._batches():
                try:
                    version, outputs = stubs.predict(
                        predict_request(self._model, x=rows), wait_for_ready=True
                    )
                    self.answers.append((version, rows, outputs["y"]))
                except grpc.RpcError as error:
                    self.failures.append(error)
