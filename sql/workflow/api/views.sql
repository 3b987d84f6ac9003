-- The views read past row-level security, so each filters by the caller behind a security barrier.

CREATE OR REPLACE VIEW pgrelay.workflows WITH (security_barrier) AS
WITH viewer AS MATERIALIZED (SELECT * FROM pgrelay._viewer())
SELECT j.id AS job_id, j.job_name AS name, coalesce((j.options -> 'max_runs')::integer, 1) AS max_runs,
       (SELECT CASE WHEN m.manages THEN g.steps ELSE (
                   SELECT jsonb_agg(step - '{payload,when,wait_for,for_each}'::text[]) FROM jsonb_array_elements(g.steps) AS step)
               END
        FROM pgrelay._workflow_graph AS g WHERE g.id = (j.options -> 'graph')::bigint) AS steps,
       CASE WHEN j.options ? 'inputs' THEN ARRAY(SELECT jsonb_array_elements_text(j.options -> 'inputs')) END AS inputs,
       j.options ? 'batch' AS batch
FROM pgrelay.queue AS j
CROSS JOIN LATERAL (
    SELECT (SELECT is_admin FROM viewer) OR pgrelay._owns((SELECT name FROM viewer), j.owner, j.by_admin)
) AS m (manages)
WHERE pgrelay._is_live_job(j) AND j.channel = 'pg_relay.workflow' AND ((SELECT sees_all FROM viewer) OR m.manages);
COMMENT ON VIEW pgrelay.workflows IS 'The steps of each workflow that the caller may see. pgrelay.jobs has the rest.';

CREATE OR REPLACE VIEW pgrelay.workflow_runs WITH (security_barrier) AS
WITH viewer AS MATERIALIZED (SELECT * FROM pgrelay._viewer())
SELECT r.run_id, r.name, r.status,
       CASE WHEN (r.period).is_fixed THEN tstzrange((r.period).from_at, (r.period).to_at) END AS period,
       CASE WHEN m.manages THEN r.input END AS input,
       to_timestamp(0) + (r.state ->> 'began_us')::float8 * interval '1 microsecond' AS started_at, r.finished_at,
       r.job_id, r.state ->> 'cause' AS cause, r.scheduled_for, (r.state -> 'round')::integer AS attempt,
       CASE WHEN m.manages THEN r.message END AS message
FROM pgrelay._listed_workflow_state AS r
CROSS JOIN LATERAL (
    SELECT (SELECT is_admin FROM viewer) OR pgrelay._owns((SELECT name FROM viewer), r.owner, r.by_admin)
) AS m (manages)
WHERE (SELECT sees_all FROM viewer) OR m.manages;
COMMENT ON VIEW pgrelay.workflow_runs IS 'The runs of workflows that the caller may see, waiting and in progress too.';

-- A view calls functions with its reader's privileges, so this one checks its caller itself.
CREATE OR REPLACE FUNCTION pgrelay._visible_steps(p_run_id bigint, p_with_items boolean DEFAULT true) RETURNS TABLE (
    step text, item text, status text, attempt integer, started_at timestamptz, finished_at timestamptz, output jsonb,
    message text, after text[], step_number integer, item_number integer, waits_for text, waits_until timestamptz,
    signal text, signalled_by text, signalled_at timestamptz, may_signal boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 10
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
    v_run record;
BEGIN
    SELECT r.graph_id, r.state, r.owner, r.by_admin,
           v_viewer.is_admin OR pgrelay._owns(v_viewer.name, r.owner, r.by_admin) AS manages
    INTO v_run FROM pgrelay._workflow_state AS r WHERE r.run_id = p_run_id;
    RETURN QUERY
    SELECT s.step, CASE WHEN v_run.manages THEN x.value END, x.status, x.attempt, x.started_at, x.finished_at,
           CASE WHEN v_run.manages THEN x.output END, CASE WHEN v_run.manages THEN x.message END, s.after,
           s.number + 1, x.position, s.wait ->> 'phase', pgrelay._from_micros((s.wait -> 'until_us')::bigint),
           s.definition ->> 'signal', s.signal ->> 'by', pgrelay._from_micros((s.signal -> 'at_us')::bigint),
           CASE WHEN s.wait ? 'signal' AND s.signal IS NULL
                THEN pgrelay._may_signal(v_run.owner, v_run.by_admin, s.definition) ELSE false END
    FROM pgrelay._steps_of(p_run_id, v_run.graph_id, v_run.state) AS s
    CROSS JOIN LATERAL (
        SELECT NULL::integer, NULL, s.status, s.attempt, s.started_at, s.finished_at, s.output, s.message
        UNION ALL
        SELECT * FROM pgrelay._items_of(p_run_id, s.number, s.fan, s.status IN ('waiting', 'running')) WHERE p_with_items
    ) AS x (position, value, status, attempt, started_at, finished_at, output, message)
    WHERE v_viewer.sees_all OR v_run.manages
    ORDER BY s.number, x.position NULLS FIRST;
END
$$;

CREATE OR REPLACE VIEW pgrelay.workflow_steps AS
SELECT r.run_id, s.step, s.item, s.status, s.attempt, s.started_at, s.finished_at, s.output, s.message, s.after,
       s.step_number, s.item_number, r.name, s.waits_for, s.waits_until, s.signal, s.signalled_by, s.signalled_at
FROM pgrelay.workflow_runs AS r CROSS JOIN LATERAL pgrelay._visible_steps(r.run_id) AS s;
COMMENT ON VIEW pgrelay.workflow_steps IS
    'A row for each step of each run, and after that of a step with p_for_each, one for each of its items.';

-- The steps of these workflows, by name. `pg_relay apply` keeps a cursor on this while its files run. One on the view
-- would make them fail to alter or index pgrelay.queue.
CREATE OR REPLACE FUNCTION pgrelay._steps_by_name(p_names text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(w.name, w.steps) FROM pgrelay.workflows AS w WHERE w.name = ANY (p_names));
END
$$;
