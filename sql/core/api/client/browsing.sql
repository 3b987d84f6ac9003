-- Paging through many jobs, a backlog and a long history. A sort or a limit cannot pass a view's security barrier, so
-- these functions find one page of keys by index, and their callers read the rows of those keys from the views.

-- The view reads past row-level security, so it filters by the caller behind a security barrier.
CREATE OR REPLACE VIEW pgrelay.runs WITH (security_barrier) AS
WITH viewer AS MATERIALIZED (SELECT * FROM pgrelay._viewer())
SELECT g.id AS run_id, g.queue_id AS job_id, g.job_name AS name, g.scheduled_for, g.started_at, g.finished_at, g.status,
       CASE WHEN m.reads THEN g.message END AS message, g.sqlstate, CASE WHEN m.reads THEN g.detail END AS detail,
       CASE WHEN m.reads THEN g.hint END AS hint, g.command_tag, CASE WHEN m.reads THEN g.notices END AS notices,
       g.cause, g.attempt, g.skipped_slots, g.backend_pid,
       -- A subquery for each row would be costed high enough to start the JIT compiler, even for a user's few runs.
       ((SELECT jsonb_object_agg(id, name) FROM pgrelay.node) ->> g.node_id::text) COLLATE "C" AS node, g.owner,
       CASE WHEN m.reads THEN g.context END AS context, (g.period).from_at AS period_from,
       (g.period).to_at AS period_to
FROM (
    SELECT * FROM pgrelay.log WHERE job_name IS NOT NULL AND (SELECT sees_all FROM viewer)
    UNION ALL
    SELECT * FROM pgrelay.log
    WHERE job_name IS NOT NULL AND NOT (SELECT sees_all FROM viewer) AND owner = (SELECT name FROM viewer)
) AS g
CROSS JOIN LATERAL (SELECT (SELECT is_admin FROM viewer) OR g.owner = (SELECT name FROM viewer)) AS m (reads);
COMMENT ON VIEW pgrelay.runs IS 'The ended runs of jobs that the caller may see.';

-- Names in order, after p_after. p_only is NULL, or failing, paused, running or coming: the jobs that timelines
-- draw, which may launch before p_until, by default within a day.
-- This and the next are planned afresh on each call, so that the filters that are not in use fold away.
CREATE OR REPLACE FUNCTION pgrelay._find_jobs(
    p_containing text, p_only text, p_after text, p_limit integer, p_until timestamptz DEFAULT NULL) RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN ARRAY(
        SELECT j.job_name FROM pgrelay.queue AS j
        WHERE pgrelay._is_live_job(j) AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, j.owner, j.by_admin))
          AND (p_after IS NULL OR j.job_name > p_after)
          AND (p_containing IS NULL OR strpos(lower(j.job_name COLLATE "default"), lower(p_containing)) > 0)
          AND CASE p_only WHEN 'failing' THEN j.last_status = 'error'
                          WHEN 'paused' THEN j.paused
                          WHEN 'running' THEN j.job_name = ANY (ARRAY(
                              SELECT job_name FROM pgrelay.lease WHERE pgrelay._run_status(run_id) = 'running'
                              UNION SELECT options ->> 'name' FROM pgrelay.queue
                              WHERE pgrelay._is_workflow_run(queue) AND first_run_at IS NOT NULL))
                          WHEN 'coming' THEN NOT j.paused AND j.channel NOT IN (SELECT name FROM pgrelay.channel WHERE paused)
                              -- A job whose lease has died is due again, although its row has moved on.
                              AND (j.run_at < coalesce(p_until, now() + interval '1 day') OR j.run_id IS NOT NULL)
                          ELSE true END
        ORDER BY j.job_name LIMIT p_limit);
END
$$;

-- Ids of the ended runs of one job or of all, latest start first, after the run p_before in that order.
CREATE OR REPLACE FUNCTION pgrelay._find_runs(
    p_name text, p_failed boolean, p_finished_after timestamptz, p_before bigint, p_limit integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
    v_before timestamptz := (
        SELECT started_at FROM pgrelay.log WHERE id = p_before AND (v_viewer.sees_all OR owner = v_viewer.name));
BEGIN
    RETURN ARRAY(
        SELECT g.id FROM pgrelay._ended_runs(
            p_name, CASE WHEN NOT v_viewer.sees_all THEN v_viewer.name END, p_failed, p_finished_after, v_before, p_before,
            p_limit) AS g
        ORDER BY g.started_at DESC, g.id DESC LIMIT p_limit);
END
$$;

-- Ids of the latest ended runs of each of these jobs.
CREATE OR REPLACE FUNCTION pgrelay._latest_runs(p_names text[], p_each integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN ARRAY(
        SELECT latest.id FROM unnest(p_names) AS wanted (name) CROSS JOIN LATERAL (
            SELECT g.id FROM pgrelay.log AS g
            -- As a range, the name stays in the sort key, which only the index on names and times can give.
            WHERE g.job_name BETWEEN wanted.name AND wanted.name AND (v_viewer.sees_all OR g.owner = v_viewer.name)
            ORDER BY g.job_name DESC, g.started_at DESC LIMIT p_each
        ) AS latest);
END
$$;

-- Ids of events, highest first, below p_before. p_state is NULL or a state of the view `events`.
CREATE OR REPLACE FUNCTION pgrelay._find_events(p_channel text, p_state text, p_before bigint, p_limit integer)
RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_few constant integer := 5000;
    v_viewer record := pgrelay._viewer();
    v_nodes smallint[] := pgrelay._this_node() || ARRAY(SELECT id FROM pgrelay.node);
    v_leased bigint[] := ARRAY(
        SELECT l.queue_id FROM pgrelay.lease AS l WHERE p_state IS NULL OR pgrelay._leased_row_state(l.run_id) = p_state);
    v_own record := pgrelay._newest_events(v_viewer.name, p_before);
    v_way text;
    v_ids bigint[];
BEGIN
    -- A user's page is most often among its own newest events. Otherwise a few events are quickest found by their
    -- channel and state, and a page of many by walking down the ids.
    FOREACH v_way IN ARRAY ARRAY['own', 'state', 'id'] LOOP
        CONTINUE WHEN (v_way = 'own' AND v_viewer.sees_all) OR (v_way = 'state' AND p_channel IS NULL AND p_state IS NULL);
        v_ids := ARRAY(
            WITH event AS NOT MATERIALIZED (
                SELECT *, pgrelay._is_waiting(q) AS is_waiting FROM pgrelay.queue AS q
                -- With _kind(), the planner would expect few events, and sort them all.
                WHERE q.job_name IS NULL AND q.job_id IS NULL AND q.workflow_run_id IS NULL
                  AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin))
                  AND (v_way <> 'own' OR q.id = ANY (v_own.ids))
                  AND (p_channel IS NULL OR q.channel = p_channel) AND (p_before IS NULL OR q.id < p_before))
            (SELECT id FROM event
             WHERE v_way = 'state' AND coalesce(p_state = 'waiting', true) AND is_waiting AND node_id = ANY (v_nodes)
             UNION ALL
             SELECT id FROM event
             WHERE v_way = 'state' AND coalesce(p_state IN ('failed', 'cancelled'), true) AND resolved_at IS NOT NULL
               AND (p_state IS NULL OR resolution = p_state)
             LIMIT v_few)
            UNION
            -- As one expression, the state matches no partial index, whose rows would all have to be sorted.
            (SELECT id FROM event
             WHERE v_way <> 'state' AND (p_state IS NULL OR p_state = CASE WHEN is_waiting THEN 'waiting' ELSE resolution END)
             ORDER BY id DESC LIMIT p_limit)
            UNION
            SELECT id FROM event WHERE id = ANY (v_leased) AND (p_state IS DISTINCT FROM 'waiting' OR resolution IS NULL));
        EXIT WHEN CASE v_way WHEN 'own' THEN v_own.is_all OR cardinality(v_ids) >= p_limit
                             ELSE p_state = 'running' OR cardinality(v_ids) < v_few END;
    END LOOP;
    RETURN ARRAY(SELECT id FROM unnest(v_ids) AS id ORDER BY id DESC LIMIT p_limit);
END
$$;
