ALTER TABLE pgrelay._pg_cron_job ADD COLUMN is_native boolean;
COMMENT ON COLUMN pgrelay._pg_cron_job.is_native IS 'Made by schedule_job(), and only changed through schema cron.';

-- Earlier releases did not record this. Schema cron makes every job with a login, in the detached lane.
UPDATE pgrelay._pg_cron_job AS c SET is_native = true
FROM pgrelay.queue AS j WHERE j.id = c.job_id AND c.source IS NULL AND NOT (j.login AND j.detached);
