-- Most bodies are SQL-standard, so their names are bound here and the caller's search_path cannot
-- matter. _next_run is not STRICT and has no SET clause, so that the planner inlines it.

CREATE OR REPLACE FUNCTION pgrelay._next_run(spec text, after timestamptz DEFAULT now())
RETURNS timestamptz
LANGUAGE sql STABLE
RETURN nullif(coalesce(
    pgrelay._next_at(spec, after, current_setting('TimeZone'),
                     -- A spec that starts like cron or an interval is spared the catalog lookup.
                     ascii(spec) NOT BETWEEN ascii('*') AND ascii('@') AND pgrelay._companion_installed()),
    pgrelay._next_or_refusal(CASE WHEN after IS NULL OR pgrelay._is_restoring() THEN spec
                                  ELSE pgrelay._checked_spec(spec) END,
                             after, current_setting('TimeZone'))), 'infinity');
COMMENT ON FUNCTION pgrelay._next_run IS
    'The first occurrence of a spec strictly after an instant, in the session''s TimeZone.';

CREATE OR REPLACE FUNCTION pgrelay._zone_or_session(p_timezone text) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(pgrelay._known_zone(p_timezone), current_setting('TimeZone'));

-- This and the next are _next_run() and preview() for a stored job, whose zone is not refused.
CREATE OR REPLACE FUNCTION pgrelay._next_run_in(p_spec text, p_after timestamptz, p_timezone text)
RETURNS timestamptz
LANGUAGE sql STABLE
RETURN nullif(coalesce(
    pgrelay._next_at(p_spec, p_after, pgrelay._zone_or_session(p_timezone), pgrelay._companion_installed()),
    pgrelay._next_or_refusal(p_spec, p_after, pgrelay._zone_or_session(p_timezone))), 'infinity');

CREATE OR REPLACE FUNCTION pgrelay._next_runs_in(p_spec text, p_count integer, p_after timestamptz, p_timezone text)
RETURNS SETOF timestamptz
LANGUAGE sql STABLE ROWS 5
BEGIN ATOMIC
    SELECT unnest(found::timestamptz[])
    FROM pgrelay._ask('next', p_spec, pgrelay._instant(p_after), pgrelay._zone_or_session(p_timezone),
                      p_count::text) AS found;
END;

-- preview() and describe() are PL/pgSQL so that the installer can shorten their refusals.
CREATE OR REPLACE FUNCTION pgrelay.preview(
    spec text, p_count integer DEFAULT 5, p_after timestamptz DEFAULT now(), p_timezone text DEFAULT NULL)
RETURNS SETOF timestamptz
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Inside unnest(), the planner would call it too, to count its rows, and so repeat its warnings.
    RETURN QUERY SELECT unnest(runs::timestamptz[])
    FROM pgrelay._ask('preview', spec, pgrelay._instant(p_after), pgrelay._zone_or_session(p_timezone),
                      p_count::text, coalesce(pgrelay._squeezed(p_timezone), ''), pgrelay._is_restoring()::text) AS runs;
END
$$;
COMMENT ON FUNCTION pgrelay.preview IS 'The next occurrences of a spec, in order.';

CREATE OR REPLACE FUNCTION pgrelay.describe(spec text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (pgrelay._ask('describe', spec))[1];
END
$$;
COMMENT ON FUNCTION pgrelay.describe IS 'What a spec or a schedule value means, in plain English.';

-- What to tell someone who registers a spec that is valid but easily means something else.
CREATE OR REPLACE FUNCTION pgrelay._spec_remarks(p_spec text, p_timezone text DEFAULT NULL)
RETURNS TABLE (level text, message text, hint text)
LANGUAGE sql STABLE ROWS 1
BEGIN ATOMIC
    SELECT said[i], said[i + 1], said[i + 2]
    FROM pgrelay._ask('remarks', p_spec, coalesce(p_timezone, '')) AS said, generate_series(1, cardinality(said), 3) AS i;
END;

CREATE OR REPLACE FUNCTION pgrelay.check_spec(spec text, p_timezone text DEFAULT NULL)
RETURNS TABLE (level text, message text, hint text)
LANGUAGE plpgsql STABLE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF spec IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the spec is NULL', HINT = 'Give a spec such as "0 3 * * *".';
    END IF;
    PERFORM pgrelay._checked_spec(spec), pgrelay._checked_zone(p_timezone);
    IF pgrelay._next_run_in(spec, now(), p_timezone) IS NULL AND (pgrelay._spec_facts(spec)).form <> 'manual' THEN
        RETURN QUERY VALUES ('warning', 'the spec has no occurrence left, so no job can be given it',
                             'Give it a later UNTIL or a larger COUNT.');
    END IF;
    RETURN QUERY SELECT * FROM pgrelay._spec_remarks(spec, pgrelay._squeezed(p_timezone));
EXCEPTION WHEN data_exception THEN
    level := 'error';
    GET STACKED DIAGNOSTICS message = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
    RETURN NEXT;
END
$$;
COMMENT ON FUNCTION pgrelay.check_spec IS
    'What is wrong or doubtful in a spec and its zone, as rows for a form. It never raises; no row means all is well.';

-- A spec's form, the zone that it is always read in (NULL if it has none), and whether the job's or
-- session's zone can change its occurrences. A NULL spec gives NULLs, and a bad one is refused.
CREATE OR REPLACE FUNCTION pgrelay._spec_facts(
    p_spec text, OUT form text, OUT own_zone text, OUT follows_zone boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT said[1], nullif(said[2], ''), said[3]::boolean FROM pgrelay._ask('facts', p_spec) AS said;
END;

-- Whether a spec, valid or not, has the shape of one that needs the companion.
CREATE OR REPLACE FUNCTION pgrelay._is_value(p_spec text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (pgrelay._ask('is_value', p_spec))[1]::boolean;

-- When a new job first runs: at or after p_start_at, or after this moment if that is NULL or has passed.
-- NULL if the spec has no such occurrence.
CREATE OR REPLACE FUNCTION pgrelay._first_occurrence(p_spec text, p_timezone text, p_start_at timestamptz)
RETURNS timestamptz
LANGUAGE sql VOLATILE
RETURN CASE WHEN p_start_at >= now()
            THEN (pgrelay._ask('first', p_spec, pgrelay._instant(p_start_at),
                               pgrelay._zone_or_session(p_timezone)))[1]::timestamptz
            ELSE pgrelay._next_run_in(p_spec, clock_timestamp(), p_timezone) END;
