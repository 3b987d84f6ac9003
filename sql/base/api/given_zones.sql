-- PostgreSQL reads "GMT+1" and "(UTC-05:00) Eastern Time" as POSIX rules, with the sign reversed. These functions
-- refuse such a zone where a user gives one. What is already stored does not pass through them, and keeps its times.

-- A restore computes generated columns, indexes and materialized views again, from zones that were once accepted, so
-- the calculators refuse none then. Every dump turns this setting off, for PostgreSQL's own checks of that kind.
CREATE OR REPLACE FUNCTION pgrelay._is_restoring() RETURNS boolean
LANGUAGE sql STABLE
RETURN NOT current_setting('check_function_bodies')::boolean;

-- The server's spelling of the zone.
CREATE OR REPLACE FUNCTION pgrelay._checked_zone(p_zone text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_known text := pgrelay._known_zone(p_zone);
BEGIN
    PERFORM pgrelay._ask('check_zone', pgrelay._squeezed(p_zone), v_known);
    RETURN v_known;
END
$$;

-- The spec, unchanged. STABLE, so that the planner does not call it for a constant that is never evaluated.
CREATE OR REPLACE FUNCTION pgrelay._checked_spec(p_spec text) RETURNS text
LANGUAGE plpgsql STABLE STRICT COST 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (pgrelay._ask('checked_spec', p_spec))[1];
END
$$;

-- A time that was typed into a command or a page. A cast would read "09:00 GMT+1" as 10:00 UTC.
CREATE OR REPLACE FUNCTION pgrelay._checked_time(p_text text) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_zone text[] := regexp_match(p_text, '(?<![a-z/])(?:utc|gmt) ?([-+][0-9:]*[1-9][0-9:]*)', 'i');
BEGIN
    IF v_zone IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the offset in time %s would be read with its sign reversed', to_json(left(p_text, 200))),
            HINT = format('Write the offset alone, as in "2027-03-01 09:00%s".', left(v_zone[1], 10));
    END IF;
    RETURN p_text::timestamptz;
END
$$;
