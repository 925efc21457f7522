#!/bin/sh
# Scores two rows over gRPC. The server describes its own messages, so no .proto file is needed.
# Usage: grpcurl.sh [HOST:PORT]
set -eu

# In JSON, protocol buffers spell text tensors in base64: these are "basic" and "pro".
grpcurl -plaintext -d @ "${1:-localhost:8500}" tensorflow.serving.PredictionService/Predict <<'JSON'
{
  "model_spec": {"name": "churn"},
  "inputs": {
    "plan": {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": 2}]}, "string_val": ["YmFzaWM=", "cHJv"]},
    "months": {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 2}]}, "float_val": [2, "NaN"]}
  }
}
JSON
