ARG BASE=docker.io/library/python:3.15-slim

FROM ${BASE} AS dependencies
RUN python -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.1
ENV PATH=$PATH:/opt/uv/bin UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN UV_PROJECT_ENVIRONMENT=/opt/roster uv sync --frozen --no-cache --no-dev --no-install-project

# Installed apart from its dependencies, so that a change of source makes one small layer.
FROM dependencies AS package
COPY README.md ./
COPY roster roster
RUN uv pip install --python /opt/roster --prefix /package --no-deps .

FROM ${BASE}
# The slim images ship no bytecode, and a read-only root cannot cache any.
RUN python -m compileall -q -x 'site-packages|idlelib|lib2to3|tkinter|turtle|/test/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=dependencies /opt/roster /opt/roster
COPY --from=package /package /opt/roster
ENV PATH=/opt/roster/bin:$PATH
USER 65532:65532
ENTRYPOINT ["roster"]
