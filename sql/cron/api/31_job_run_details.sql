-- Only a definer can tell whether a run's backends are there. Being STABLE, it reads the leases with the
-- snapshot that the view reads the log with, so a run that ends meanwhile shows exactly once.
CREATE OR REPLACE FUNCTION cron._leased_runs()
RETURNS TABLE (jobid bigint, runid bigint, job_pid integer, owner text, status text, start_time timestamptz)
LANGUAGE sql STABLE SECURITY DEFINER ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    SELECT coalesce(q.job_id, q.id), l.run_id, l.worker_pid, q.owner,
           CASE WHEN NOT pgrelay._lease_is_live(l) THEN 'failed'
                WHEN l.worker_pid IS NULL THEN 'connecting'
                ELSE 'running' END,
           l.launched_at
    FROM pgrelay.lease AS l JOIN pgrelay.queue AS q ON q.id = l.queue_id AND q.run_id = l.run_id
    WHERE l.channel = 'pg_relay.adhoc' AND pgrelay._caller_manages(q.owner, false)
$$;

-- Audit rows of what never started (skipped, expired, unscheduled) have no counterpart in pg_cron.
CREATE OR REPLACE VIEW cron.job_run_details WITH (security_barrier) AS
SELECT r.jobid, r.runid, r.job_pid,
       CASE WHEN j.id IS NOT NULL THEN coalesce(j.database, current_database()::text) END COLLATE "default" AS database,
       CASE WHEN j.id IS NULL THEN r.owner ELSE coalesce(j.run_as, 'pgrelay') END COLLATE "default" AS username,
       j.payload AS command, r.status, r.return_message, r.start_time, r.end_time
FROM pg_catalog.pg_database AS d  -- See cron.job.
JOIN (
    SELECT g.queue_id, g.id, g.backend_pid, g.owner,
           CASE g.status WHEN 'ok' THEN 'succeeded' ELSE 'failed' END,
           CASE WHEN g.status = 'cancelled' THEN 'job canceled'
                WHEN g.status <> 'ok' THEN concat('ERROR:  ', g.message, E'\n', 'DETAIL:  ' || g.detail || E'\n',
                                                  'HINT:  ' || g.hint || E'\n')
                WHEN g.command_tag = 'SELECT 1' THEN '1 row'
                WHEN g.command_tag LIKE 'SELECT %' THEN substr(g.command_tag, 8) || ' rows'
                ELSE g.command_tag END,
           g.started_at, g.finished_at
    FROM pgrelay.log AS g
    WHERE g.job_name IS NOT NULL AND g.channel = 'pg_relay.adhoc'
      AND (g.status IN ('ok', 'error', 'interrupted') OR (g.status = 'cancelled' AND g.backend_pid IS NOT NULL))
    UNION ALL
    SELECT l.jobid, l.runid, l.job_pid, l.owner, l.status, NULL, l.start_time, NULL FROM cron._leased_runs() AS l
) AS r (jobid, runid, job_pid, owner, status, return_message, start_time, end_time) ON d.datname = current_database()
JOIN cron._viewer() AS v ON v.is_admin OR r.owner = v.name
-- A job may have changed hands since the run, and its former owner must not read what it does now.
LEFT JOIN pgrelay.queue AS j ON j.id = r.jobid AND j.owner = r.owner;
COMMENT ON VIEW cron.job_run_details IS 'The runs of SQL jobs that the caller may see. Finished ones can be deleted.';

CREATE OR REPLACE FUNCTION cron._delete_run() RETURNS trigger
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pgrelay.log WHERE id = OLD.runid AND pgrelay._caller_manages(owner, false);
    RETURN CASE WHEN FOUND THEN OLD END;
END
$$;

CREATE OR REPLACE TRIGGER delete_run INSTEAD OF DELETE ON cron.job_run_details
FOR EACH ROW EXECUTE FUNCTION cron._delete_run();
