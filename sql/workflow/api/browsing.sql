-- Finding runs by index, for callers that then read them from the views. Core's browsing.sql says why.

-- Ids of a workflow's runs, latest first, after the run p_before in that order.
CREATE OR REPLACE FUNCTION pgrelay._find_workflow_runs(p_name text, p_before bigint, p_limit integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
    v_before bigint := coalesce(p_before, 9223372036854775807);
BEGIN
    RETURN ARRAY(
        (SELECT DISTINCT r.run_id FROM pgrelay._workflow_run AS r
         WHERE r.name = p_name AND r.run_id < v_before
           AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, r.owner, r.by_admin))
         ORDER BY r.run_id DESC LIMIT p_limit)
        UNION
        SELECT q.workflow_run_id FROM pgrelay.queue AS q
        WHERE pgrelay._is_workflow_run(q) AND q.options ->> 'name' = p_name AND q.workflow_run_id < v_before
          AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin))
        ORDER BY 1 DESC LIMIT p_limit);
END
$$;

-- The workflow run that an audit row ended, or NULL.
CREATE OR REPLACE FUNCTION pgrelay._workflow_run_of(p_audit_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN (SELECT pgrelay._run_audited_in(g) FROM pgrelay.log AS g
            WHERE g.id = p_audit_id AND (v_viewer.sees_all OR g.owner = v_viewer.name));
END
$$;

-- Some items of a step, as workflow_steps shows them: first those that failed, and last those that succeeded. Each
-- row also says how many there are in all, and how many of them have succeeded.
CREATE OR REPLACE FUNCTION pgrelay._find_items(p_run_id bigint, p_step_number integer, p_limit integer)
RETURNS TABLE (item_number integer, item text, status text, message text, item_count bigint, items_done bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
    v_step integer := p_step_number - 1;
    v_run record;
    v_ended record;
    v_numbers int4multirange;
BEGIN
    SELECT s.fan, (s.fan -> 'list')::bigint AS list_id, (s.fan -> 'started')::integer AS started,
           s.status IN ('waiting', 'running') AS is_open,
           v_viewer.is_admin OR pgrelay._owns(v_viewer.name, r.owner, r.by_admin) AS manages
    INTO v_run FROM pgrelay._workflow_state AS r, pgrelay._steps_of(r.run_id, r.graph_id, r.state) AS s
    WHERE r.run_id = p_run_id AND s.number = v_step AND s.fan IS NOT NULL;
    IF NOT FOUND OR NOT (v_viewer.sees_all OR v_run.manages) THEN
        RETURN;
    END IF;
    SELECT count(*) FILTER (WHERE r.status = 'ok') AS done, count(*) FILTER (WHERE r.list_id <> v_run.list_id) AS earlier,
           (array_agg(r.item ORDER BY r.item) FILTER (WHERE r.status = 'error'))[:p_limit] AS failed
    INTO v_ended FROM pgrelay._workflow_result AS r
    WHERE (r.run_id, r.step) = (p_run_id, v_step) AND r.item > 0
      AND (r.list_id = v_run.list_id OR (r.status = 'ok' AND r.round >= (v_run.fan -> 'kept_since')::integer));

    -- The failed ones, those under way, the next to start, and the first.
    SELECT range_agg(int4range(n, n + 1)) INTO v_numbers FROM unnest(
        v_ended.failed || ARRAY(SELECT t.item FROM pgrelay._tasks_of(p_run_id) AS t WHERE t.step = v_step)
        || ARRAY(SELECT unnest(ARRAY[i, v_run.started + i]) FROM generate_series(1, p_limit) AS i)) AS n;
    RETURN QUERY
    SELECT i.place, CASE WHEN v_run.manages THEN i.value END, i.status, CASE WHEN v_run.manages THEN i.message END,
           (v_run.fan -> 'length')::bigint + v_ended.earlier, v_ended.done
    FROM pgrelay._items_of(p_run_id, v_step, v_run.fan, v_run.is_open, v_numbers) AS i
    ORDER BY i.status <> 'error', i.status <> 'running', i.status = 'ok', i.place LIMIT p_limit;
END
$$;
