"""MLServer, with a runtime of our own and no worker pool."""

import asyncio
import os
import sys

import numpy as np
import uvloop
from fastest_call import SCORES, TEXTS, Model, likeliest
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceResponse


class Runtime(MLModel):
    async def load(self):
        self.model = Model()
        return True

    async def predict(self, payload):
        scores = self.model.on_columns({given.name: _array(given) for given in payload.inputs})
        outputs = [NumpyCodec.encode_output(SCORES, scores)]
        if TEXTS:
            outputs.append(StringCodec.encode_output("class", likeliest(scores).tolist()))
        return InferenceResponse(model_name=self.name, outputs=outputs)


def _array(given):
    if given.datatype == "BYTES":
        return np.array(given.data.root, object)
    return np.array(given.data.root, np.float32).reshape(given.shape)


if __name__ == "__main__":
    http_port, grpc_port = map(int, sys.argv[1:3])
    settings = Settings(
        host="127.0.0.1",
        http_port=http_port,
        grpc_port=grpc_port,
        grpc_max_message_length=1 << 30,
        parallel_workers=0,
        debug=False,
        metrics_endpoint=None,
        gzip_enabled=False,
    )
    batch = int(os.environ["BENCHMARK_BATCH"])
    batching = {"max_batch_size": batch, "max_batch_time": 0.001} if batch > 1 else {}
    model = ModelSettings(name="m", implementation=Runtime, **batching)
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())

    async def serve():
        await MLServer(settings).start([model])

    asyncio.run(serve())
