-- Reading runs, whether they are in the queue or in history. workflow/policy/progress.py explains `state`.

-- The output of a task, or with task 0 the input of a run. p_stored is where 0.2.0 kept it.
CREATE OR REPLACE FUNCTION pgrelay._value_of(p_run_id bigint, p_task_id bigint, p_stored jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((SELECT value FROM pgrelay._workflow_value WHERE run_id = p_run_id AND task_id = p_task_id
                     ORDER BY given_at DESC LIMIT 1), p_stored);
END
$$;

-- The value of the signal that a step has been sent, or NULL.
CREATE OR REPLACE FUNCTION pgrelay._signal_value(p_run_id bigint, p_state jsonb, p_step integer) RETURNS jsonb
LANGUAGE sql STABLE
RETURN CASE WHEN p_state -> 'signals' ? p_step::text
            THEN pgrelay._value_of(p_run_id, (p_state -> 'signals' -> p_step::text -> 'id')::bigint, NULL) END;

-- Only one half of the union runs, and a user's half finds its rows by their owner.
CREATE OR REPLACE VIEW pgrelay._visible_workflow_run AS
SELECT * FROM pgrelay._workflow_run WHERE (SELECT sees_all FROM pgrelay._viewer())
UNION ALL
SELECT * FROM pgrelay._workflow_run
WHERE NOT (SELECT sees_all FROM pgrelay._viewer()) AND pgrelay._owns((SELECT name FROM pgrelay._viewer()), owner, by_admin);

-- Each run in its latest round. _listed_workflow_state leaves out the ended runs that the caller may not see.
-- A view calls functions with its reader's privileges, so these look for the input themselves.
DO $do$
DECLARE
    v_view constant text := $view$
        CREATE OR REPLACE VIEW %s AS
        SELECT q.workflow_run_id AS run_id, q.workflow_id AS job_id, q.options ->> 'name' COLLATE "C" AS name, q.owner, q.by_admin,
               (q.options -> 'graph')::bigint AS graph_id, q.options AS state,
               coalesce((SELECT v.value FROM pgrelay._workflow_value AS v WHERE v.run_id = q.workflow_run_id AND v.task_id = 0),
                        q.payload::jsonb) AS input,
               q.scheduled_for, q.period, CASE WHEN q.first_run_at IS NULL THEN 'waiting' ELSE 'running' END AS status,
               q.options #>> '{failure,0}' AS message, NULL::timestamptz AS finished_at
        FROM pgrelay.queue AS q WHERE pgrelay._is_workflow_run(q)
        UNION ALL
        SELECT r.run_id, r.job_id, r.name, r.owner, r.by_admin, r.graph_id, r.state,
               coalesce((SELECT v.value FROM pgrelay._workflow_value AS v WHERE v.run_id = r.run_id AND v.task_id = 0), r.input),
               r.scheduled_for, r.period, r.status, r.message, r.finished_at
        FROM %s AS r
        WHERE (SELECT true FROM pgrelay._workflow_run AS later
               WHERE later.run_id = r.run_id AND (later.round, later.log_id) > (r.round, r.log_id) LIMIT 1) IS NULL
          AND (SELECT true FROM pgrelay.queue AS q WHERE q.workflow_run_id = r.run_id AND q.workflow_id IS NOT NULL LIMIT 1) IS NULL
    $view$;
BEGIN
    EXECUTE format(v_view, 'pgrelay._workflow_state', 'pgrelay._workflow_run');
    EXECUTE format(v_view, 'pgrelay._listed_workflow_state', 'pgrelay._visible_workflow_run');
END
$do$;

-- The tasks of a run that are in the queue.
CREATE OR REPLACE FUNCTION pgrelay._tasks_of(p_run_id bigint) RETURNS TABLE (
    step integer, item integer, status text, attempt integer, started_at timestamptz, message text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT (q.options -> 'step')::integer, (q.options -> 'item')::integer,
           CASE WHEN q.options ->> 'phase' = 'wait_for' OR state IS NULL THEN 'waiting'
                WHEN state = 'done' THEN CASE q.options ->> 'phase' WHEN 'work' THEN 'ok' ELSE 'running' END
                WHEN state = 'failed' THEN 'error' ELSE state END,
           q.attempt,
           coalesce(pgrelay._from_micros((q.options ->> 'since_us')::bigint), l.launched_at),
           CASE WHEN q.attempt > 1 THEN (SELECT g.message FROM pgrelay.log AS g WHERE g.queue_id = q.id
                                         AND g.status = 'error' ORDER BY g.attempt DESC LIMIT 1)
                WHEN q.options ->> 'phase' = 'wait_for' THEN 'p_wait_for is not true yet' END
    FROM pgrelay.queue AS q LEFT JOIN pgrelay.lease AS l ON l.run_id = q.run_id
    CROSS JOIN LATERAL pgrelay._leased_row_state(q.run_id) AS state
    WHERE q.workflow_run_id = p_run_id AND pgrelay._kind(q) = 'task';
END;

-- Each step of a run, as a whole. Its attempts add up over the rounds.
CREATE OR REPLACE FUNCTION pgrelay._steps_of(p_run_id bigint, p_graph_id bigint, p_state jsonb) RETURNS TABLE (
    number integer, step text, after text[], fan jsonb, status text, attempt integer, started_at timestamptz,
    finished_at timestamptz, output jsonb, message text, definition jsonb, wait jsonb, signal jsonb)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET enable_hashjoin = on SET enable_mergejoin = on AS $$
BEGIN
    RETURN QUERY
    WITH defined AS (
        SELECT s.place::integer - 1 AS number, s.definition, p_state -> 'fans' -> (s.place - 1)::text AS fan,
               p_state -> 'waits' -> (s.place - 1)::text AS wait, p_state -> 'signals' -> (s.place - 1)::text AS signal,
               coalesce(substr(p_state ->> 'steps', s.place::integer, 1), 'w') AS letter
        FROM pgrelay._workflow_graph AS g, jsonb_array_elements(g.steps) WITH ORDINALITY AS s (definition, place)
        WHERE g.id = p_graph_id)
    SELECT d.number, d.definition ->> 'name', ARRAY(SELECT jsonb_array_elements_text(d.definition -> 'after')), d.fan,
           CASE WHEN e.has_result THEN r.status
                WHEN d.letter = 'b' THEN 'blocked' WHEN d.letter = 'l' THEN 'skipped' WHEN d.letter = 'n' THEN 'cancelled'
                WHEN d.wait IS NOT NULL OR d.letter = 'w' THEN 'waiting'
                ELSE coalesce(t.status, CASE WHEN p_state ? 'gave_way' THEN 'waiting' ELSE 'running' END) END,
           (coalesce(r.all_attempts, 0) + CASE WHEN d.letter = 'a' THEN coalesce(t.attempt, 1) ELSE 0 END)::integer,
           CASE WHEN e.has_result THEN r.started_at
                WHEN d.letter = 'a' THEN coalesce(
                    t.started_at, pgrelay._from_micros(coalesce(d.wait ->> 'step_us', d.fan ->> 'since_us')::bigint)) END,
           CASE WHEN e.has_result THEN r.finished_at END,
           CASE WHEN e.has_result THEN coalesce(
               pgrelay._value_of(p_run_id, r.task_id, r.output), pgrelay._signal_value(p_run_id, p_state, d.number)) END,
           CASE WHEN e.has_result THEN r.message ELSE t.message END, d.definition, d.wait, d.signal
    FROM defined AS d
    CROSS JOIN LATERAL (SELECT d.letter IN ('o', 's', 'e', 'c')) AS e (has_result)
    LEFT JOIN pgrelay._tasks_of(p_run_id) AS t ON t.step = d.number AND t.item = 0
    LEFT JOIN LATERAL (
        SELECT x.*, sum(x.attempts) OVER () AS all_attempts FROM pgrelay._workflow_result AS x
        WHERE (x.run_id, x.step, x.item) = (p_run_id, d.number, 0) ORDER BY x.round DESC, x.finished_at DESC LIMIT 1
    ) AS r ON true
    ORDER BY d.number;
END
$$;

-- The items of a step: those on its list, and those that earlier rounds have done. p_only has numbers on a list.
CREATE OR REPLACE FUNCTION pgrelay._items_of(
    p_run_id bigint, p_step integer, p_fan jsonb, p_is_open boolean, p_only int4multirange DEFAULT '{[1,2147483647)}')
RETURNS TABLE (
    place integer, value text, status text, attempt integer, started_at timestamptz, finished_at timestamptz,
    output jsonb, message text)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_list_id bigint := p_fan -> 'list';
    -- By item, so that a long list is not joined to them row by row.
    v_tasks jsonb := (SELECT jsonb_object_agg(t.item, t) FROM pgrelay._tasks_of(p_run_id) AS t WHERE t.step = p_step);
BEGIN
    RETURN QUERY
    SELECT i.position, i.value,
           coalesce(r.status, nullif(t.task ->> 'status', 'waiting'),
                    CASE WHEN p_is_open THEN 'waiting' ELSE 'cancelled' END),
           i.earlier_attempts + coalesce(r.attempts, (t.task -> 'attempt')::integer, 0),
           coalesce(r.started_at, (t.task ->> 'started_at')::timestamptz), r.finished_at,
           CASE WHEN r.status IS NOT NULL THEN pgrelay._value_of(p_run_id, r.task_id, r.output) END,
           coalesce(r.message, t.task ->> 'message')
    FROM unnest(p_only) AS span CROSS JOIN LATERAL (
        SELECT * FROM pgrelay._workflow_item AS x
        WHERE (x.run_id, x.list_id) = (p_run_id, v_list_id) AND x.item >= lower(span) AND x.item < upper(span) OFFSET 0) AS i
    CROSS JOIN LATERAL (SELECT v_tasks -> i.item::text) AS t (task)
    LEFT JOIN LATERAL (
        SELECT * FROM pgrelay._workflow_result AS x
        WHERE (x.run_id, x.step, x.item, x.list_id) = (p_run_id, p_step, i.item, v_list_id) LIMIT 1) AS r ON true
    UNION ALL
    SELECT i.position, i.value, r.status, i.earlier_attempts + r.attempts, r.started_at, r.finished_at,
           pgrelay._value_of(p_run_id, r.task_id, r.output), r.message
    FROM unnest(p_only) AS span CROSS JOIN LATERAL (
        SELECT * FROM pgrelay._workflow_result AS x
        WHERE (x.run_id, x.step) = (p_run_id, p_step) AND x.item >= lower(span) AND x.item < upper(span)
          AND x.status = 'ok' AND x.list_id <> v_list_id AND x.round >= (p_fan -> 'kept_since')::integer OFFSET 0) AS r
    CROSS JOIN LATERAL (
        SELECT * FROM pgrelay._workflow_item AS x
        WHERE (x.run_id, x.list_id, x.item) = (p_run_id, r.list_id, r.item) LIMIT 1) AS i;
END
$$;
