# An image that meets SageMaker's contract for inference containers. See docs/container.md.

# Any Debian or Ubuntu image whose python3 is 3.10 or later.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS base
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3 python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 10001 model-server \
 && install -d -o model-server /opt/venv /opt/ml/model /opt/ml/models
USER 10001
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1

# torch has a layer of its own: it is large, and the choice of build is yours.
ARG TORCH=torch==2.13.0
ARG PIP_OPTIONS=
RUN python3 -m venv /opt/venv && pip install ${PIP_OPTIONS} "${TORCH}"

ARG EXTRAS=all
COPY --chown=10001 . /tmp/source
RUN pip install ${PIP_OPTIONS} "/tmp/source[asgi,${EXTRAS}]" && rm -r /tmp/source

# SageMaker runs `IMAGE serve`. Further arguments go to `mimeserve serve`.
RUN printf '%s\n' \
    '#!/bin/sh -e' \
    'folder=/opt/ml/model' \
    'case "$SAGEMAKER_MULTI_MODEL" in [Tt][Rr][Uu][Ee]) folder=/opt/ml/models ;; esac' \
    'requirements=$folder/code/requirements.txt' \
    'if [ -f $requirements ]; then pip install -r $requirements; fi' \
    'exec mimeserve serve $folder --server "$MODEL_SERVER" \' \
    '  --host 0.0.0.0 --port "${SAGEMAKER_BIND_TO_PORT:-8080}" "$@"' \
    > /opt/venv/bin/serve \
 && chmod +x /opt/venv/bin/serve
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080
ENTRYPOINT []
CMD ["serve"]

# Without Java, and unprivileged: `--target asgi`.
FROM base AS asgi
ENV MODEL_SERVER=asgi
LABEL com.amazonaws.sagemaker.capabilities.multi-models=true

# SageMaker expects a container to run as root.
FROM asgi AS asgi-sagemaker
USER root

# With TorchServe, for other places than SageMaker.
FROM base AS unprivileged
ARG JAVA=openjdk-17-jre-headless
USER root
RUN apt-get update \
 && mkdir -p /usr/share/man/man1 \
 && apt-get install -y --no-install-recommends "${JAVA}" \
 && rm -rf /var/lib/apt/lists/*
USER 10001
ENV MODEL_SERVER=sagemaker

# The last stage is the default.
FROM unprivileged AS torchserve
USER root
