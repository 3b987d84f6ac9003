-- A due row is ready when its line is open, its channel has room, no lease is in its way, and, if it has a key, it is
-- that key's oldest row. Claims test these four, and `problems` explains a wait by the same functions.

-- p_all_paused is _all_paused(), which a sweep asks only once. Alerts go out even then.
CREATE OR REPLACE FUNCTION pgrelay._is_open(p_channel pgrelay.channel, p_track pgrelay.track, p_all_paused boolean)
RETURNS boolean
LANGUAGE sql VOLATILE
RETURN NOT p_channel.paused AND pgrelay._may_launch(p_channel.node_restricted)
    AND (NOT p_all_paused OR pgrelay._carries_alerts(p_channel.name, p_track));

CREATE OR REPLACE FUNCTION pgrelay._has_limits(p_channel pgrelay.channel) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_channel.max_concurrency IS NOT NULL OR p_channel.options ? 'rate_limit' IS TRUE;

-- How many more runs may start on a channel, whether its 'limit' or its 'rate' decides that, and when the rate next
-- allows more. Runs that are queued on one session are one run in progress.
CREATE OR REPLACE FUNCTION pgrelay._room_on(
    p_channel pgrelay.channel, p_now timestamptz, OUT runs bigint, OUT held_by text, OUT rises_at timestamptz)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_places bigint;
BEGIN
    IF p_channel.options ? 'rate_limit' OR p_channel.action_type = 'webhook' THEN
        SELECT a.starts, 'rate', a.rises_at INTO runs, held_by, rises_at
        FROM pgrelay._rate_allowance(p_channel.name, p_now) AS a;
    END IF;
    IF p_channel.max_concurrency IS NOT NULL THEN
        SELECT p_channel.max_concurrency - count(DISTINCT coalesce(l.worker_pid, -l.run_id)) INTO v_places
        FROM pgrelay._leases_here() AS l WHERE l.channel = p_channel.name;
        IF coalesce(v_places < runs, true) THEN
            SELECT v_places, 'limit', NULL INTO runs, held_by, rises_at;
        END IF;
    END IF;
END
$$;

-- The runs in progress that a row may not overlap. The unique indexes of pgrelay.lease have the last word.
CREATE OR REPLACE FUNCTION pgrelay._leases_in_the_way(p_job_name text, p_merge_hash bigint, p_key_hash bigint)
RETURNS TABLE (run_id bigint, shares text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT l.run_id, 'job' AS shares FROM pgrelay._current_leases() AS l WHERE l.job_name = p_job_name
    UNION ALL
    SELECT l.run_id, 'merge key' AS shares FROM pgrelay._current_leases() AS l WHERE l.merge_hash = p_merge_hash
    UNION ALL
    SELECT l.run_id, 'concurrency key' AS shares FROM pgrelay._current_leases() AS l WHERE l.key_hash = p_key_hash;
END;

-- A key's waiting rows, in the order in which they must start. When statistics say that the queue is empty, its partial
-- indexes all cost the same, and the planner may sort a whole one. So whoever reads this, or hops over keys, turns sorting off.
CREATE OR REPLACE FUNCTION pgrelay._rows_of_key(p_key_hash bigint) RETURNS SETOF pgrelay.queue
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay.queue AS q
    WHERE pgrelay._is_waiting(q) AND q.node_id = pgrelay._this_node() AND q.key_hash = p_key_hash ORDER BY q.run_at, q.id;
END;

CREATE OR REPLACE FUNCTION pgrelay._oldest_of_key(p_key_hash bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT q.id FROM pgrelay._rows_of_key(p_key_hash) AS q LIMIT 1);
END
$$;

-- The next p_limit keys that have rows waiting on a channel, by hopping from each to the next. The channel is tested
-- last, so that the planner cannot take the index queue_key and read past other channels' keys.
CREATE OR REPLACE FUNCTION pgrelay._keys_after(p_channel text, p_key_hash bigint, p_limit integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE hop (key_hash) AS (
            SELECT p_key_hash
            UNION ALL
            SELECT following.key_hash FROM hop CROSS JOIN LATERAL (
                SELECT q.channel, q.node_id, q.key_hash FROM pgrelay.queue AS q
                WHERE pgrelay._is_waiting(q) AND q.key_hash IS NOT NULL
                  AND (q.channel, q.node_id, q.key_hash) > (p_channel, pgrelay._this_node(), hop.key_hash)
                ORDER BY q.channel, q.node_id, q.key_hash LIMIT 1) AS following
            WHERE following.channel = p_channel AND following.node_id = pgrelay._this_node())
        SELECT key_hash FROM hop OFFSET 1 LIMIT p_limit);
END
$$;
