-- Sources of problems that hold up everything: no_processor, cannot_launch and node.

-- Our tables that a transaction at least p_age old has locked against writing, or is queueing to lock.
CREATE OR REPLACE FUNCTION pgrelay._locked_tables(p_age interval) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT ON (k.relation) 'cannot_launch', k.relation::regclass::text, 'problem', a.xact_start,
           format('Table %s is locked by %s, so Processors cannot use it.', k.relation::regclass,
                  pgrelay._spell_backend(coalesce(k.pid, 0))),
           pgrelay._how_to_end(coalesce(k.pid, 0)), NULL, NULL, NULL, NULL
    FROM pg_locks AS k LEFT JOIN LATERAL pg_stat_get_activity(coalesce(k.pid, 0)) AS a ON true
    WHERE k.database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND (SELECT relnamespace = 'pgrelay'::regnamespace AND relkind = 'r' FROM pg_class WHERE oid = k.relation)
      AND k.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
      AND k.pid IS DISTINCT FROM pg_backend_pid() AND coalesce(a.xact_start <= clock_timestamp() - p_age, true)
    ORDER BY k.relation, k.granted DESC, a.xact_start;
END
$$;

-- When the last outage ended: the start of the time for which some Processor has been connected without a break.
CREATE OR REPLACE FUNCTION pgrelay._served_since() RETURNS timestamptz
LANGUAGE sql VOLATILE
RETURN (SELECT min(CASE WHEN p.reported_at >= p.backend_started_at THEN p.served_since ELSE p.backend_started_at END)
        FROM pgrelay.processor AS p WHERE pgrelay._alive(p.backend_pid, p.backend_started_at));

-- A Processor that can write says on its row why it cannot open sessions. It also calls this once on connecting,
-- and so takes over served_since from the Processors that are there: a rolling restart is no outage.
CREATE OR REPLACE FUNCTION pgrelay._report_trouble(p_id uuid, p_trouble text) RETURNS void
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgrelay.processor
    SET trouble = p_trouble, trouble_since = CASE WHEN p_trouble IS NOT NULL THEN coalesce(trouble_since, now()) END,
        served_since = pgrelay._served_since(), reported_at = clock_timestamp()
    WHERE id = p_id
$$;

-- One whose polls fail may be unable to write anything. It keeps a connection open whose application_name
-- is "pg_relay stuck <SQLSTATE> <host> pid <pid>".
CREATE OR REPLACE FUNCTION pgrelay._stuck_processors() RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT 'cannot_launch', said[2], 'problem', a.backend_start,
           format('The Processor on %s cannot launch anything: %s (SQLSTATE %s).', said[2],
                  coalesce(known.cause, 'its polls fail'), said[1]),
           coalesce(known.hint, 'Its log and the server''s have the error.'), NULL, NULL, NULL, NULL
    FROM pg_stat_activity AS a
    CROSS JOIN LATERAL regexp_match(a.application_name, '^pg_relay stuck (.{5}) (.*)') AS said
    LEFT JOIN (VALUES
        ('25006', 'the database is read-only',
         'Turn default_transaction_read_only off, wherever it is set: the server, the database or role pgrelay.'),
        ('23505', 'a new id is already in use',
         'Processors move pgrelay.log_id_seq past the tables'' ids. If this lasts, the server''s log names the index.'),
        ('42501', 'it lacks a privilege', 'Run pg_relay doctor, which names it.'),
        ('53100', 'the disk is full', 'Free some space on the database host.'),
        ('55P03', 'one of pg_relay''s tables is locked', 'End the transaction that holds the lock.')
    ) AS known (code, cause, hint) ON known.code = said[1]
    WHERE a.usename = 'pgrelay' AND a.datname = current_database() AND said IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._launch_obstacles() RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgrelay._stuck_processors() UNION ALL SELECT * FROM pgrelay._locked_tables('10 seconds');

    RETURN QUERY
    SELECT 'cannot_launch', format('%s pid %s', p.host, p.pid), 'problem', p.trouble_since,
           format('The Processor on %s pid %s cannot open a session that can write.', p.host, p.pid),
           'Check that pgrelay can log in with the password that this Processor has, that the server has free '
           'connections, and that default_transaction_read_only is off. The Processor recovers by itself.', NULL, NULL,
           format('The Processor on %s pid %s cannot open a session: %s', p.host, p.pid, p.trouble), NULL
    FROM pgrelay.processor AS p
    WHERE CASE WHEN p.trouble IS NOT NULL THEN pgrelay._alive(p.backend_pid, p.backend_started_at) END;

    -- Any commit waits for a synchronous standby, but not for seconds, and not when none is connected.
    RETURN QUERY
    SELECT 'cannot_launch', 'replication', 'problem', min(a.query_start),
           'Commits are waiting for a synchronous standby, so nothing launches.',
           'Bring the standby back, or take it out of synchronous_standby_names and run SELECT pg_reload_conf();',
           NULL, NULL, NULL, NULL
    FROM pg_stat_activity AS a
    WHERE a.usename = 'pgrelay' AND a.datname = current_database() AND a.wait_event = 'SyncRep'
      AND ((a.application_name = 'pg_relay' AND a.query_start < clock_timestamp() - interval '5 seconds')
           OR NOT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state IN ('sync', 'quorum')))
    HAVING count(*) > 0;

    RETURN QUERY
    SELECT 'cannot_launch', 'privileges', 'problem', NULL::timestamptz,
           format('Role "pgrelay" may not call %s.', string_agg(split_part(i.identity, '(', 1), ', ')),
           format('Run GRANT EXECUTE ON FUNCTION %s TO pgrelay;', string_agg(i.identity, ', ')), NULL, NULL, NULL, NULL
    FROM pgrelay._installed_privilege AS i
    WHERE CASE WHEN i.kind = 'function' AND i.grantee = 'pgrelay'
               THEN NOT has_function_privilege('pgrelay', to_regprocedure(i.identity), 'EXECUTE') END
    HAVING count(*) > 0;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._live_processors() RETURNS integer
LANGUAGE sql VOLATILE
RETURN (SELECT count(*) FROM pgrelay.processor AS p WHERE pgrelay._alive(p.backend_pid, p.backend_started_at));

-- A Processor that cannot write cannot register either, and starting another would not help.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_processors(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgrelay._launch_obstacles();
    IF NOT FOUND AND pgrelay._live_processors() = 0 THEN
        RETURN QUERY
        SELECT 'no_processor', current_database()::text, 'problem', NULL::timestamptz,
               CASE WHEN pg_is_in_recovery() THEN 'This server is a standby, so nothing runs here.'
                    ELSE 'No Processor is connected, so nothing runs.' END,
               CASE WHEN pg_is_in_recovery() THEN 'Ask the primary instead, or promote this server.'
                    ELSE 'Start one with pg_relay run, with a --dsn that names this database. '
                         'If one is running, read its log.' END, p_owner, NULL, NULL, NULL;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._problems_of_nodes(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pgrelay._in_cluster() THEN
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM pgrelay.node, pgrelay.cluster WHERE node.id = pgrelay._this_node()) THEN
        RETURN QUERY
        SELECT 'node', current_database()::text, 'problem', NULL::timestamptz,
               'This node has not finished joining its cluster.', 'Run pg_relay cluster join again.',
               NULL, NULL, NULL, NULL;
    END IF;
    RETURN QUERY
    SELECT 'node', f.absent_node, 'problem', NULL::timestamptz, 'N' || substr(f.message, 2) || '.', f.fix,
           NULL, NULL, NULL, NULL
    FROM pgrelay._cluster_findings() AS f WHERE f.absent_node IS NOT NULL;
END
$$;
