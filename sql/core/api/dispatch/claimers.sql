-- Who can run what. A claimer is a Processor or a worker, and its abilities are words of _channel_needs().

-- Records that this backend claims with these abilities, besides any that it announced before.
-- Repeating it writes nothing.
CREATE OR REPLACE FUNCTION pgrelay._announce(p_abilities text[]) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_started_at timestamptz := pgrelay._backend_started_at(pg_backend_pid());
BEGIN
    PERFORM FROM pgrelay._claimer
    WHERE (backend_pid, backend_started_at) = (pg_backend_pid(), v_started_at) AND abilities @> p_abilities;
    IF FOUND THEN
        RETURN;
    END IF;
    PERFORM pgrelay._note_original();
    INSERT INTO pgrelay._claimer AS c VALUES (pg_backend_pid(), v_started_at, pgrelay._origin(), p_abilities)
    ON CONFLICT (backend_pid, backend_started_at) DO UPDATE
        SET abilities = ARRAY(SELECT DISTINCT unnest(c.abilities || excluded.abilities));

    PERFORM pg_stat_clear_snapshot();
    DELETE FROM pgrelay._claimer WHERE (backend_pid, backend_started_at) IN (
        SELECT backend_pid, backend_started_at FROM pgrelay._claimer
        WHERE NOT pgrelay._alive(backend_pid, backend_started_at) FOR UPDATE SKIP LOCKED);
END
$$;

-- Whether some live claimer has all of these abilities.
-- CASE keeps the costly look at other backends for the claimers that would do.
CREATE OR REPLACE FUNCTION pgrelay._is_served(p_needs text[]) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgrelay._claimer AS c
        WHERE CASE WHEN c.abilities @> p_needs
                   THEN pgrelay._alive(c.backend_pid, c.backend_started_at) AND c.origin = pgrelay._origin() END);
END
$$;
