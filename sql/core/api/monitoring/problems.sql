-- The one answer to "is anything wrong?".
--
-- Its rows come from sources. A source is any function, of any part, of this shape:
--
--     pgrelay._problems_of_<topic>(p_owner text) RETURNS SETOF pgrelay._problem
--
-- p_owner is NULL unless only that role's rows will be shown, so a source may use it to count or to save work.
-- Sources run every few seconds while an alert is set: each reads an index that is small while all is well.
-- A message is a sentence that names its subject and the cause. A hint is the next step, as SQL where there is any.

CREATE OR REPLACE FUNCTION pgrelay._problem_kinds() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN '{no_processor,overdue,failing,node,cannot_launch,slow,unserved,missed,failed,backlog,paused,doubtful_spec,large_log}'::text[];

-- How long a due row may wait before any source calls it late.
CREATE OR REPLACE FUNCTION pgrelay._late_after() RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN interval '1 minute';

-- The two largest units, as the commands write them: 3ms, 4.2s, 5m07s, 2d03h. In an outage it is called for
-- every job, so both are SQL that the planner can inline.
CREATE OR REPLACE FUNCTION pgrelay._spell_seconds(p_whole bigint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN p_whole < 60 THEN p_whole::text || 's'
    WHEN p_whole < 3600 THEN (p_whole / 60)::text || 'm' || lpad((p_whole % 60)::text, 2, '0') || 's'
    WHEN p_whole < 86400 THEN (p_whole / 3600)::text || 'h' || lpad((p_whole % 3600 / 60)::text, 2, '0') || 'm'
    ELSE (p_whole / 86400)::text || 'd' || lpad((p_whole % 86400 / 3600)::text, 2, '0') || 'h'
END;

CREATE OR REPLACE FUNCTION pgrelay._spell_duration(p_duration interval) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_duration < '0.9995 seconds' THEN round(extract(epoch FROM p_duration) * 1000)::text || 'ms'
            WHEN p_duration < '9.95 seconds' THEN round(extract(epoch FROM p_duration), 1)::text || 's'
            ELSE pgrelay._spell_seconds(date_part('epoch', p_duration)::bigint) END;

-- The sources' plans stay cached while the queue swings between empty and huge, so they are held to the indexes.
-- Raises lock_not_available if one of our tables stays locked.
-- An outage makes every job overdue, so a caller that needs no row for each of them gives p_most_overdue.
CREATE OR REPLACE FUNCTION pgrelay._all_problems(p_owner text DEFAULT NULL, p_most_overdue integer DEFAULT NULL)
RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE
SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '500ms' SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET work_mem = '32MB' AS $$
DECLARE
    v_source name;
BEGIN
    PERFORM pg_stat_clear_snapshot();
    FOR v_source IN
        SELECT proname FROM pg_proc
        WHERE proname LIKE E'\\_problems\\_of\\_%' AND pronamespace = 'pgrelay'::regnamespace
    LOOP
        RETURN QUERY EXECUTE format('SELECT * FROM pgrelay.%I($1)', v_source) USING p_owner;
    END LOOP;
    RETURN QUERY SELECT * FROM pgrelay._overdue_jobs(p_owner, p_most_overdue);
END
$$;

-- What the caller may see, worst first. It answers even while our tables are locked, with the lock as the only problem.
-- A caller that sees all, and has the rows of _all_problems() already, gives them as p_found.
CREATE OR REPLACE FUNCTION pgrelay._callers_problems(p_most_overdue integer, p_found pgrelay._problem[] DEFAULT NULL)
RETURNS TABLE (kind text, subject text, severity text, since timestamptz, message text, hint text, channel text)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN QUERY
    SELECT p.kind, p.subject, p.severity, p.since,
           coalesce(CASE WHEN v_viewer.is_admin OR p.owner = v_viewer.name THEN p.full_message END, p.message),
           coalesce(CASE WHEN v_viewer.is_admin OR p.owner = v_viewer.name THEN p.full_hint END, p.hint), p.channel
    FROM (SELECT * FROM pgrelay._all_problems(CASE WHEN NOT v_viewer.sees_all THEN v_viewer.name END, p_most_overdue)
          WHERE p_found IS NULL
          UNION ALL SELECT * FROM unnest(p_found)) AS p
    WHERE v_viewer.sees_all OR p.owner = v_viewer.name
    ORDER BY p.severity <> 'problem', array_position(pgrelay._problem_kinds(), p.kind), p.since, p.subject COLLATE "C";
EXCEPTION WHEN lock_not_available THEN
    RETURN QUERY SELECT p.kind, p.subject, p.severity, p.since, p.message, p.hint, p.channel
    FROM pgrelay._locked_tables('0') AS p;
    IF NOT FOUND THEN
        RAISE;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._visible_problems()
RETURNS TABLE (kind text, subject text, severity text, since timestamptz, message text, hint text)
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '32MB' AS $$
    SELECT kind, subject, severity, since, message, hint FROM pgrelay._callers_problems(NULL)
$$;

-- The first p_most rows of each kind and severity, in the view's order. of_its_kind counts those left out too.
CREATE OR REPLACE FUNCTION pgrelay._first_problems(p_most integer, p_found pgrelay._problem[] DEFAULT NULL) RETURNS TABLE (
    kind text, subject text, severity text, since timestamptz, message text, hint text, channel text, of_its_kind bigint)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT p.kind, p.subject, p.severity, p.since, p.message, p.hint, p.channel, p.listed + CASE p.kind WHEN 'overdue' THEN (
        SELECT pgrelay._overdue_jobs_beyond(CASE WHEN NOT v.sees_all THEN v.name END, p_most) FROM pgrelay._viewer() AS v
    ) ELSE 0 END
    FROM (SELECT c.*, row_number() OVER (alike ORDER BY c.ordinality) AS place, count(*) OVER alike AS listed
          FROM pgrelay._callers_problems(p_most, p_found) WITH ORDINALITY AS c
          WINDOW alike AS (PARTITION BY c.kind, c.severity)) AS p
    WHERE p.place <= p_most ORDER BY p.ordinality;
END
$$;

CREATE OR REPLACE VIEW pgrelay.problems AS SELECT * FROM pgrelay._visible_problems();
COMMENT ON VIEW pgrelay.problems IS 'Whatever is wrong on this node, worst first, each with its cause and the next step.';
