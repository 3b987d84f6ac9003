-- It is part of core because the import fills it while pg_cron still holds the schema "cron".
-- No foreign key: every delete from the queue would pay for it, and an import must be remembered
-- after its job has gone, or repeating it would bring the job back.
CREATE TABLE pgrelay._pg_cron_job (
    job_id bigint PRIMARY KEY,
    jobname text COLLATE "C",
    username text COLLATE "C" NOT NULL,
    schedule text NOT NULL,
    spec text NOT NULL,
    source text,
    source_jobid bigint,
    awaits_handover boolean NOT NULL DEFAULT false
);
COMMENT ON TABLE pgrelay._pg_cron_job IS 'What a job is in pg_cron''s terms, if it was imported or made in them.';
COMMENT ON COLUMN pgrelay._pg_cron_job.schedule IS 'As typed. It holds while the job''s spec equals this row''s.';
COMMENT ON COLUMN pgrelay._pg_cron_job.source IS 'The pg_cron installation that the job was imported from.';
COMMENT ON COLUMN pgrelay._pg_cron_job.awaits_handover IS 'Paused only until the original is deactivated.';

CREATE INDEX _pg_cron_job_name ON pgrelay._pg_cron_job (jobname, username);
CREATE INDEX _pg_cron_job_source ON pgrelay._pg_cron_job (source, source_jobid) WHERE source IS NOT NULL;

ALTER TABLE pgrelay._pg_cron_job OWNER TO pgrelay_owner;
