# The official PostgreSQL image plus plpython3u. pg_relay itself needs no file on the server.
#
#   docker build -f docker/postgres.Dockerfile --build-arg TAG=18 -t pg-relay-postgres:18 docker
ARG TAG=18
FROM postgres:${TAG}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends "postgresql-plpython3-${PG_MAJOR}" \
    && rm -rf /var/lib/apt/lists/*
