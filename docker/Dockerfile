# From the repository's root:
#   docker build -f docker/Dockerfile --target serving -t nightgate-serving .
#   docker build -f docker/Dockerfile --target training -t nightgate-training .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS installed
ENV PATH=/opt/nightgate/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/nightgate
WORKDIR /source
COPY . .
# The images have no CUDA, and on x86-64 the same TensorFlow without it is 500 MB smaller.
RUN pip install --quiet --constraint constraints.txt '.[cloud,tracing]' \
 && if [ "$(uname -m)" = x86_64 ]; then \
      rm -r /opt/nightgate/lib/*/site-packages/tensorflow \
      && pip install --quiet --no-deps "$(sed -n 's/^tensorflow==/tensorflow-cpu==/p' constraints.txt)"; \
    fi \
 && pip uninstall --quiet --yes libclang \
 && rm -r /opt/nightgate/lib/*/site-packages/tensorflow/include

# Only training needs TensorFlow's Python. The other commands load just its two libraries.
FROM installed AS trimmed
# This is the `text` extra. Asking for it by name would bring the CUDA build of TensorFlow back.
RUN pip install --quiet --no-deps --only-binary :all: --constraint constraints.txt tensorflow-text \
 || [ "$(uname -m)" != x86_64 ]
RUN pip uninstall --quiet --yes keras h5py pip \
 && find /opt/nightgate/lib/*/site-packages/tensorflow -mindepth 1 -maxdepth 1 \
      ! -name 'libtensorflow_*' ! -name __init__.py ! -name 'THIRD_PARTY*' -exec rm -r {} +

FROM ${BASE} AS common
# One user for both images, so that the server can record verdicts beside the trainer's versions.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp nightgate \
 && install -d -o nightgate -g nightgate /models /var/lib/nightgate
ENV PATH=/opt/nightgate/bin:$PATH XDG_STATE_HOME=/var/lib
WORKDIR /models
USER 10001:10001

FROM common AS training
COPY --from=installed /opt/nightgate /opt/nightgate
COPY docker/training/ /usr/bin/
HEALTHCHECK --interval=1m CMD ["/usr/bin/nightgate-training-health"]
ENTRYPOINT ["/usr/bin/nightgate-training"]

FROM common AS serving
COPY --from=trimmed /opt/nightgate /opt/nightgate
COPY docker/serving/ /usr/bin/
ENV MODEL_NAME=model MODEL_BASE_PATH=/models
EXPOSE 8500 8501
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
# For a platform whose model files only root can read, build with --build-arg RUN_AS=root.
ARG RUN_AS=10001:10001
USER ${RUN_AS}
HEALTHCHECK --interval=10s --start-period=1m CMD ["/usr/bin/nightgate-serving-health"]
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]
