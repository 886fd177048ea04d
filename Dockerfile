# Any glibc image with Python 3.15 or newer and its venv module. NVIDIA's library does not load on musl.
ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY exporter exporter
# Both secrets are optional: pip's configuration, for a private index, and the CA bundle that signs it.
RUN --mount=type=secret,id=pip-config --mount=type=secret,id=pip-ca \
    set -e; \
    if [ -s /run/secrets/pip-config ]; then export PIP_CONFIG_FILE=/run/secrets/pip-config; fi; \
    if [ -s /run/secrets/pip-ca ]; then export PIP_CERT=/run/secrets/pip-ca; fi; \
    python3 -m venv /opt/gpustall; \
    /opt/gpustall/bin/pip install --quiet --no-cache-dir --disable-pip-version-check --constraint constraints.txt .; \
    /opt/gpustall/bin/pip uninstall --quiet --yes pip setuptools

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="gpustall" \
      org.opencontainers.image.description="Says why work is not running on a GPU cluster"
# Slim images ship no bytecode, and on a read-only root every NVML probe would compile its imports again.
RUN python3 -m compileall -q -x '/(tests?|site-packages)/' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/gpustall /opt/gpustall
ENV PATH=/opt/gpustall/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1
USER 65534:65534
EXPOSE 10471 10472
ENTRYPOINT ["gpustall"]
CMD ["serve"]
