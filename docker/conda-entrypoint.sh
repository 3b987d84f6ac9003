#!/bin/sh
# Takes the official image's POSTGRES_PASSWORD and POSTGRES_HOST_AUTH_METHOD, so either image can stand in
# for the other.
set -eu

if [ "$1" = postgres ] && [ ! -s "$PGDATA/PG_VERSION" ]; then
    method="${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}"
    if [ "$method" = trust ]; then
        initdb --auth=trust
    else
        printf '%s\n' "${POSTGRES_PASSWORD:?set it, or set POSTGRES_HOST_AUTH_METHOD=trust}" >/tmp/password
        initdb --auth=trust --pwfile=/tmp/password
        rm /tmp/password
    fi
    echo "host all all all $method" >>"$PGDATA/pg_hba.conf"
    echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
fi
exec "$@"
