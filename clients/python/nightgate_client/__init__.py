"""Calls a nightgate server over HTTP or gRPC.

with Client("grpc://localhost:8500") as client:
    answer = client.predict("income", {"age": 39, "education": "Bachelors"})
    print(answer.version, answer["probabilities"])
"""

from nightgate_client.async_client import AsyncClient
from nightgate_client.client import Client
from nightgate_client.errors import CallError
from nightgate_client.messages import Explanation, Prediction, Signature, TensorSpec, VersionStatus
from nightgate_client.settings import Tls

__all__ = [
    "AsyncClient",
    "CallError",
    "Client",
    "Explanation",
    "Prediction",
    "Signature",
    "TensorSpec",
    "Tls",
    "VersionStatus",
]
