-- "Did you mean ...?", among the names that the caller may see.

CREATE OR REPLACE FUNCTION pgrelay._nearest(text, text[]) RETURNS text
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.nearest:nearest $python$;

-- Comparing names is slow, so among thousands only those that sort close to it are tried.
CREATE OR REPLACE FUNCTION pgrelay._nearest_job(p_typed text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN pgrelay._nearest(left(p_typed, 200), ARRAY(
        WITH visible AS NOT MATERIALIZED (
            SELECT job_name FROM pgrelay.queue
            WHERE pgrelay._is_live_job(queue) AND (v_viewer.sees_all OR pgrelay._owns(v_viewer.name, owner, by_admin)))
        (SELECT job_name FROM visible WHERE job_name >= p_typed ORDER BY job_name LIMIT 300)
        UNION (SELECT job_name FROM visible WHERE job_name < p_typed ORDER BY job_name DESC LIMIT 300)
        UNION (SELECT job_name FROM visible WHERE pgrelay._looks_like(job_name, p_typed) LIMIT 1)));
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._nearest_channel(p_typed text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN pgrelay._nearest(left(p_typed, 200), ARRAY(
        SELECT name FROM pgrelay.channels
        ORDER BY pgrelay._looks_like(name, p_typed) DESC, abs(length(name) - length(p_typed)), name LIMIT 600));
END
$$;

-- For a command or a page that has looked for a name in a view, and found nothing.
CREATE OR REPLACE FUNCTION pgrelay._not_found(p_kind text, p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_kind = 'job' THEN
        PERFORM pgrelay._no_such_job(p_name);
    END IF;
    PERFORM pgrelay._no_such_channel(p_name);
END
$$;
