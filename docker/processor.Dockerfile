# The Processor and the pg_relay command. Build from the repository's root:
#
#   docker build -f docker/processor.Dockerfile -t pg-relay .
#
# To build without a network, put the wheels of the dependencies and of hatchling in docker/wheels/ and add
# --build-arg PIP_NO_INDEX=1.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ARG PIP_NO_INDEX=0
USER root
COPY . /source
RUN python -m venv /opt/pg_relay \
    && /opt/pg_relay/bin/pip install --no-cache-dir --find-links /source/docker/wheels /source

FROM ${BASE}
COPY --from=build /opt/pg_relay /opt/pg_relay
ENV PATH=/opt/pg_relay/bin:$PATH
USER nobody
STOPSIGNAL SIGTERM
ENTRYPOINT ["pg_relay"]
CMD ["run"]
