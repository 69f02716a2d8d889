# Dynamo from PyPI, with a generated model for its mocker. It needs no GPU.
# ai-dynamo 1.6.1 cannot be installed from wheels on Python 3.11 to 3.13, or on 3.15.
ARG BASE=docker.io/library/python:3.14-slim
FROM ${BASE}
COPY generate_model.py /usr/local/src/
# The import caches bytecode for only the modules that are used, which is much quicker than compiling all.
RUN pip install --no-cache-dir uv==0.14.1 \
    && uv pip install --system --no-cache ai-dynamo==1.6.1 \
    && pip uninstall --yes uv \
    && python /usr/local/src/generate_model.py /model \
    && PYTHONDONTWRITEBYTECODE= python -c 'import dynamo.frontend.main, dynamo.mocker.main'
ENV HOME=/tmp PYTHONUNBUFFERED=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_OFFLINE=1 OTEL_EXPORT_ENABLED=0
USER 65532:65532
