-- A row that is stamped at 10:59:59 and commits at 11:00:01 belongs to the period that ends at 11:00. So the run of a
-- job that uses periods waits for the transactions that began before its period's end.

-- The databases whose transactions such a run waits for, as LIKE patterns: those in which its SQL runs. Another
-- server's transactions cannot be seen from here, so it is NULL if all of it runs on other servers. Such runs wait there.
CREATE OR REPLACE FUNCTION pgrelay._databases_to_settle(p_job pgrelay.queue) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_places jsonb := '[{}]';
BEGIN
    IF p_job.channel = 'pg_relay.workflow' THEN
        SELECT steps INTO v_places FROM pgrelay._workflow_graph WHERE id = (p_job.options -> 'graph')::bigint;
    END IF;
    RETURN (SELECT array_agg(DISTINCT coalesce(
                       pgrelay._as_like(pattern), regexp_replace(coalesce(name, current_database()), E'[\\\\%_]', E'\\\\\\&', 'g')))
            FROM (SELECT place ->> 'databases', coalesce(place ->> 'database', p_job.database)
                  FROM jsonb_array_elements(v_places) AS place WHERE NOT place ? 'server' AND p_job.options ? 'server' IS NOT TRUE
                  UNION ALL
                  -- A channel's action runs here, wherever the rest of its workflow does.
                  SELECT NULL, NULL FROM jsonb_array_elements(v_places) AS place
                  WHERE (SELECT c.action_type FROM pgrelay.channel AS c WHERE c.name = place ->> 'channel') = 'sql'
            ) AS places (pattern, name));
END
$$;

-- The same, or no row for a job that waits for no commits. Every launch asks, so the planner must inline it.
CREATE OR REPLACE FUNCTION pgrelay._settles_in(p_job pgrelay.queue) RETURNS SETOF text[]
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT pgrelay._databases_to_settle(p_job) FROM pgrelay._use_of_periods(p_job)
    WHERE p_job.options ? 'settle' IS NOT TRUE AND uses;
END;

-- The transactions that are open in those databases at p_at, which for an early claim is a moment away. Maintenance
-- and control connections, the claimers that have named their process, write none of the users' rows and are left out.
-- Oldest first; see Transaction in holds/policy.py.
CREATE OR REPLACE FUNCTION pgrelay._open_transactions(p_databases text[], p_at timestamptz)
RETURNS TABLE (at timestamptz, is_prepared boolean, has_written boolean, job_name text, who text, hint text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_databases oid[] := ARRAY(SELECT oid FROM pg_database WHERE datname LIKE ANY (p_databases));
BEGIN
    PERFORM pg_sleep_until(least(p_at, clock_timestamp() + interval '1 second')), pg_stat_clear_snapshot();
    RETURN QUERY
    WITH open AS MATERIALIZED (
        SELECT a.pid, a.xact_start, a.backend_xid IS NOT NULL AS has_xid FROM pg_stat_get_activity(NULL) AS a
        WHERE a.xact_start < p_at AND a.datid = ANY (v_databases) AND a.pid <> pg_backend_pid()
          AND a.backend_type NOT IN ('autovacuum worker', 'walsender', 'parallel worker')
          AND (SELECT c.pid FROM pgrelay._claimer AS c WHERE (c.backend_pid, c.backend_started_at) = (a.pid, a.backend_start)) IS NULL),
    step AS MATERIALIZED (
        SELECT l.worker_pid AS pid, (SELECT q.options ->> 'name' FROM pgrelay.queue AS q WHERE q.id = l.queue_id) AS workflow
        FROM pgrelay._leases_here() AS l WHERE l.channel = 'pg_relay.step')
    SELECT o.xact_start, false, o.has_xid, (SELECT s.workflow FROM step AS s WHERE s.pid = o.pid LIMIT 1),
           'a transaction of ' || pgrelay._spell_backend(o.pid), pgrelay._how_to_end(o.pid)
    FROM open AS o ORDER BY o.xact_start;
    -- Second, so that one which is prepared meanwhile is seen twice, and not missed.
    RETURN QUERY
    SELECT x.prepared, true, true, NULL, pgrelay._spell_backend(0), pgrelay._how_to_end(0)
    FROM pg_prepared_xact() AS x WHERE x.dbid = ANY (v_databases) ORDER BY x.prepared;
END
$$;
