"""Calls a server through TensorFlow Serving's own stubs, as its users' programs do."""

import grpc
import numpy as np
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

from tests.support.models import tf

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # Each channel gets a connection of its own.
]


def predict_request(model, signature="", label=None, **inputs):
    request = predict_pb2.PredictRequest()
    request.model_spec.name, request.model_spec.signature_name = model, signature
    if label:
        request.model_spec.version_label = label
    for name, value in inputs.items():
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        request.inputs[name].CopyFrom(tf.make_tensor_proto(array))
    return request


class Stubs:
    def __init__(self, address, credentials=None):
        self.channel = (
            grpc.secure_channel(address, credentials, _OPTIONS)
            if credentials
            else grpc.insecure_channel(address, _OPTIONS)
        )
        self.prediction = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def predict(self, request, timeout=60, **options):
        """The version that answered, and the outputs."""
        response = self.prediction.Predict(request, timeout, **options)
        outputs = {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}
        return response.model_spec.version.value, outputs
