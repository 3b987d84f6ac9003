# PostgreSQL with plpython3u, pg_relay installed in it, and a Processor. From the repository's root:
#
#   export POSTGRES_PASSWORD=... PGRELAY_PASSWORD=...
#   docker compose -f docker/compose.yaml up --detach
#   docker compose -f docker/compose.yaml exec postgres psql -U postgres
#
# It is also a ready scheduler for servers elsewhere, such as managed ones:
#
#   1. Put each one's password in docker/secrets.env, as PG_RELAY_SECRET_BILLING='...', and the certificate of its
#      authority in docker/authorities/. Run `up` again after a change to the passwords.
#   2. SELECT pgrelay.register_server('billing', 'host=... dbname=app user=jobs password=${BILLING}
#                                     sslmode=verify-full sslrootcert=/authorities/billing.pem');
#   3. docker compose -f docker/compose.yaml exec processor pg_relay doctor
#   4. Schedule jobs with p_server := 'billing', or take over that server's pg_cron jobs:
#      docker compose -f docker/compose.yaml run --rm install import-cron --server billing --from DSN
#      That DSN must hold the role's password itself.
#
# POSTGRES_IMAGE and PG_RELAY_IMAGE name images to use instead of building these.
name: pg-relay

services:
  postgres:
    image: ${POSTGRES_IMAGE:-pg-relay-postgres:18}
    build:
      context: .
      dockerfile: postgres.Dockerfile
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the superuser}
      PGDATA: /var/lib/postgresql/cluster  # In the volume whatever the image's default is.
    volumes:
      - data:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60
    restart: unless-stopped

  # Installs or upgrades pg_relay, then exits.
  install:
    image: ${PG_RELAY_IMAGE:-pg-relay}
    build:
      context: ..
      dockerfile: docker/processor.Dockerfile
    command: [install]
    environment: &superuser
      PGHOST: postgres
      PGUSER: postgres
      PGPASSWORD: ${POSTGRES_PASSWORD}
    env_file: &secrets
      - path: secrets.env
        required: false
    volumes: &authorities
      - ./authorities:/authorities:ro
    depends_on:
      postgres:
        condition: service_healthy

  # The Processor's role is created without a password.
  password:
    image: ${POSTGRES_IMAGE:-pg-relay-postgres:18}
    entrypoint:
      - sh
      - -c
      - |
        psql --set ON_ERROR_STOP=1 <<'SQL'
        \getenv password PGRELAY_PASSWORD
        ALTER ROLE pgrelay PASSWORD :'password';
        SQL
    environment:
      <<: *superuser
      PGRELAY_PASSWORD: ${PGRELAY_PASSWORD:?choose a password for the Processor}
    depends_on:
      install:
        condition: service_completed_successfully

  processor:
    image: ${PG_RELAY_IMAGE:-pg-relay}
    environment:
      PGHOST: postgres
      PGDATABASE: postgres
      PGUSER: pgrelay
      PGPASSWORD: ${PGRELAY_PASSWORD}
    env_file: *secrets
    volumes: *authorities
    depends_on:
      password:
        condition: service_completed_successfully
    # Docker's default of ten seconds would kill it while runs are still finishing.
    stop_grace_period: 1m
    restart: unless-stopped

volumes:
  data:
