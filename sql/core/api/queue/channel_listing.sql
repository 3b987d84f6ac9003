-- The view reads past row-level security, so it filters by the caller behind a security barrier.
DO $do$
BEGIN
    EXECUTE format($view$
        CREATE OR REPLACE VIEW pgrelay.channels WITH (security_barrier) AS
        WITH viewer AS MATERIALIZED (SELECT * FROM pgrelay._viewer())
        SELECT c.name, c.action_type, CASE WHEN v.is_admin THEN c.action END AS action,
               c.paused, c.max_retries, c.retry_delay, c.max_concurrency, c.timeout, c.senders, c.node_restricted,
               c.batched, coalesce(n.due, 0) AS due, coalesce(n.running, 0) AS running,
               coalesce(n.failed, 0) AS failed, %s
        FROM pgrelay.channel AS c CROSS JOIN viewer AS v
        LEFT JOIN (
            SELECT q.channel,
                   count(*) FILTER (WHERE pgrelay._is_waiting(q) AND q.run_at <= statement_timestamp()) AS due,
                   -- A workflow's run has no lease.
                   count(*) FILTER (WHERE pgrelay._run_status(q.run_id) = 'running'
                                       OR (pgrelay._kind(q) = 'workflow_run' AND q.first_run_at IS NOT NULL)) AS running,
                   count(*) FILTER (WHERE pgrelay._kind(q) = 'event'
                                      AND 'failed' IN (q.resolution, pgrelay._leased_row_state(q.run_id))) AS failed
            FROM pgrelay.queue AS q
            WHERE (SELECT sees_all FROM viewer) OR q.owner = (SELECT name FROM viewer)
            GROUP BY q.channel
        ) AS n ON n.channel = c.name
        WHERE c.dropped_at IS NULL AND (v.sees_all OR pgrelay._may_send(v.name, c.senders))
    $view$, pgrelay._option_columns('{channel}', 'c.options', 'v.is_admin'));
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
