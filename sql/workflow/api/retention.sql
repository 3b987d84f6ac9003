-- Runs are purged with the log. A run stays as long as its audit row is needed. Returns how many went.
CREATE OR REPLACE FUNCTION pgrelay._purge_workflow_runs(p_before timestamptz, p_limit integer) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_run record;
    v_runs bigint := 0;
    v_rows bigint := 0;
    v_count bigint;
BEGIN
    FOR v_run IN
        SELECT r.run_id FROM pgrelay._workflow_run AS r
        WHERE r.finished_at <= p_before
          AND NOT EXISTS (SELECT FROM pgrelay._workflow_run AS later
                          WHERE later.run_id = r.run_id AND (later.round, later.log_id) > (r.round, r.log_id))
          AND NOT EXISTS (SELECT FROM pgrelay.queue AS j
                          WHERE j.id = r.job_id AND j.resolution IS NULL AND j.last_run_id = r.log_id)
          AND (SELECT pgrelay._is_still_needed(g) FROM pgrelay.log AS g WHERE g.id = r.log_id) IS NOT TRUE
          -- A half-done run stays to be resumed, also while its workflow is withdrawn and may be registered again.
          AND CASE WHEN r.status <> 'ok' AND pgrelay._is_half_done(r) THEN NOT EXISTS (
              SELECT FROM pgrelay._coverage_within(r.name, pgrelay._period_range(r.period)) AS c, pgrelay._job_named(r.name) AS j
              WHERE c.state = 'gap' AND (j.id IS NULL OR pgrelay._uses_periods(j))) ELSE true END
        ORDER BY r.finished_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    LOOP
        -- Only with the lock is it certain that retry_workflow() has not queued it again.
        CONTINUE WHEN EXISTS (SELECT FROM pgrelay.queue WHERE workflow_run_id = v_run.run_id);
        DELETE FROM pgrelay._workflow_run WHERE run_id = v_run.run_id;
        DELETE FROM pgrelay._workflow_item WHERE run_id = v_run.run_id;
        DELETE FROM pgrelay._workflow_value WHERE run_id = v_run.run_id;
        DELETE FROM pgrelay._workflow_result WHERE run_id = v_run.run_id;
        GET DIAGNOSTICS v_count = ROW_COUNT;
        v_runs := v_runs + 1;
        v_rows := v_rows + v_count;
        EXIT WHEN v_rows > 10 * p_limit;
    END LOOP;

    IF v_runs > 0 OR p_limit IS NULL THEN
        DELETE FROM pgrelay._workflow_graph WHERE id = ANY (ARRAY(
            SELECT g.id FROM pgrelay._workflow_graph AS g
            WHERE g.created_at <= p_before
              AND NOT EXISTS (SELECT FROM pgrelay._workflow_run AS r WHERE r.name = g.name AND r.graph_id = g.id)
              AND g.id NOT IN (
                  SELECT (options -> 'graph')::bigint FROM pgrelay.queue WHERE pgrelay._is_workflow_run(queue)
                  UNION ALL
                  SELECT (j.options -> 'graph')::bigint FROM pgrelay.queue AS j
                  WHERE pgrelay._is_live_job(j) AND j.options ? 'graph'
                  UNION ALL
                  SELECT (j.options -> 'graph')::bigint FROM pgrelay.queue AS j
                  WHERE j.resolved_at IS NOT NULL AND j.options ? 'graph')
            FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN v_runs;
END
$$;
