# HSDS from PyPI, with the official image's Python version, configuration directory and entry point.
ARG BASE=docker.io/library/python:3.12-slim

# bitshuffle is the only dependency with no wheel for Python 3.12.
FROM ${BASE} AS builder
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
RUN pip install --no-cache-dir uv==0.14.1 \
    && CFLAGS="-O1 -g0" pip wheel --no-cache-dir --no-deps --wheel-dir /wheels bitshuffle

FROM ${BASE}
COPY --from=builder /usr/lib/*/libgomp.so.1* /usr/lib/
COPY --from=builder /usr/local/bin/uv /usr/local/bin/
COPY --from=builder /wheels /wheels
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_SYSTEM_PYTHON=1
# All versions share this layer. The next one replaces only the packages that differ.
RUN uv pip install /wheels/*.whl hsds==1.0.3
ARG VERSION
RUN uv pip install hsds==${VERSION} && python -c 'import hsds.datanode, hsds.servicenode' \
    && install -D --mode=644 /usr/local/lib/python3.12/site-packages/admin/config/config.yml /etc/hsds/config.yml
COPY hsds-entrypoint.sh /entrypoint.sh
ENTRYPOINT ["/bin/bash", "-c", "/entrypoint.sh"]
