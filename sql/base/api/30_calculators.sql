-- The bodies are SQL-standard, so their names are bound here and the caller's search_path cannot
-- matter. _next_run is not STRICT and has no SET clause, so that the planner inlines it.

CREATE OR REPLACE FUNCTION pgrelay._next_run(spec text, after timestamptz DEFAULT now())
RETURNS timestamptz
LANGUAGE sql STABLE
RETURN coalesce(
    pgrelay._next_at(spec, after, current_setting('TimeZone'),
                     -- A spec that starts like cron or an interval is spared the catalog lookup.
                     ascii(spec) NOT BETWEEN ascii('*') AND ascii('@') AND pgrelay._companion_installed()),
    pgrelay._next_or_refusal(spec, after, current_setting('TimeZone')));
COMMENT ON FUNCTION pgrelay._next_run IS
    'The first occurrence of a spec strictly after an instant, in the session''s TimeZone.';

CREATE OR REPLACE FUNCTION pgrelay._zone_or_session(p_timezone text) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(pgrelay._checked_zone(p_timezone), current_setting('TimeZone'));

CREATE OR REPLACE FUNCTION pgrelay._next_run_in(p_spec text, p_after timestamptz, p_timezone text)
RETURNS timestamptz
LANGUAGE sql STABLE
RETURN coalesce(
    pgrelay._next_at(p_spec, p_after, pgrelay._zone_or_session(p_timezone), pgrelay._companion_installed()),
    pgrelay._next_or_refusal(p_spec, p_after, pgrelay._zone_or_session(p_timezone)));

CREATE OR REPLACE FUNCTION pgrelay.preview(
    spec text, p_count integer DEFAULT 5, p_after timestamptz DEFAULT now(), p_timezone text DEFAULT NULL)
RETURNS SETOF timestamptz
LANGUAGE sql STABLE ROWS 5
BEGIN ATOMIC
    SELECT unnest(pgrelay._ask('preview', spec, pgrelay._instant(p_after),
                               pgrelay._zone_or_session(p_timezone), p_count::text)::timestamptz[]);
END;
COMMENT ON FUNCTION pgrelay.preview IS 'The next occurrences of a spec, in order.';

CREATE OR REPLACE FUNCTION pgrelay.describe(spec text) RETURNS text
LANGUAGE sql STABLE STRICT
RETURN (pgrelay._ask('describe', spec))[1];
COMMENT ON FUNCTION pgrelay.describe IS 'What a spec or a schedule value means, in plain English.';

-- What to tell someone who registers a spec that is valid but easily means something else.
CREATE OR REPLACE FUNCTION pgrelay._spec_remarks(p_spec text, p_timezone text DEFAULT NULL)
RETURNS TABLE (level text, message text, hint text)
LANGUAGE sql STABLE ROWS 1
BEGIN ATOMIC
    SELECT said[i], said[i + 1], said[i + 2]
    FROM pgrelay._ask('remarks', p_spec, coalesce(p_timezone, '')) AS said, generate_series(1, cardinality(said), 3) AS i;
END;
