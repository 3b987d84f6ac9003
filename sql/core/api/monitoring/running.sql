-- What is running, and what it is waiting for.

-- The median of the job's last 20 successes, looked for among its last 500 results.
CREATE OR REPLACE FUNCTION pgrelay._usual_duration(p_name text, p_job_id bigint) RETURNS interval
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (
        SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY took) FROM (
            SELECT g.finished_at - g.started_at AS took
            FROM (SELECT queue_id, status, started_at, finished_at FROM pgrelay.log
                  WHERE job_name = p_name ORDER BY job_name DESC, started_at DESC LIMIT 500) AS g
            WHERE g.status = 'ok' AND g.queue_id = p_job_id LIMIT 20) AS successes);
END
$$;

-- The backend that executes a run. A caller of claim() that attached no session does that itself.
CREATE OR REPLACE FUNCTION pgrelay._executing_pid(p_lease pgrelay.lease) RETURNS integer
LANGUAGE sql VOLATILE
RETURN CASE WHEN p_lease.node_id <> pgrelay._this_node() THEN NULL
            WHEN pgrelay._alive(p_lease.worker_pid, p_lease.worker_started_at) THEN p_lease.worker_pid
            WHEN p_lease.processor_id IS NULL AND p_lease.worker_pid IS NULL THEN p_lease.claimer_pid END;

-- pg_blocking_pids() stalls the lock manager for a moment, so it is asked only about a backend that waits.
CREATE OR REPLACE FUNCTION pgrelay._blockers(p_pid integer) RETURNS integer[]
LANGUAGE sql VOLATILE STRICT
RETURN (SELECT nullif(ARRAY(SELECT DISTINCT unnest(pg_blocking_pids(a.pid)) ORDER BY 1), '{}')
        FROM pg_stat_get_activity(p_pid) AS a WHERE a.wait_event_type = 'Lock');

-- Who is at the head of the chain of locks that a backend waits behind. 0 is a prepared transaction.
CREATE OR REPLACE FUNCTION pgrelay._root_blocker(p_pid integer) RETURNS integer
LANGUAGE plpgsql VOLATILE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_root integer;
    v_next integer := (pgrelay._blockers(p_pid))[1];
BEGIN
    FOR i IN 1 .. 20 LOOP  -- A deadlock is a circle until the server breaks it.
        EXIT WHEN v_next IS NULL;
        v_root := v_next;
        v_next := (pgrelay._blockers(v_root))[1];
    END LOOP;
    RETURN v_root;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._spell_backend(p_pid integer) RETURNS text
LANGUAGE sql STABLE STRICT
RETURN CASE WHEN p_pid = 0 THEN 'a prepared transaction' ELSE format('pid %s', p_pid) || coalesce((
    SELECT format(' (%s)', nullif(concat_ws(', ', 'role "' || pg_get_userbyid(a.usesysid) || '"', a.state), ''))
    FROM pg_stat_get_activity(p_pid) AS a WHERE a.usesysid IS NOT NULL), '') END;

CREATE OR REPLACE FUNCTION pgrelay._how_to_end(p_pid integer) RETURNS text
LANGUAGE sql STABLE STRICT
RETURN CASE WHEN p_pid = 0 THEN 'Commit or roll back the transaction that pg_prepared_xacts shows.'
            ELSE format('Let that transaction end, or run SELECT pg_terminate_backend(%s);', p_pid) END;

-- The phase of a maintenance command or a COPY, and how far it has got where that is known.
CREATE OR REPLACE FUNCTION pgrelay._progress(p_pid integer) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(', ', command || ': ' || phase, (100 * done / nullif(total, 0))::text || '%') FROM (
        SELECT pid, 'VACUUM', phase, CASE phase WHEN 'vacuuming heap' THEN heap_blks_vacuumed
                                                WHEN 'scanning heap' THEN heap_blks_scanned END, heap_blks_total
        FROM pg_stat_progress_vacuum
        UNION ALL
        SELECT pid, command, phase, CASE WHEN tuples_total > 0 THEN tuples_done ELSE blocks_done END,
               CASE WHEN tuples_total > 0 THEN tuples_total ELSE blocks_total END
        FROM pg_stat_progress_create_index
        UNION ALL
        SELECT pid, 'ANALYZE', phase, sample_blks_scanned, sample_blks_total FROM pg_stat_progress_analyze
        UNION ALL
        SELECT pid, command, phase, heap_blks_scanned, heap_blks_total FROM pg_stat_progress_cluster
        UNION ALL
        SELECT pid, command, tuples_processed::text || ' rows', bytes_processed, bytes_total FROM pg_stat_progress_copy
    ) AS p (pid, command, phase, done, total)
    WHERE pid = p_pid LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgrelay._visible_runs() RETURNS TABLE (
    run_id bigint, name text, channel text, started_at timestamptz, elapsed interval, usual interval,
    backend_pid integer, wait_event text, blocked_by integer[], progress text, wait_event_type text, node text,
    workflow_run_id bigint, step text, event_id bigint, host text, pid integer, server text)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    WITH live AS MATERIALIZED (
        SELECT l.*, coalesce(q.job_id, q.id) AS job_id, pgrelay._executing_pid(l) AS pid, q.workflow_run_id AS of_run,
               q.options ->> 'name' AS workflow, q.options ->> 'step_name' AS step_name, q.options ->> 'server' AS on_server,
               CASE WHEN pgrelay._kind(q) = 'event' THEN q.id END AS of_event
        FROM pgrelay.lease AS l
        CROSS JOIN LATERAL (SELECT * FROM pgrelay.queue WHERE id = l.queue_id LIMIT 1) AS q
        WHERE q.run_id = l.run_id AND pgrelay._lease_status(l) = 'running'
          AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin)))
    SELECT l.run_id, coalesce(l.job_name, l.workflow), l.channel, l.launched_at, clock_timestamp() - l.launched_at,
           pgrelay._usual_duration(l.job_name, l.job_id), coalesce(l.pid, far.pid),
           coalesce(a.wait_event, far.wait_event), coalesce(pgrelay._blockers(l.pid), far.blocked_by),
           pgrelay._progress(l.pid), coalesce(a.wait_event_type, far.wait_event_type), pgrelay._node_name(l.node_id),
           l.of_run, l.step_name, l.of_event, c.host, c.pid, l.on_server
    FROM live AS l
    CROSS JOIN jsonb_to_record(coalesce(l.remote, '{}')) AS far (
        pid integer, wait_event text, wait_event_type text, blocked_by integer[])
    LEFT JOIN LATERAL pg_stat_get_activity(coalesce(l.pid, 0)) AS a ON true
    LEFT JOIN pgrelay._claimer AS c ON (c.backend_pid, c.backend_started_at) = (l.claimer_pid, l.claimer_started_at);

    IF pgrelay._has_workflows() THEN
        RETURN QUERY
        WITH going AS MATERIALIZED (
            SELECT q.workflow_id, q.workflow_run_id AS id, q.options ->> 'name' AS workflow, q.channel, q.first_run_at,
                   q.options, q.node_id
            FROM pgrelay.queue AS q
            WHERE pgrelay._is_workflow_run(q) AND q.first_run_at IS NOT NULL
              AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin))),
        -- By job, so that thousands of runs neither ask again nor are joined to it row by row.
        typical AS MATERIALIZED (
            SELECT jsonb_object_agg(w.workflow_id, pgrelay._usual_duration(w.workflow, w.workflow_id)) AS took
            FROM (SELECT DISTINCT workflow_id, workflow FROM going) AS w)
        SELECT r.id, r.workflow, r.channel, r.first_run_at, clock_timestamp() - r.first_run_at,
               (typical.took ->> r.workflow_id::text)::interval, NULL::integer, NULL, NULL::integer[],
               pgrelay._spell_progress(r.options), NULL, pgrelay._node_name(r.node_id), r.id, NULL,
               NULL::bigint, NULL, NULL::integer, NULL
        FROM going AS r, typical;
    END IF;
END
$$;

CREATE OR REPLACE VIEW pgrelay.running AS SELECT * FROM pgrelay._visible_runs() ORDER BY started_at, run_id;
COMMENT ON VIEW pgrelay.running IS
    'Leased runs and workflows'' runs in progress, oldest first, with what each is doing or waiting for.';
