ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY requirements.lock ./
RUN pip install --no-cache-dir --constraint requirements.lock uv
COPY pyproject.toml README.md LICENSE tools/install-runtime.sh ./
COPY src src
RUN ./install-runtime.sh /opt/haulout

FROM ${BASE}
# The bootc and packages agents reach their host through nsenter, which Debian's base system has.
RUN nsenter --version
COPY --from=build /opt/haulout /opt/haulout
ENV PATH=/opt/haulout/bin:$PATH
USER 65532:65532
ENTRYPOINT ["haulout"]
