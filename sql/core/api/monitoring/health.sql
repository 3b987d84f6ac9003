-- How many of a channel's rows are due. Reading by line skips those that are not, but must visit each row that it
-- counts, since a line is an expression. So a backlog is counted from the channel's part of the index alone.
CREATE OR REPLACE FUNCTION pgrelay._due_depth(p_channel text) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_few constant integer := 100;
    v_depth bigint;
BEGIN
    SELECT count(*) INTO v_depth FROM (
        SELECT FROM pgrelay._due_lines(p_channel) AS head, LATERAL (
            SELECT FROM pgrelay.queue AS q WHERE pgrelay._waits_in(q, head.line) AND q.run_at <= statement_timestamp()
            ORDER BY q.run_at LIMIT v_few) AS due
        LIMIT v_few) AS counted;
    IF v_depth = v_few THEN
        SELECT count(*) INTO v_depth FROM pgrelay.queue AS q
        WHERE pgrelay._is_waiting(q) AND q.node_id = pgrelay._this_node() AND q.channel = p_channel
          AND q.run_at <= statement_timestamp();
    END IF;
    RETURN v_depth;
END
$$;

-- health(), and from the same look at the sources the rows of _first_problems(p_listed). Those are NULL if p_listed is,
-- or if one of our tables is locked.
CREATE OR REPLACE FUNCTION pgrelay._health(p_listed integer) RETURNS TABLE (
    healthy boolean, processors integer, due_depth bigint, oldest_due_age interval, overdue_jobs bigint,
    failing_jobs bigint, running bigint, node text, node_state text, absent_nodes integer, replication_lag interval,
    problems json)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_node smallint := pgrelay._this_node();
    v_most_overdue integer := coalesce(p_listed, 1);
    v_found pgrelay._problem[];
BEGIN
    SELECT count(*) FILTER (WHERE p.severity = 'problem') = 0, count(*) FILTER (WHERE p.kind = 'overdue'),
           count(*) FILTER (WHERE p.kind = 'failing' AND p.channel IS NULL),
           coalesce(array_agg(p) FILTER (WHERE p_listed IS NOT NULL), '{}')
    INTO healthy, overdue_jobs, failing_jobs, v_found FROM pgrelay._all_problems(p_most_overdue := v_most_overdue) AS p;
    overdue_jobs := overdue_jobs + pgrelay._overdue_jobs_beyond(NULL, v_most_overdue);
    processors := pgrelay._live_processors();

    -- Rows of a paused channel wait on purpose, and are not due.
    SELECT coalesce(sum(pgrelay._due_depth(c.name)), 0), v_now - min(oldest.run_at) INTO due_depth, oldest_due_age
    FROM pgrelay.channel AS c CROSS JOIN LATERAL pgrelay._oldest_due(c.name, NULL) AS oldest
    WHERE NOT c.paused;

    SELECT count(*) INTO running FROM pgrelay.lease AS l WHERE l.node_id = v_node AND pgrelay._lease_status(l) = 'running';

    absent_nodes := 0;
    IF pgrelay._in_cluster() THEN
        SELECT min(n.name) FILTER (WHERE n.is_self), coalesce(min(n.state) FILTER (WHERE n.is_self), 'joining'),
               count(*) FILTER (WHERE NOT n.is_self AND n.state <> 'live'), max(n.replication_lag)
        INTO node, node_state, absent_nodes, replication_lag
        FROM pgrelay.list_nodes() AS n;
    END IF;
    IF p_listed IS NOT NULL THEN
        SELECT coalesce(json_agg(p), '[]') INTO problems FROM pgrelay._first_problems(p_listed, v_found) AS p;
    END IF;
    RETURN NEXT;
EXCEPTION WHEN lock_not_available THEN
    healthy := false;  -- The view problems names the lock.
    RETURN NEXT;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.health() RETURNS TABLE (
    healthy boolean, processors integer, due_depth bigint, oldest_due_age interval, overdue_jobs bigint,
    failing_jobs bigint, running bigint, node text, node_state text, absent_nodes integer, replication_lag interval)
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT healthy, processors, due_depth, oldest_due_age, overdue_jobs, failing_jobs, running, node, node_state,
           absent_nodes, replication_lag
    FROM pgrelay._health(NULL)
$$;
COMMENT ON FUNCTION pgrelay.health IS
    'One row on this node. It is healthy unless a row of pgrelay.problems has the severity "problem".';

CREATE OR REPLACE FUNCTION pgrelay._snapshot_health() RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO pgrelay.health_snapshot (node_id, healthy, processors, due_depth, oldest_due_age, overdue_jobs,
                                         failing_jobs, running, node, node_state, absent_nodes, replication_lag)
    SELECT pgrelay._this_node(), healthy, processors, due_depth, oldest_due_age, overdue_jobs, failing_jobs, running,
           node, node_state, absent_nodes, replication_lag
    FROM pgrelay.health()
$$;

-- The view `jobs`, counted by state. Only the few jobs that may be running or broken are looked at one by one.
CREATE OR REPLACE FUNCTION pgrelay._job_counts() RETURNS TABLE (state text, jobs bigint)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN QUERY
    WITH unusual AS MATERIALIZED (
        SELECT j.state, j.paused FROM (
            SELECT job_name FROM pgrelay.lease WHERE job_name IS NOT NULL
            UNION SELECT options ->> 'name' FROM pgrelay.queue WHERE pgrelay._is_workflow_run(queue) AND first_run_at IS NOT NULL
            UNION SELECT job_name FROM pgrelay.queue WHERE job_name IS NOT NULL AND last_status <> 'ok' AND resolution = 'broken'
        ) AS n JOIN pgrelay._job AS j ON j.name = n.job_name
        WHERE j.state IN ('running', 'broken'))
    SELECT c.state, sum(c.jobs)::bigint FROM (
        SELECT CASE WHEN paused THEN 'paused' ELSE 'scheduled' END, count(*) FROM pgrelay.queue
        WHERE job_name IS NOT NULL AND resolution IS NULL GROUP BY paused
        UNION ALL
        SELECT u.state, 1 FROM unusual AS u
        UNION ALL
        SELECT CASE WHEN u.paused THEN 'paused' ELSE 'scheduled' END, -1 FROM unusual AS u WHERE u.state = 'running'
    ) AS c (state, jobs)
    GROUP BY c.state HAVING sum(c.jobs) > 0;
END
$$;
