#!/bin/sh
# Serves MODEL_BASE_PATH/MODEL_NAME, as TensorFlow Serving's image does, or every model under
# MODEL_BASE_PATH if MODEL_NAME is empty. On SageMaker and Vertex AI it uses the platform's port,
# and the platform's model if there is one. The container's arguments come last, so they win.
set -euf
base=${MODEL_BASE_PATH:-/models}
name=${MODEL_NAME-model}
grpc_port=8500 http_port=${AIP_HTTP_PORT:-8501} given=${AIP_STORAGE_URI:-}

if [ "${1:-}" = serve ]; then # This is how SageMaker starts a container.
    shift
    # The containers of one pipeline share a network, and each is given just one port.
    grpc_port=0 http_port=${SAGEMAKER_BIND_TO_PORT:-8080}
    # An archive may hold its SavedModel at any depth, with or without a version number.
    unpacked=${SM_MODEL_DIR:-/opt/ml/model}
    given=$(find -L "$unpacked" -name '.?*' -prune -o -name saved_model.pb -print 2>/dev/null |
        sed -E 's|(/[0-9]+)?/saved_model\.pb$||' | sort -u)
    if [ "$(printf '%s\n' "$given" | wc -l)" -gt 1 ]; then
        base=$unpacked name='' given=''
    fi
fi

# shellcheck disable=SC2086 # SageMaker passes no arguments, so this holds several flags.
set -- ${NIGHTGATE_FLAGS:-} "$@"
if [ -n "$given" ]; then
    set -- --model_name="${name:-model}" --model_base_path="$given" "$@"
elif [ -n "$name" ]; then
    set -- --model_name="$name" --model_base_path="$base/$name" "$@"
else
    set -- "$base" "$@"
fi
exec "$(dirname "$0")/tensorflow_model_server" --port=$grpc_port --rest_api_port="$http_port" "$@"
