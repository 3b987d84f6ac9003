-- Jobs as people should see them: one whose run is over shows as recovery will leave it.
CREATE OR REPLACE VIEW pgrelay._job AS
SELECT j.id AS job_id, j.job_name AS name, j.spec,
       -- A spec's own zone overrules the job's, which is always a doubt.
       CASE WHEN j.timezone IS NOT NULL THEN coalesce(j.doubt ->> 'own_zone', j.timezone) END AS timezone,
       CASE WHEN j.resolution = 'broken' THEN 'broken'
            WHEN l.status = 'running' THEN 'running'
            WHEN j.channel = 'pg_relay.workflow' AND (
                SELECT true FROM pgrelay.queue AS r WHERE r.workflow_id = j.id AND r.first_run_at IS NOT NULL LIMIT 1
            ) THEN 'running'
            WHEN j.paused THEN 'paused'
            ELSE 'scheduled' END AS state,
       CASE WHEN j.resolution IS NOT NULL THEN NULL
            WHEN s.restored THEN l.due_at
            WHEN (j.spec IS NULL OR j.run_at = l.due_at) AND l.run_id = j.run_id AND l.spec_version = j.spec_version
                THEN NULL
            WHEN j.hold ? 'as_of_us' THEN pgrelay._due_at(j)  -- Its run_at is only the next look at it.
            ELSE nullif(j.run_at, 'infinity') END AS next_run_at,
       CASE WHEN s.has_result THEN l.launched_at ELSE j.last_run_at END AS last_run_at,
       CASE WHEN s.has_result THEN l.status ELSE j.last_status END AS last_status,
       j.run_count - (s.restored AND l.attempt = 1)::integer AS run_count,
       CASE WHEN NOT (s.restored AND l.attempt = 1 AND j.run_count = 1) THEN j.first_run_at END AS first_run_at,
       j.payload, nullif(j.channel, 'pg_relay.adhoc') AS channel, j.expire_at, j.detached, j.run_as, j.timeout,
       j.start_at, j.max_lateness, j.max_retries, j.concurrency_key, j.settings, j.database, j.login,
       j.on_failure, j.log_mode, j.paused, j.owner, j.by_admin, j.node_id, j.options
FROM pgrelay.queue AS j
LEFT JOIN LATERAL (
    SELECT l.run_id, l.due_at, l.attempt, l.spec_version, l.launched_at, pgrelay._run_status(l.run_id) AS status
    FROM pgrelay.lease AS l WHERE l.job_name = j.job_name AND l.node_id = j.node_id
    OFFSET 0  -- So that the status is asked once.
) AS l ON true
CROSS JOIN LATERAL (
    SELECT coalesce(l.run_id = j.run_id AND l.spec_version = j.spec_version AND l.status IN ('interrupted', 'unstarted'), false),
           l.status IN ('ok', 'error', 'cancelled', 'interrupted')
) AS s (restored, has_result)
WHERE pgrelay._is_live_job(j);

CREATE OR REPLACE FUNCTION pgrelay._describe_job(p_spec text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(pgrelay.describe(p_spec), 'Once');
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END
$$;

-- The view reads past row-level security, so it filters by the caller behind a security barrier. Only one half of
-- the union runs, and a user's half finds its jobs by their owner, so other roles' jobs cost it nothing.
DO $do$
BEGIN
    EXECUTE format($view$
        CREATE OR REPLACE VIEW pgrelay.jobs WITH (security_barrier) AS
        WITH viewer AS MATERIALIZED (SELECT * FROM pgrelay._viewer())
        SELECT j.job_id, j.name, j.spec, pgrelay._describe_job(j.spec) AS description, j.timezone, j.state,
               j.next_run_at, j.last_run_at, j.last_status, j.run_count, j.first_run_at,
               CASE WHEN m.manages THEN j.payload END AS payload, j.channel, j.expire_at, j.detached, j.run_as,
               j.timeout, j.start_at, j.max_lateness, j.max_retries,
               CASE WHEN m.manages THEN j.concurrency_key END AS concurrency_key,
               CASE WHEN m.manages THEN j.settings END AS settings, j.database, j.login, j.on_failure,
               j.log_mode AS log, (SELECT n.name FROM pgrelay.node AS n WHERE n.id = j.node_id) AS node, j.owner, j.paused,
               CASE WHEN j.channel IS NULL THEN j.options ? 'atomic' IS TRUE OR pgrelay._is_plain(j.payload)
                    ELSE (SELECT t.exactly_once FROM pgrelay.channel AS c
                          JOIN pgrelay._action_type AS t ON t.name = c.action_type WHERE c.name = j.channel)
               END AS exactly_once,
               (SELECT min(r.run_at) FROM pgrelay.queue AS r
                WHERE j.job_id IN (r.id, r.job_id) AND r.attempt > 1 AND r.resolution IS NULL AND r.run_id IS NULL
               ) AS next_retry_at, %s
        FROM (
            SELECT * FROM pgrelay._job WHERE (SELECT sees_all FROM viewer)
            UNION ALL
            SELECT * FROM pgrelay._job
            WHERE NOT (SELECT sees_all FROM viewer) AND pgrelay._owns((SELECT name FROM viewer), owner, by_admin)
        ) AS j
        CROSS JOIN LATERAL (
            SELECT (SELECT is_admin FROM viewer) OR pgrelay._owns((SELECT name FROM viewer), j.owner, j.by_admin)
        ) AS m (manages)
    $view$, pgrelay._option_columns('{job,recurring,once}', 'j.options', 'm.manages'));
END
$do$;
COMMENT ON VIEW pgrelay.jobs IS 'The jobs that the caller may see, with their state and every option.';

CREATE OR REPLACE FUNCTION pgrelay.list_scheduled_jobs(p_include_broken boolean DEFAULT false) RETURNS TABLE (
    job_id bigint, name text, spec text, description text, timezone text, state text, next_run_at timestamptz,
    last_run_at timestamptz, last_status text, run_count bigint, first_run_at timestamptz, payload text,
    channel text, expire_at timestamptz, detached boolean, run_as text, timeout interval, start_at timestamptz,
    max_lateness interval, max_retries integer, concurrency_key text, settings jsonb, database text,
    login boolean, on_failure text, log text, node text, owner text, paused boolean)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- The view describes every row's spec; here each distinct one is described once.
    RETURN QUERY
    WITH described AS MATERIALIZED (
        SELECT coalesce(s.spec, '') AS spec, pgrelay._describe_job(s.spec) AS words
        FROM (SELECT DISTINCT j.spec FROM pgrelay.jobs AS j) AS s)
    SELECT j.job_id, j.name, j.spec, d.words, j.timezone, j.state, j.next_run_at, j.last_run_at, j.last_status,
           j.run_count, j.first_run_at, j.payload, j.channel, j.expire_at, j.detached, j.run_as, j.timeout,
           j.start_at, j.max_lateness, j.max_retries, j.concurrency_key, j.settings, j.database, j.login,
           j.on_failure, j.log, j.node, j.owner, j.paused
    FROM pgrelay.jobs AS j JOIN described AS d ON d.spec = coalesce(j.spec, '')
    WHERE p_include_broken OR j.state <> 'broken'
    ORDER BY j.name;
END
$$;
COMMENT ON FUNCTION pgrelay.list_scheduled_jobs IS 'The jobs that the caller may see, with state and options.';

-- No run that ended after that instant started before this one. It is -infinity if p_most audit rows or more have ended since.
CREATE OR REPLACE FUNCTION pgrelay._earliest_start(p_finished_after timestamptz, p_most bigint) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (
        SELECT CASE WHEN count(*) >= p_most THEN '-infinity'
                    ELSE coalesce(min(g.started_at) FILTER (WHERE g.job_name IS NOT NULL), 'infinity') END
        FROM (SELECT started_at, job_name FROM pgrelay.log WHERE finished_at > p_finished_after
              ORDER BY finished_at LIMIT p_most) AS g);
END
$$;

-- The p_limit ended runs that started last, and any that started together with the oldest of those. A NULL name, owner
-- or instant admits all. A caller that is planned afresh on each call has the filters that are not in use fold away.
CREATE OR REPLACE FUNCTION pgrelay._ended_runs(
    p_name text, p_owner text, p_failed boolean, p_finished_after timestamptz, p_started_by timestamptz,
    p_below_id bigint, p_limit bigint) RETURNS SETOF pgrelay.log
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay.log AS g
    WHERE g.job_name IS NOT NULL AND (p_owner IS NULL OR g.owner BETWEEN p_owner AND p_owner)
      -- Hiding the name from the planner keeps a search for failures off a job's million successes.
      AND CASE WHEN p_failed THEN g.status = 'error' AND (p_name IS NULL OR g.job_name || '' = p_name)
               ELSE p_name IS NULL OR g.job_name BETWEEN p_name AND p_name END
      -- The bound on the start ends a walk back through the history that finds fewer than p_limit runs. Finding it
      -- may cost in proportion to the answer, which is small if there is any other filter.
      AND (p_finished_after IS NULL OR (g.finished_at > p_finished_after AND g.started_at >= (
          SELECT pgrelay._earliest_start(p_finished_after, 1000 + CASE
              WHEN p_name IS NULL AND p_owner IS NULL AND NOT p_failed THEN 2 * p_limit ELSE 0 END))))
      AND (p_below_id IS NULL OR (g.started_at <= p_started_by AND (g.started_at, g.id) < (p_started_by, p_below_id)))
    -- As a range, the name or the owner stays in the sort key. Only its index can give that, and with no need to sort.
    ORDER BY CASE WHEN p_failed THEN NULL WHEN p_name IS NOT NULL THEN g.job_name WHEN p_owner IS NOT NULL THEN g.owner END DESC,
             g.started_at DESC
    FETCH FIRST p_limit ROWS WITH TIES;
END;

CREATE OR REPLACE FUNCTION pgrelay.scheduled_job_runs(
    p_name text DEFAULT NULL, p_limit integer DEFAULT 100, p_finished_after timestamptz DEFAULT NULL)
RETURNS TABLE (
    run_id bigint, job_id bigint, name text, scheduled_for timestamptz, started_at timestamptz,
    finished_at timestamptz, status text, message text, sqlstate text, detail text, hint text, command_tag text,
    notices text[], cause text, attempt integer, skipped_slots bigint, backend_pid integer, node text)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_caller text := pgrelay._caller();
    v_is_admin boolean := pgrelay._caller_is_admin();
    v_sees_all boolean := v_is_admin OR pgrelay._inherits(v_caller, 'pgrelay_monitor');
BEGIN
    PERFORM pgrelay._check_count('p_limit', p_limit, 0), pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT r.id, r.queue_id, r.job_name, r.scheduled_for, r.started_at, r.finished_at, r.status,
           CASE WHEN m.reads THEN r.message END, r.sqlstate, CASE WHEN m.reads THEN r.detail END,
           CASE WHEN m.reads THEN r.hint END, r.command_tag, CASE WHEN m.reads THEN r.notices END,
           r.cause, r.attempt, r.skipped_slots, r.backend_pid, pgrelay._node_name(r.node_id)
    FROM (
        SELECT g.id, g.queue_id, g.job_name, g.scheduled_for, g.started_at, g.finished_at, g.status, g.message,
               g.sqlstate, g.detail, g.hint, g.command_tag, g.notices, g.cause, g.attempt, g.skipped_slots,
               g.backend_pid, g.node_id, g.owner
        FROM pgrelay._ended_runs(
            p_name, CASE WHEN NOT v_sees_all THEN v_caller END, false, p_finished_after, NULL, NULL, p_limit) AS g
        UNION ALL
        SELECT l.run_id, coalesce(q.job_id, q.id), l.job_name, l.scheduled_for, l.launched_at, NULL, l_status,
               NULL, NULL, NULL, NULL, NULL, NULL, l.cause, l.attempt, l.skipped_slots, pgrelay._worker_pid(l),
               l.node_id, q.owner
        FROM pgrelay.lease AS l CROSS JOIN LATERAL (SELECT * FROM pgrelay.queue WHERE id = l.queue_id LIMIT 1) AS q
        CROSS JOIN LATERAL pgrelay._lease_status(l) AS l_status
        WHERE l_status <> 'unstarted' AND l.job_name IS NOT NULL AND (p_name IS NULL OR l.job_name = p_name)
          AND q.run_id = l.run_id AND (v_sees_all OR q.owner = v_caller)
        UNION ALL
        SELECT q.workflow_run_id, q.workflow_id, q.options ->> 'name', q.scheduled_for, q.first_run_at, NULL, 'running',
               NULL, NULL, NULL, NULL, NULL, NULL, CASE q.options -> 'round' WHEN '1' THEN q.options ->> 'cause' ELSE 'retry' END,
               (q.options -> 'round')::integer, 0, NULL, q.node_id, q.owner
        FROM pgrelay.queue AS q
        WHERE pgrelay._is_workflow_run(q) AND q.first_run_at IS NOT NULL AND (p_name IS NULL OR q.options ->> 'name' = p_name)
          AND (v_sees_all OR q.owner = v_caller)
    ) AS r
    CROSS JOIN LATERAL (SELECT v_is_admin OR r.owner = v_caller) AS m (reads)
    ORDER BY r.started_at DESC, r.id DESC LIMIT p_limit;

    IF NOT FOUND AND p_name IS NOT NULL AND p_limit IS DISTINCT FROM 0 AND p_finished_after IS NULL AND NOT EXISTS (
        SELECT FROM pgrelay._job AS j WHERE j.name = p_name AND (v_sees_all OR j.owner = v_caller)
    ) THEN
        PERFORM pgrelay._no_such_job(p_name);
    END IF;
END
$$;
COMMENT ON FUNCTION pgrelay.scheduled_job_runs IS 'Runs of one job or of all, newest first, running ones included.';
