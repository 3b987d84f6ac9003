-- pgspot: PS010 by now the script has refused any existing schema but an empty one of a superuser.
CREATE SCHEMA IF NOT EXISTS pgrelay;
COMMENT ON SCHEMA pgrelay IS 'pg_relay: a job scheduler and durable queue';

-- The installer's records. They hold names and never oids, so they survive a restore and pg_upgrade.

CREATE TABLE pgrelay._installed_part (
    part         text PRIMARY KEY,
    needs        text NOT NULL,
    version      text NOT NULL,
    digest       text NOT NULL,
    installed_at timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE pgrelay._installed_part IS 'The installed parts, each with its release and a digest of its SQL.';

CREATE TABLE pgrelay._installed_migration (
    part       text,
    migration  text,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (part, migration)
);
COMMENT ON TABLE pgrelay._installed_migration IS 'The migrations that have run.';

CREATE TABLE pgrelay._installed_object (
    kind     text,
    identity text,
    part     text NOT NULL,
    from_api boolean NOT NULL,
    PRIMARY KEY (kind, identity)
);
COMMENT ON TABLE pgrelay._installed_object IS 'Which part made each object, named as by pg_identify_object().';
COMMENT ON COLUMN pgrelay._installed_object.from_api IS 'A function or view that every install defines anew.';
