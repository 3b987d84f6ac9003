-- What a row of pgrelay.queue is, and which line it waits in. The planner inlines each of these, and so finds the
-- predicates and the expression of the indexes in them.

-- An 'event'; a 'job'; an 'extra_run' of a job, which is a retry, a manual run or a backfill; a 'workflow_run'; a
-- 'task' of one of its steps; or a task's 'report', from a batch or because the run's row was locked. A query that needs a
-- partial index, such as that on job_name, must test that index's columns itself.
CREATE OR REPLACE FUNCTION pgrelay._kind(p_row pgrelay.queue) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_row.job_name IS NOT NULL THEN 'job'
            WHEN p_row.job_id IS NOT NULL THEN 'extra_run'
            WHEN p_row.workflow_run_id IS NULL THEN 'event'
            WHEN p_row.workflow_id IS NOT NULL THEN 'workflow_run'
            WHEN p_row.options ? 'report_to' THEN 'report'
            ELSE 'task' END;

-- Finds the rows of workflows' runs by the index queue_workflow. Until the queue has been analyzed, the planner takes
-- IS NOT NULL to hold for nearly every row, and a range for few.
CREATE OR REPLACE FUNCTION pgrelay._is_workflow_run(p_row pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_row.workflow_id BETWEEN 0 AND 9223372036854775807;

-- An event with no options: when it starts, and when it succeeds, there is nothing to decide.
CREATE OR REPLACE FUNCTION pgrelay._is_routine_event(p_row pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN num_nonnulls(p_row.job_name, p_row.job_id, p_row.options, p_row.period) = 0;

CREATE OR REPLACE FUNCTION pgrelay._is_waiting(p_row pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_row.resolved_at IS NULL AND p_row.run_id IS NULL AND NOT p_row.paused;

-- Whose row it is, when sources take turns: '' for its channel's, or else 'admin:' or 'user:' and then 'jobs:ROLE'
-- or 'workflow:ROLE:NAME'. With p_server it starts as 'admin@SERVER:' or 'user@SERVER:'. The index queue_due
-- repeats this expression, so changing it takes a migration.
CREATE OR REPLACE FUNCTION pgrelay._source(p_row pgrelay.queue) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_row.workflow_run_id IS NULL AND p_row.job_name IS NULL AND p_row.job_id IS NULL THEN ''
            ELSE CASE WHEN p_row.by_admin THEN 'admin' ELSE 'user' END || coalesce('@' || (p_row.options ->> 'server'), '')
                || CASE WHEN p_row.workflow_run_id IS NULL THEN ':jobs:' || p_row.owner
                        ELSE ':workflow:' || p_row.owner || ':' || coalesce(p_row.options ->> 'name', '') END END;

-- With ORDER BY run_at, id, this reads one line from the index queue_due.
CREATE OR REPLACE FUNCTION pgrelay._waits_in(
    p_row pgrelay.queue, p_line pgrelay._line, p_node smallint DEFAULT pgrelay._this_node()) RETURNS boolean
LANGUAGE sql STABLE
RETURN pgrelay._is_waiting(p_row) AND p_row.node_id = p_node AND p_row.channel = p_line.channel
    AND p_row.track = p_line.track AND (p_row.detached IS TRUE) = p_line.detached
    AND pgrelay._source(p_row) COLLATE "C" = p_line.source;

-- Sorts before every line of the channel, and is none of them: a row on the track 'inline' never has an empty source.
CREATE OR REPLACE FUNCTION pgrelay._before_lines_of(p_channel text) RETURNS pgrelay._line
LANGUAGE sql IMMUTABLE
RETURN ROW(p_channel, 'inline', false, '')::pgrelay._line;

-- The first row of each line after p_after, as far as the end of channel p_last. It hops through the index, and so
-- costs nothing for a line's other rows, nor for a channel with none.
-- pgspot: PS001, PS005, PS017 it must be inlined, so that a LIMIT stops it, and its callers have pinned the search_path.
CREATE OR REPLACE FUNCTION pgrelay._line_heads(
    p_after pgrelay._line, p_last text, p_node smallint DEFAULT pgrelay._this_node())
RETURNS TABLE (line pgrelay._line, id bigint, run_at timestamptz)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE hop (line, id, run_at) AS (
        SELECT p_after, NULL::bigint, NULL::timestamptz
        UNION ALL
        SELECT head.* FROM hop CROSS JOIN LATERAL (
            SELECT ROW(q.channel, q.track, q.detached IS TRUE, pgrelay._source(q))::pgrelay._line, q.id, q.run_at
            FROM pgrelay.queue AS q
            WHERE pgrelay._is_waiting(q) AND q.node_id = p_node AND q.channel <= p_last
              AND (q.channel, q.track, q.detached IS TRUE, pgrelay._source(q) COLLATE "C")
                  > ((hop.line).channel, (hop.line).track, (hop.line).detached, (hop.line).source)
            ORDER BY q.channel, q.track, q.detached IS TRUE, pgrelay._source(q) COLLATE "C", q.run_at, q.id
            LIMIT 1) AS head)
    SELECT * FROM hop WHERE id IS NOT NULL
$$;

-- The heads of a channel's lines that have a due row. Reading a channel line by line skips its rows that are not due.
CREATE OR REPLACE FUNCTION pgrelay._due_lines(p_channel text, p_node smallint DEFAULT pgrelay._this_node())
RETURNS TABLE (line pgrelay._line, id bigint, run_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay._line_heads(pgrelay._before_lines_of(p_channel), p_channel, p_node) AS head
    WHERE head.run_at <= statement_timestamp();
END;
