-- Finding the lines that have rows waiting. dispatch/policy/search.py says when.

-- The heads of the lines after a given one, in order. A channel with nothing waiting is never looked at.
-- pgspot: PS001, PS005, PS017 it must be inlined, so that a LIMIT stops it, and its callers have pinned the search_path.
CREATE OR REPLACE FUNCTION pgrelay._line_heads(p_channel text, p_track pgrelay.track)
RETURNS TABLE (channel text, track pgrelay.track, run_at timestamptz)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE hop AS (
        SELECT p_channel COLLATE "C" AS channel, p_track AS track, NULL::timestamptz AS run_at
        UNION ALL
        SELECT head.* FROM hop CROSS JOIN LATERAL (
            SELECT q.channel, q.track, q.run_at FROM pgrelay.queue AS q
            WHERE q.node_id = pgrelay._this_node() AND (q.channel, q.track) > (hop.channel, hop.track)
              AND q.resolved_at IS NULL AND q.run_id IS NULL AND NOT q.paused
            ORDER BY q.channel, q.track, q.run_at LIMIT 1) AS head)
    SELECT * FROM hop WHERE run_at IS NOT NULL
$$;

-- A whole sweep, made beside the polls. Its fields are those of a Sweep in dispatch/protocol.py.
CREATE OR REPLACE FUNCTION pgrelay._sweep_lines() RETURNS json
LANGUAGE sql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
    SELECT json_build_object(
        'heads', coalesce(json_agg(json_build_array(channel, track, pgrelay._to_micros(run_at))), '[]'),
        'began_us', pgrelay._to_micros(statement_timestamp()), 'ended_us', pgrelay._to_micros(clock_timestamp()))
    FROM pgrelay._line_heads('', 'inline')
$$;
