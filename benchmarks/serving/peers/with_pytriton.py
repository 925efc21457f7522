"""PyTriton, with Triton's dynamic batching."""

import sys

import numpy as np
from fastest_call import NUMBERS, SCORES, TEXTS, Model, likeliest
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

model = Model()


@batch
def predict(**columns):
    scores = model.on_columns(columns)
    named = {"class": likeliest(scores)[:, None].astype(bytes)} if TEXTS else {}
    return {SCORES: scores} | named


inputs = [Tensor(name=name, dtype=np.float32, shape=(-1,)) for name in NUMBERS]
inputs += [Tensor(name=name, dtype=bytes, shape=(1,)) for name in TEXTS]
outputs = [Tensor(name=SCORES, dtype=np.float32, shape=(-1,))]
outputs += [Tensor(name="class", dtype=bytes, shape=(1,))] if TEXTS else []
config = TritonConfig(
    http_address="127.0.0.1",
    grpc_address="127.0.0.1",
    http_port=int(sys.argv[1]),
    grpc_port=int(sys.argv[2]),
    allow_metrics=False,
)
with Triton(config=config) as triton:
    triton.bind("m", predict, inputs, outputs, config=ModelConfig(max_batch_size=16384))
    triton.serve()
