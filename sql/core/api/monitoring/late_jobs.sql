-- The source of `overdue` for jobs: runs that are more than a minute late. Rows of a paused channel wait on purpose.

-- Late jobs that have no lease. An outage makes every job one, so this reads nothing but the index queue_job_due.
CREATE OR REPLACE FUNCTION pgrelay._late_idle_jobs(p_owner text)
RETURNS TABLE (id bigint, name text, owner text, due_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT j.id, j.job_name, pgrelay._owning_user(j.owner, j.by_admin), j.run_at FROM pgrelay.queue AS j
    WHERE j.job_name IS NOT NULL AND j.resolution IS NULL AND NOT j.paused
      AND j.run_at < statement_timestamp() - pgrelay._late_after()
      AND j.run_id IS DISTINCT FROM 0  -- That is a workflow which waits for its own run.
      AND j.node_id IS NOT DISTINCT FROM (SELECT pgrelay._this_node())  -- With =, the planner may take queue_due.
      AND (p_owner IS NULL OR pgrelay._owns(p_owner, j.owner, j.by_admin))
      AND j.id NOT IN (SELECT * FROM pgrelay._excused_rows())
      AND j.channel NOT IN (SELECT c.name FROM pgrelay.channel AS c WHERE c.paused)
      AND j.job_name NOT IN (
          SELECT l.job_name FROM pgrelay.lease AS l WHERE l.job_name IS NOT NULL AND l.node_id = pgrelay._this_node());
END;

-- A leased job is late if its lease has died, if its run is over and a lock keeps the outcome on the lease, or if it
-- is given back again and again by a Processor that cannot connect. It is also late while it works through earlier
-- occurrences or manual runs, with its next occurrence waiting. A NULL cause is left to _why_waiting().
CREATE OR REPLACE FUNCTION pgrelay._late_leased_jobs()
RETURNS TABLE (id bigint, name text, owner text, due_at timestamptz, cause text, hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_before timestamptz := clock_timestamp() - pgrelay._late_after();
BEGIN
    RETURN QUERY
    SELECT j.job_id, j.name, pgrelay._owning_user(j.owner, j.by_admin), owed.due_at,
           CASE WHEN run.lacks_connection THEN coalesce(
               (pgrelay._why_claimers_were_away(c, l.due_at)).cause, 'it is waiting for a connection') END,
           CASE WHEN run.lacks_connection THEN 'See the Processor''s log. If the server is full, raise max_connections.' END
    FROM pgrelay.lease AS l
    CROSS JOIN LATERAL (SELECT * FROM pgrelay._job AS j WHERE j.name = l.job_name AND j.node_id = l.node_id LIMIT 1) AS j
    JOIN pgrelay.channel AS c ON c.name = l.channel
    CROSS JOIN LATERAL pgrelay._lease_status(l) AS status
    CROSS JOIN LATERAL (
        SELECT status <> 'running'
                   AND (l.outcome IS NULL OR coalesce(l.orphaned_at < clock_timestamp() - interval '1 second', true)),
               status = 'running' AND l.due_at < v_before AND l.processor_id IS NOT NULL AND l.worker_pid IS NULL
                   AND l.remote IS NULL AND c.action_type IN ('adhoc', 'sql', 'health'),
               j.options ? 'catch_up' OR (l.launched_at > j.next_run_at AND EXISTS (
                   SELECT FROM pgrelay.queue AS r
                   WHERE r.job_id = j.job_id AND r.run_at < j.next_run_at AND r.resolution IS NULL AND r.run_id IS NULL))
    ) AS run (is_over, lacks_connection, is_behind)
    -- A run that was cut short is still owed, although its launch moved the job on.
    CROSS JOIN LATERAL (
        SELECT CASE WHEN run.lacks_connection THEN l.due_at
                    WHEN status IN ('interrupted', 'unstarted') THEN least(l.due_at, j.next_run_at)
                    ELSE j.next_run_at END) AS owed (due_at)
    WHERE l.node_id = pgrelay._this_node() AND l.job_name IS NOT NULL AND (
        run.lacks_connection
        OR ((run.is_over OR (run.is_behind AND j.job_id NOT IN (SELECT * FROM pgrelay._excused_rows())
                             AND NOT (SELECT pgrelay._is_held(q) FROM pgrelay.queue AS q WHERE q.id = j.job_id)))
            AND owed.due_at < v_before AND NOT j.paused AND NOT c.paused));
END
$$;

-- Each job's oldest retry, manual run or backfill, if it is late and the job is doing nothing. It hops from job to
-- job in the index queue_job_id. A job that is late itself is reported as that.
CREATE OR REPLACE FUNCTION pgrelay._late_extra_runs()
RETURNS TABLE (id bigint, name text, owner text, due_at timestamptz, what text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_before timestamptz := clock_timestamp() - pgrelay._late_after();
    v_run pgrelay.queue;
BEGIN
    LOOP
        SELECT * INTO v_run FROM pgrelay.queue AS q
        WHERE q.job_id > coalesce(v_run.job_id, 0) AND pgrelay._is_waiting(q) IS TRUE  -- Hidden from queue_due.
        ORDER BY q.job_id, q.run_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        CONTINUE WHEN v_run.run_at >= v_before;
        RETURN QUERY
        SELECT v_run.id, j.job_name::text, pgrelay._owning_user(j.owner, j.by_admin), v_run.run_at,
               CASE pgrelay._cause(v_run) WHEN 'manual' THEN 'A manual run' WHEN 'backfill' THEN 'A backfill'
                                          WHEN 'retry' THEN 'A retry' ELSE 'A run' END || ' of job'
        FROM pgrelay.queue AS j
        WHERE j.id = v_run.job_id AND v_run.node_id = pgrelay._this_node()
          AND v_run.id NOT IN (SELECT * FROM pgrelay._excused_rows())
          AND (j.run_at >= v_before OR j.paused OR j.resolution IS NOT NULL)
          AND NOT (SELECT c.paused FROM pgrelay.channel AS c WHERE c.name = v_run.channel)
          -- The moment between two of its runs is no stall.
          AND (greatest(j.last_run_at, (SELECT g.finished_at FROM pgrelay.log AS g WHERE g.id = j.last_run_id))
               > v_before) IS NOT TRUE
          AND NOT EXISTS (SELECT FROM pgrelay.lease AS l
                          WHERE l.job_name = j.job_name AND l.node_id = j.node_id
                            AND pgrelay._lease_status(l) = 'running')
          AND NOT EXISTS (SELECT FROM pgrelay.queue AS r WHERE r.workflow_id = j.id AND r.first_run_at IS NOT NULL);
    END LOOP;
END
$$;

-- Why a job that catches up is late, if it has been running since it was due. NULLs for any other job.
CREATE OR REPLACE FUNCTION pgrelay._why_behind(p_id bigint, OUT cause text, OUT hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT 'it has fallen behind, and catches up one occurrence at a time',
           'If the gap grows, make its runs quicker or its occurrences fewer. Without p_catch_up, one run covers them all.'
    INTO cause, hint FROM pgrelay.queue AS j
    WHERE j.id = p_id AND pgrelay._kind(j) = 'job' AND j.options ? 'catch_up'
      AND j.last_run_at > greatest(j.run_at, clock_timestamp() - pgrelay._late_after());
END
$$;

-- With p_most, only that many of the late jobs without a lease are listed. The 100 latest are looked into one by one.
CREATE OR REPLACE FUNCTION pgrelay._overdue_jobs(p_owner text, p_most integer) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_most_explained constant integer := 100;
    v_now timestamptz := clock_timestamp();
BEGIN
    IF pgrelay._all_paused() THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH late (id, name, owner, due_at, cause, hint, what) AS MATERIALIZED (
        (SELECT *, NULL::text, NULL::text, 'Job' FROM pgrelay._late_idle_jobs(p_owner) ORDER BY due_at LIMIT p_most)
        UNION ALL
        SELECT *, 'Job' FROM pgrelay._late_leased_jobs() WHERE p_owner IS NULL OR owner = p_owner
        UNION ALL
        SELECT id, name, owner, due_at, NULL, NULL, what FROM pgrelay._late_extra_runs()
        WHERE p_owner IS NULL OR owner = p_owner),
    general AS MATERIALIZED (SELECT * FROM pgrelay._why_nothing_starts()),
    explained (by_id) AS MATERIALIZED (
        SELECT jsonb_object_agg(j.id, CASE WHEN behind.cause IS NULL THEN to_jsonb(pgrelay._why_waiting(j.id))
                                           ELSE to_jsonb(behind) END)
        FROM (SELECT * FROM late ORDER BY due_at LIMIT v_most_explained) AS j, pgrelay._why_behind(j.id) AS behind)
    SELECT 'overdue', j.name, 'problem', j.due_at,
           format('%s "%s" is late by %s: %s.', j.what, j.name, pgrelay._spell_seconds(j.seconds), coalesce(
               (SELECT cause FROM general), j.cause, (TABLE explained) #>> ARRAY[j.id::text, 'cause'], 'so are many others')),
           coalesce((SELECT hint FROM general), j.hint, (TABLE explained) #>> ARRAY[j.id::text, 'hint'],
                    'Start with those that are latest.'),
           j.owner, NULL, NULL, NULL
    FROM (SELECT *, date_part('epoch', v_now - due_at)::bigint AS seconds FROM late OFFSET 0) AS j;
END
$$;

-- How many rows _overdue_jobs() leaves out for p_most.
CREATE OR REPLACE FUNCTION pgrelay._overdue_jobs_beyond(p_owner text, p_most integer) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off
SET enable_bitmapscan = off SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT count(*) FROM (SELECT FROM pgrelay._late_idle_jobs(p_owner) ORDER BY due_at OFFSET p_most) AS rest
            WHERE NOT (SELECT pgrelay._all_paused()));
END
$$;
