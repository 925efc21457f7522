"""Mosec, reading and writing TensorFlow Serving's JSON with orjson, for either model."""

import importlib
import os
from itertools import accumulate, chain, pairwise
from operator import itemgetter

import numpy as np
import orjson
from fastest_call import NUMBERS, TEXTS, likeliest
from mosec import Server, Worker

BATCH = int(os.environ["BENCHMARK_BATCH"])


class Predict(Worker):
    def __init__(self):
        super().__init__()
        self.model = importlib.import_module(os.environ["BENCHMARK_RUNTIME"]).Model()

    def deserialize(self, data):
        return orjson.loads(data)

    def serialize(self, data):
        return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY)

    def forward(self, data):
        bodies = data if BATCH > 1 else [data]
        if "inputs" in bodies[0]:
            answers = [{"outputs": self.on_columns(body["inputs"])} for body in bodies]
        else:
            parts = [body["instances"] for body in bodies]
            rows = self.on_rows(list(chain.from_iterable(parts)))
            spans = pairwise(accumulate(map(len, parts), initial=0))
            answers = [{"predictions": rows[start:end]} for start, end in spans]
        return answers if BATCH > 1 else answers[0]

    def on_rows(self, rows):
        if not TEXTS:
            return self.model(np.array(rows, np.float32))
        numbers = np.array(list(map(itemgetter(*NUMBERS), rows)), np.float32)
        scores = self.model(numbers, chain.from_iterable(map(itemgetter(*TEXTS), rows)))
        pairs = zip(likeliest(scores), scores.tolist(), strict=True)
        return [{"class": name, "probabilities": row} for name, row in pairs]

    def on_columns(self, columns):
        if not TEXTS:
            return self.model(np.array(columns, np.float32))
        numbers = np.array(itemgetter(*NUMBERS)(columns), np.float32).T
        texts = chain.from_iterable(zip(*itemgetter(*TEXTS)(columns), strict=True))
        scores = self.model(numbers, texts)
        return {"class": likeliest(scores).tolist(), "probabilities": scores}


if __name__ == "__main__":
    server = Server()
    server.append_worker(Predict, max_batch_size=BATCH, max_wait_time=1)
    server.run()
