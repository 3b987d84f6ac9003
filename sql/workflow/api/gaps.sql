-- A run that has left a gap is *half done* if some of its steps or items succeeded. A new run of that period would do
-- them a second time, so only p_again starts one. A backfill resumes the old run, and a manual run passes over its gap.

CREATE OR REPLACE FUNCTION pgrelay._is_half_done(p_run pgrelay._workflow_run) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_run.status = 'ok' OR (p_run.period).to_at IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pgrelay._coverage_within(p_run.name, pgrelay._period_range(p_run.period)) WHERE state <> 'covered')
       AND EXISTS (SELECT FROM pgrelay._workflow_result WHERE run_id = p_run.run_id AND status = 'ok');
END
$$;

-- The job's half-done runs whose periods overlap p_time. A resumed run may be among them, in progress.
CREATE OR REPLACE FUNCTION pgrelay._half_done_runs(p_job pgrelay.queue, p_time tstzrange)
RETURNS TABLE (run_id bigint, period tstzrange)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT r.run_id, pgrelay._period_range(r.period) FROM pgrelay._workflow_run AS r
    WHERE r.name = p_job.job_name AND r.status <> 'ok' AND (r.period).to_at > coalesce(lower(p_time), '-infinity')
      AND pgrelay._owning_user(r.owner, r.by_admin) IS NOT DISTINCT FROM pgrelay._owning_user(p_job.owner, p_job.by_admin)
      AND CASE WHEN pgrelay._period_range(r.period) && p_time THEN pgrelay._is_half_done(r) END;
END
$$;

-- The runs that a backfill of p_parts resumes: for each half-done period, the latest. A run cannot do part of its period.
CREATE OR REPLACE FUNCTION pgrelay._runs_to_resume(p_job pgrelay.queue, p_parts tstzmultirange)
RETURNS TABLE (run_id bigint, period tstzrange)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOR run_id, period IN SELECT * FROM pgrelay._half_done_runs(p_job, range_merge(p_parts)) ORDER BY 1 DESC LOOP
        IF period <@ p_parts THEN
            p_parts := p_parts - tstzmultirange(period);
            RETURN NEXT;
        ELSIF period && p_parts THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('run %s has done some steps for all of the time from %s to %s, so no backfill can take part of that',
                                 run_id, lower(period), upper(period)),
                HINT = 'Backfill all of it, which resumes that run. Or do those steps a second time, with p_again := true or --again.';
        END IF;
    END LOOP;
END
$$;

-- For a manual run of a workflow that catches up, which people expect to fill the oldest gap.
CREATE OR REPLACE FUNCTION pgrelay._remark_on_half_done_gap(p_job pgrelay.queue) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_run_id bigint := (SELECT max(r.run_id) FROM pgrelay._gaps(p_job, 1) AS g, pgrelay._half_done_runs(p_job, g.period) AS r);
BEGIN
    IF v_run_id IS NOT NULL THEN
        RAISE NOTICE 'this run leaves out the period of run %, as it would repeat the steps that succeeded there', v_run_id
            USING HINT = format('To fill that gap: SELECT pgrelay.retry_workflow(%s);', v_run_id);
    END IF;
END
$$;
