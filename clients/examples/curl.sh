#!/bin/sh
# Scores two rows over HTTP, then asks what the gate thinks. The model is the one in
# docs/clients.md. Usage: curl.sh [http://HOST:PORT]
set -eu
model=${1:-http://localhost:8501}/v1/models/churn

# --include shows the X-Model-Version header. null is a value that is not known.
curl --silent --show-error --fail-with-body --include "$model:predict" --data '{
  "instances": [
    {"plan": "basic", "months": 2},
    {"plan": "pro", "months": null}
  ]
}'
echo
curl --silent --show-error --fail-with-body "$model/sanity"
