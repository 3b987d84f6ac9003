-- Other servers: registering one, and who may run what there.

CREATE OR REPLACE FUNCTION pgrelay._dsn_refusal(text) RETURNS text[]
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.server_dsn:refusal $python$;

-- Refuses an argument that may hold a password. PostgreSQL logs an error together with its statement, so this error is
-- kept out of the server's log. Only a superuser may change log_min_messages, so the installer stays the owner.
CREATE OR REPLACE FUNCTION pgrelay._reject_unlogged(p_message text, p_hint text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET log_min_messages = fatal AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = p_message, HINT = p_hint;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.register_server(p_name text, p_dsn text, p_users text[] DEFAULT NULL) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_refusal text[];
BEGIN
    -- _source() ends the name with a colon. The message leaves the name out, as it may be a misplaced DSN.
    IF p_name ~ '[:=]' THEN
        PERFORM pgrelay._reject_unlogged('a server''s name cannot have ":" or "="',
                                         'Give a name such as "billing", and then the DSN.');
    ELSIF length(p_dsn) > 4000 THEN
        PERFORM pgrelay._reject_unlogged('the DSN is over the limit of 4000 characters', 'Name certificates by their files.');
    END IF;
    PERFORM pgrelay._check_encoding(p_dsn);
    v_refusal := pgrelay._dsn_refusal(coalesce(p_dsn, ''));
    PERFORM pgrelay._reject_unlogged(v_refusal[1], v_refusal[2]) WHERE v_refusal IS NOT NULL;
    PERFORM pgrelay._check_name('the server name', p_name);
    PERFORM pgrelay._check_role(role) FROM unnest(p_users) AS role;
    p_dsn := btrim(p_dsn, E' \t\r\n');
    p_users := nullif(ARRAY(SELECT unnest(p_users)), '{}');
    INSERT INTO pgrelay._server SELECT p_name, p_dsn, p_users, pgrelay._caller()
    WHERE NOT EXISTS (SELECT FROM pgrelay._server WHERE name = p_name AND (dsn, users) IS NOT DISTINCT FROM (p_dsn, p_users))
    ON CONFLICT (name) DO UPDATE SET dsn = excluded.dsn, users = excluded.users, registered_by = excluded.registered_by;
    PERFORM pgrelay._tell_apply('server', p_name);
END
$$;
COMMENT ON FUNCTION pgrelay.register_server IS
    'Names another server for p_server, or updates the one with that name. Admins and p_users may use it.';

CREATE OR REPLACE FUNCTION pgrelay._no_such_server(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE undefined_object USING
        MESSAGE = CASE WHEN p_name ~ '[:=]' THEN 'a server is given by its name, and not by a DSN'
                       ELSE format('there is no server "%s"', left(p_name, 200)) END,
        HINT = coalesce((SELECT format('Did you mean "%s"?', name) FROM pgrelay._server
                         WHERE pgrelay._looks_like(name, p_name) LIMIT 1),
                        'Register it with pgrelay.register_server(), or see pgrelay.servers.');
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.drop_server(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_jobs text[];
BEGIN
    DELETE FROM pgrelay._server WHERE name = p_name;
    IF NOT FOUND THEN
        PERFORM pgrelay._no_such_server(p_name);
    END IF;
    SELECT array_agg(job_name ORDER BY job_name) INTO v_jobs FROM pgrelay.queue
    WHERE pgrelay._is_live_job(queue) AND options ->> 'server' = p_name;
    IF pgrelay._has_workflows() THEN
        v_jobs := ARRAY(SELECT DISTINCT unnest(v_jobs || pgrelay._workflows_with_step('{server}', p_name)) ORDER BY 1);
    END IF;
    IF v_jobs <> '{}' THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('server "%s" is in use by %s jobs', p_name, cardinality(v_jobs)),
            DETAIL = format('Jobs: %s.', array_to_string(v_jobs[:20], ', ')),
            HINT = 'Unschedule them, or give them another p_server.';
    END IF;
END
$$;
COMMENT ON FUNCTION pgrelay.drop_server IS 'Removes a server that no job uses.';

CREATE OR REPLACE VIEW pgrelay.servers WITH (security_barrier) AS
SELECT s.name, CASE WHEN v.is_admin THEN s.dsn END AS dsn, s.users, s.registered_by
FROM pgrelay._server AS s, pgrelay._viewer() AS v
WHERE v.sees_all OR pgrelay._may_send(v.name, coalesce(s.users, '{}'));
COMMENT ON VIEW pgrelay.servers IS 'The other servers that the caller may see. Only admins see a DSN.';

-- Why a role's job may not run on that server, or NULL if it may.
CREATE OR REPLACE FUNCTION pgrelay._server_refusal(p_server text, p_owner text, p_by_admin boolean) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_users text[] := (SELECT coalesce(users, '{}') FROM pgrelay._server WHERE name = p_server);
BEGIN
    RETURN CASE WHEN v_users IS NULL THEN format('server "%s" has been dropped', p_server)
                WHEN NOT p_by_admin AND NOT pgrelay._may_send(p_owner, v_users)
                    THEN format('role "%s" may not use server "%s"', p_owner, p_server) END;
END
$$;

-- Where a job or a step is to run. Whether another server has the database shows only at launch.
CREATE OR REPLACE FUNCTION pgrelay._check_place(p_job pgrelay.queue, p_server text, p_database text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_refusal text := pgrelay._server_refusal(p_server, p_job.owner, p_job.by_admin);
BEGIN
    IF p_server IS NULL THEN
        IF p_database <> ALL (ARRAY(SELECT datname::text FROM pg_database)) THEN
            RAISE invalid_catalog_name USING
                MESSAGE = format('database "%s" does not exist', left(p_database, 200)),
                HINT = 'p_database names a database on this server, as pg_database shows it.';
        END IF;
        RETURN;
    END IF;
    IF NOT EXISTS (SELECT FROM pgrelay._server WHERE name = p_server) THEN
        PERFORM pgrelay._no_such_server(p_server);
    ELSIF v_refusal IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = v_refusal, HINT = 'An administrator can add the role to the server''s p_users.';
    END IF;
    PERFORM pgrelay._check_name('the database name', p_database) WHERE p_database IS NOT NULL;
END
$$;
