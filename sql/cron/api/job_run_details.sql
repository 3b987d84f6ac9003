-- A view calls functions with its reader's privileges, and anyone may be the reader of these.
CREATE OR REPLACE FUNCTION cron._run_status(p_run_id bigint) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._run_status(p_run_id)
$$;

-- Audit rows of what never started (skipped, expired, unscheduled) have no counterpart in pg_cron.
CREATE OR REPLACE VIEW pgrelay.cron_job_run_details AS
SELECT r.jobid, r.runid, r.job_pid,
       CASE WHEN j.id IS NOT NULL THEN coalesce(j.database, (SELECT current_database()::text)) END COLLATE "default" AS database,
       CASE WHEN j.id IS NULL THEN r.owner ELSE coalesce(j.run_as, 'pgrelay') END COLLATE "default" AS username,
       j.payload AS command, r.status, r.return_message, r.start_time, r.end_time, r.owner
FROM (
    SELECT g.queue_id, g.id, g.backend_pid, g.owner,
           CASE g.status WHEN 'ok' THEN 'succeeded' ELSE 'failed' END,
           CASE WHEN g.status = 'cancelled' THEN 'job canceled'
                WHEN g.status <> 'ok' THEN concat('ERROR:  ', g.message, E'\n', 'DETAIL:  ' || g.detail || E'\n',
                                                  'HINT:  ' || g.hint || E'\n')
                WHEN g.returned_rows = -1 THEN g.command_tag
                WHEN g.returned_rows = 1 THEN '1 row'
                WHEN g.returned_rows >= 0 THEN g.returned_rows::text || ' rows'
                -- Runs of release 0.1.0, and those that finish() ended, have only the tag.
                WHEN g.command_tag = 'SELECT 1' THEN '1 row'
                WHEN g.command_tag LIKE 'SELECT %' THEN substr(g.command_tag, 8) || ' rows'
                ELSE g.command_tag END,
           g.started_at, g.finished_at
    FROM pgrelay.log AS g
    WHERE g.job_name IS NOT NULL AND g.channel = 'pg_relay.adhoc'
      AND (g.status IN ('ok', 'error', 'interrupted') OR (g.status = 'cancelled' AND g.backend_pid IS NOT NULL))
    UNION ALL
    SELECT coalesce(q.job_id, q.id), l.run_id, l.worker_pid, q.owner,
           CASE WHEN status = 'ok' THEN 'succeeded'
                WHEN status <> 'running' THEN 'failed'
                WHEN l.worker_pid IS NULL AND l.remote IS NULL THEN 'connecting'
                ELSE 'running' END,
           NULL, l.launched_at, NULL
    FROM pgrelay.lease AS l JOIN pgrelay.queue AS q ON q.id = l.queue_id AND q.run_id = l.run_id
    CROSS JOIN LATERAL cron._run_status(l.run_id) AS status
    WHERE l.channel = 'pg_relay.adhoc' AND status <> 'unstarted'
) AS r (jobid, runid, job_pid, owner, status, return_message, start_time, end_time)
-- A job may have changed hands since the run, and its former owner must not read what it does now.
LEFT JOIN pgrelay.queue AS j ON j.id = r.jobid AND j.owner = r.owner;
COMMENT ON VIEW pgrelay.cron_job_run_details IS 'cron.job_run_details with every role''s rows, to build views on.';

CREATE OR REPLACE VIEW cron.job_run_details WITH (security_barrier) AS
-- When each job's role last changed. A subquery for each row would be costed high enough to start the JIT compiler.
WITH role_changed AS (SELECT jsonb_object_agg(job_id, changed_at ORDER BY changed_at) AS by_job
                      FROM pgrelay._job_change WHERE before ? 'run_as')
SELECT r.jobid, r.runid, r.job_pid, r.database, r.username, r.command, r.status, r.return_message, r.start_time,
       r.end_time
FROM pg_catalog.pg_database AS d  -- See cron.job.
JOIN pgrelay.cron_job_run_details AS r ON d.datname = current_database()
WHERE (SELECT cron._sees_all()) OR r.owner = (SELECT current_user::text)
   -- Of a job that was scheduled for the reader, but not from when it ran as another role.
   OR (r.jobid IN (SELECT f.jobid FROM pgrelay._cron_job_for AS f WHERE f.username = current_user::text)
       AND r.start_time > coalesce((SELECT by_job FROM role_changed) ->> r.jobid::text, '-infinity')::timestamptz)
   OR (SELECT cron._shows_hidden_rows('job_run_details'));
COMMENT ON VIEW cron.job_run_details IS 'The runs of SQL jobs that the caller may see. Finished ones can be deleted.';

-- A rule deletes them in one pass, where a trigger would take a statement for each.
CREATE OR REPLACE RULE delete_runs AS ON DELETE TO cron.job_run_details
DO INSTEAD DELETE FROM pgrelay.log WHERE id = OLD.runid RETURNING OLD.*;
