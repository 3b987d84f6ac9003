-- Ids of a user's events, highest first, below p_before. `is_all` is false if it has more than are worth reading one by one.
CREATE OR REPLACE FUNCTION pgrelay._newest_events(p_role text, p_before bigint, OUT ids bigint[], OUT is_all boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_most constant integer := 1000;
BEGIN
    ids := ARRAY(
        SELECT id FROM pgrelay.queue
        -- As a range, the owner stays in the sort key, which only the index queue_event_owner can give.
        WHERE NOT by_admin AND num_nonnulls(job_name, job_id, workflow_run_id) = 0
          AND owner BETWEEN p_role AND p_role AND (owner, id) < (p_role, coalesce(p_before, 9223372036854775807))
        ORDER BY owner DESC, id DESC LIMIT v_most);
    is_all := cardinality(ids) < v_most;
END
$$;

-- The caller's rows on these channels, counted from indexes. Due and failed rows are counted only as far as p_most,
-- unless that is NULL.
CREATE OR REPLACE FUNCTION pgrelay._channel_counts(p_names text[], p_most integer)
RETURNS TABLE (name text, due bigint, running bigint, failed bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
    v_nodes smallint[] := ARRAY(SELECT pgrelay._this_node() UNION SELECT id FROM pgrelay.node);
    -- A user's few events are counted by their ids. NULL for any other caller, whose events are counted by channel.
    v_few bigint[] := (SELECT ids FROM pgrelay._newest_events(v_viewer.name, NULL) WHERE is_all AND NOT v_viewer.sees_all);
BEGIN
    RETURN QUERY
    WITH own AS NOT MATERIALIZED (
        SELECT * FROM pgrelay.queue AS q WHERE v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin)),
    going AS (
        SELECT q.channel, count(*) FROM own AS q
        WHERE q.id = ANY (ARRAY(
            SELECT queue_id FROM pgrelay.lease WHERE pgrelay._run_status(run_id) = 'running'
            UNION ALL SELECT id FROM pgrelay.queue WHERE pgrelay._is_workflow_run(queue) AND first_run_at IS NOT NULL))
        GROUP BY q.channel),
    few AS (
        SELECT q.channel, count(*) FILTER (WHERE q.resolution = 'failed') AS failed,
               count(*) FILTER (WHERE pgrelay._is_waiting(q) AND q.run_at <= statement_timestamp()) AS due
        FROM pgrelay.queue AS q WHERE q.id = ANY (v_few) GROUP BY q.channel),
    just_failed AS MATERIALIZED (
        SELECT q.channel FROM pgrelay.queue AS q
        WHERE q.id = ANY (ARRAY(SELECT queue_id FROM pgrelay.lease WHERE pgrelay._leased_row_state(run_id) = 'failed'))
          AND pgrelay._kind(q) = 'event' AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin)))
    SELECT c.name,
           least(p_most, coalesce(few.due, 0) + (SELECT count(*) FROM (
                SELECT FROM unnest(v_nodes) AS n (id), pgrelay._due_lines(c.name, n.id) AS head, LATERAL (
                    SELECT FROM pgrelay.queue AS q
                    WHERE (v_few IS NULL OR (head.line).source <> '')
                      AND pgrelay._waits_in(q, head.line, n.id) AND q.run_at <= statement_timestamp()
                      AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, q.owner, q.by_admin))
                    ORDER BY q.run_at LIMIT p_most) AS due
                LIMIT p_most) AS counted)),
           coalesce(going.count, 0),
           least(p_most, coalesce(few.failed, 0) + (SELECT count(*) FROM (
                SELECT FROM own AS q
                WHERE v_few IS NULL
                  AND q.job_name IS NULL AND q.channel = c.name AND q.resolution = 'failed' AND q.job_id IS NULL
                ORDER BY q.job_name, q.channel, q.resolved_at LIMIT p_most) AS counted))
           + (SELECT count(*) FROM just_failed AS f WHERE f.channel = c.name)
    FROM unnest(p_names) AS c (name) LEFT JOIN going ON going.channel = c.name LEFT JOIN few ON few.channel = c.name;
END
$$;

-- The view reads past row-level security, so it filters by the caller behind a security barrier.
DO $do$
BEGIN
    EXECUTE format($view$
        CREATE OR REPLACE VIEW pgrelay.channels WITH (security_barrier) AS
        WITH viewer AS MATERIALIZED (SELECT * FROM pgrelay._viewer()),
        usable AS NOT MATERIALIZED (
            SELECT c.*, v.is_admin FROM pgrelay.channel AS c CROSS JOIN viewer AS v
            WHERE c.dropped_at IS NULL AND (v.sees_all OR pgrelay._may_send(v.name, c.senders)))
        SELECT c.name, c.action_type, CASE WHEN c.is_admin THEN c.action END AS action,
               c.paused, c.max_retries, c.retry_delay, c.max_concurrency, c.timeout, c.senders, c.node_restricted,
               c.batched, n.due, n.running, n.failed, %s
        FROM usable AS c
        -- DISTINCT ON lets the planner drop this join from a query that asks for no count.
        LEFT JOIN (
            SELECT DISTINCT ON (1) name COLLATE "C", due, running, failed
            FROM pgrelay._channel_counts(ARRAY(SELECT name FROM usable), NULL)
        ) AS n ON n.name = c.name
    $view$, pgrelay._option_columns('{channel}', 'c.options', 'c.is_admin'));
END
$do$;
COMMENT ON VIEW pgrelay.channels IS 'The channels that the caller may use, with their options and counts of rows.';

CREATE OR REPLACE FUNCTION pgrelay.list_channels() RETURNS TABLE (
    name text, action_type text, action text, paused boolean, max_retries integer, retry_delay interval,
    max_concurrency integer, timeout interval, senders text[], node_restricted boolean)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.name, c.action_type, c.action, c.paused, c.max_retries, c.retry_delay, c.max_concurrency, c.timeout,
           c.senders, c.node_restricted
    FROM pgrelay.channels AS c ORDER BY c.name
$$;
COMMENT ON FUNCTION pgrelay.list_channels IS 'The channels that the caller may use; only admins see the actions.';
