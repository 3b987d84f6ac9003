-- Telling people what waits, and what will.

CREATE OR REPLACE FUNCTION pgrelay._held_runs(p_name text DEFAULT NULL) RETURNS TABLE (
    name text, cause text, step text, workflow_run_id bigint, due_at timestamptz, until timestamptz, reason text, hint text)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN QUERY
    SELECT n.name, pgrelay._cause(q), q.options ->> 'step_name', q.workflow_run_id, q.held_from,
           CASE WHEN NOT q.hold ? 'as_of_us' THEN nullif(q.held_until, 'infinity') END, q.hold ->> 'reason', q.hold ->> 'hint'
    FROM pgrelay.queue AS q CROSS JOIN LATERAL (SELECT pgrelay._job_name_of(q)) AS n (name)
    WHERE q.hold IS NOT NULL AND pgrelay._is_held(q) AND pgrelay._is_waiting(q) IS TRUE
      AND (p_name IS NULL OR n.name = p_name) AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin));
END
$$;

CREATE OR REPLACE VIEW pgrelay.held_runs AS SELECT * FROM pgrelay._held_runs();
COMMENT ON VIEW pgrelay.held_runs IS 'Runs and steps that are due and may not start yet, each with the reason.';

-- Until when nothing launches on this node: infinity if only resume_all() ends that, and NULL if it is not paused.
CREATE OR REPLACE FUNCTION pgrelay._paused_until() RETURNS timestamptz
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN CASE WHEN pgrelay._all_paused()
            THEN coalesce((SELECT until FROM pgrelay._pause WHERE NOT pgrelay._is_paused_copy()), 'infinity') END;

-- What moves the starts of these jobs, for those of them that have any such thing. `frozen` is for _start_of().
CREATE OR REPLACE FUNCTION pgrelay._plans(p_names text[])
RETURNS TABLE (name text, shift interval, "window" text, frozen text, freezes text[])
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN QUERY
    SELECT j.job_name::text, pgrelay._offset_of(j), j.options ->> 'window', f.frozen, f.names
    FROM pgrelay.queue AS j CROSS JOIN LATERAL (
        SELECT string_agg(pgrelay._to_micros(f.from_at)::text || ' ' || pgrelay._to_micros(f.to_at)::text, ' ' ORDER BY f.name),
               array_agg(f.name::text ORDER BY f.from_at)
        FROM pgrelay._freeze AS f WHERE f.to_at > least(j.run_at, now()) AND j.job_name LIKE f.jobs_like) AS f (frozen, names)
    WHERE j.job_name = ANY (p_names) AND pgrelay._is_live_job(j) AND (f.frozen IS NOT NULL OR j.options ?| '{window,delay,jitter}')
      AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, j.owner, j.by_admin));
END
$$;

-- When a run that is due at p_due_at will start, given a row of _plans(). It may be infinity.
CREATE OR REPLACE FUNCTION pgrelay._start_of(
    p_due_at timestamptz, p_spec text, p_zone text, p_shift interval, p_window text, p_frozen text) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN num_nonnulls(p_window, p_frozen) = 0 OR isfinite(p_due_at) IS NOT TRUE THEN p_due_at ELSE (pgrelay._ask(
    'start', coalesce(p_spec, ''), p_zone, round(extract(epoch FROM p_shift) * 1000000)::text, coalesce(p_window, ''),
    coalesce(p_frozen, ''), pgrelay._instant(p_due_at)))[1]::timestamptz END;

-- A row that no claim has looked at again in time is left to the other sources of `overdue`.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_held_rows(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (h.name) 'overdue', h.name, 'problem', h.since,
           format('Job "%s" is late by %s: %s.', h.name, pgrelay._spell_duration(v_now - h.since), h.hold ->> 'reason'),
           h.hold ->> 'hint', h.owner, NULL, NULL, NULL
    FROM (SELECT pgrelay._job_name_of(q), pgrelay._late_since(q), q.hold, pgrelay._owning_user(q.owner, q.by_admin)
          FROM pgrelay.queue AS q
          WHERE q.hold IS NOT NULL AND pgrelay._hold_key(q) COLLATE "C" IN ('commits', 'requires')
            AND (pgrelay._is_waiting(q) AND q.node_id = pgrelay._this_node() AND q.run_at >= v_now - pgrelay._late_after()
                 AND pgrelay._late_since(q) < v_now - pgrelay._late_after()) IS TRUE) AS h (name, since, hold, owner)
    WHERE (p_owner IS NULL OR h.owner = p_owner) AND NOT (SELECT pgrelay._all_paused())
    ORDER BY h.name, h.since;
END
$$;
