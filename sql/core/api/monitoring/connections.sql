-- How many connections the Processors and workers of this database may want, for pg_relay doctor.

-- Each says so on its control connection, and names its process for pgrelay.running.
CREATE OR REPLACE FUNCTION pgrelay._declare_connections(p_most integer, p_host text DEFAULT NULL, p_pid integer DEFAULT NULL)
RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._announce('{}');
    UPDATE pgrelay._claimer SET most_connections = p_most, host = left(p_host, 255), pid = p_pid
    WHERE (backend_pid, backend_started_at) = (pg_backend_pid(), pgrelay._backend_started_at(pg_backend_pid()));
$$;

CREATE OR REPLACE FUNCTION pgrelay._declared_connections() RETURNS bigint
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT sum(most_connections) FROM pgrelay._claimer WHERE pgrelay._alive(backend_pid, backend_started_at)
$$;
