# Two targets: `cloud`, which has no torch and also serves as the operator's CLI, and `edge`, which can use a GPU.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS base
# The folders exist in the image so that new volumes take their owner.
RUN useradd --uid 10001 --create-home protofed \
    && install --directory --owner protofed --mode 700 /state /data /models /cache /admin /invite \
    && python -m venv --without-pip /opt/protofed
ENV PATH=/opt/protofed/bin:$PATH VIRTUAL_ENV=/opt/protofed UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
ENTRYPOINT ["protofed"]

# The installer is mounted into the steps that need it, and stays out of the images.
FROM ${BASE_IMAGE} AS installer
COPY requirements/dev.lock /tmp/
RUN python -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir --quiet --constraint /tmp/dev.lock uv

FROM installer AS wheel
COPY . /source
RUN /opt/uv/bin/uv build --quiet --wheel --out-dir /wheel /source

FROM base AS cloud
COPY requirements/cloud.lock /opt/protofed/
RUN --mount=type=bind,from=installer,source=/opt/uv/bin/uv,target=/tmp/uv \
    /tmp/uv pip install --quiet --requirement /opt/protofed/cloud.lock
RUN --mount=type=bind,from=installer,source=/opt/uv/bin/uv,target=/tmp/uv \
    --mount=type=bind,from=wheel,source=/wheel,target=/tmp/wheel \
    /tmp/uv pip install --quiet --no-deps /tmp/wheel/*.whl
USER protofed
ENV PROTOFED_STATE=/state PROTOFED_LISTEN=0.0.0.0:7443
# The second is for the dashboard, once PROTOFED_DASHBOARD asks for it.
EXPOSE 7443 7480
# Starting Python every 3 s would cost more than an idle cloud does, so an answer holds for a minute.
# Compose starts nothing beside an unhealthy cloud, so one that edges only crowd off the cores must not count as that.
HEALTHCHECK --interval=3s --timeout=30s --retries=10 --start-period=60s \
    CMD test -n "$(find /tmp -name cloud-answered -mmin -1)" \
        || { protofed cloud health --profile "${PROTOFED_ADMIN_PROFILE:-$PROTOFED_STATE/admin.profile}" \
            --cloud "localhost:${PROTOFED_LISTEN##*:}" && touch /tmp/cloud-answered; }
CMD ["cloud", "serve"]

FROM base AS edge
COPY requirements/edge.lock /opt/protofed/
RUN --mount=type=bind,from=installer,source=/opt/uv/bin/uv,target=/tmp/uv \
    /tmp/uv pip install --quiet --requirement /opt/protofed/edge.lock
RUN --mount=type=bind,from=installer,source=/opt/uv/bin/uv,target=/tmp/uv \
    --mount=type=bind,from=wheel,source=/wheel,target=/tmp/wheel \
    /tmp/uv pip install --quiet --no-deps /tmp/wheel/*.whl
USER protofed
ENV PROTOFED_STATE=/state PROTOFED_DATA=/data PROTOFED_MODELS=/models HF_HOME=/cache \
    PROTOFED_HEALTH_FILE=/tmp/cloud-answered
# GKE mounts the NVIDIA driver there, and does not tell the loader.
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64
# Healthy means that the cloud has answered within the last minute.
HEALTHCHECK --interval=3s --timeout=30s --retries=10 --start-period=120s \
    CMD test -n "$(find "$PROTOFED_HEALTH_FILE" -mmin -1)"
CMD ["edge", "serve"]
