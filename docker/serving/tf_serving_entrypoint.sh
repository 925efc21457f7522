#!/bin/sh
# Serves MODEL_BASE_PATH/MODEL_NAME, as TensorFlow Serving's image does, or every model under
# MODEL_BASE_PATH if MODEL_NAME is empty. The container's arguments come last, so they win.
set -eu
base=${MODEL_BASE_PATH:-/models}
name=${MODEL_NAME-model}
if [ -n "$name" ]; then
    set -- --model_name="$name" --model_base_path="$base/$name" "$@"
else
    set -- "$base" "$@"
fi
exec "$(dirname "$0")/tensorflow_model_server" --port=8500 --rest_api_port=8501 "$@"
