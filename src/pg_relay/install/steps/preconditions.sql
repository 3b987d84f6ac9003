DO $$
DECLARE
    v_owner name;
BEGIN
    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE feature_not_supported USING
            MESSAGE = format('pg_relay needs PostgreSQL 14 or later, and this server is %s',
                             current_setting('server_version')),
            HINT = 'Upgrade the server first.';
    END IF;
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = 'this server is a standby',
            HINT = 'Connect to the primary. Its standbys receive pg_relay by replication.';
    END IF;
    IF NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('installing or removing pg_relay takes a superuser, and role "%s" is not one',
                             current_user),
            DETAIL = 'Only a superuser can create plpython3u functions.',
            HINT = 'Connect as a superuser, for example with user=postgres in the DSN.';
    END IF;

    -- One installer at a time in a database. The key is "pgrelay" in ASCII.
    PERFORM pg_advisory_xact_lock(x'706772656c6179'::bigint);

    SELECT r.rolname INTO v_owner
    FROM pg_namespace AS n JOIN pg_roles AS r ON r.oid = n.nspowner
    WHERE n.nspname = 'pgrelay' AND NOT r.rolsuper;
    IF FOUND THEN
        RAISE duplicate_schema USING
            MESSAGE = format('schema "pgrelay" belongs to role "%s", which is not a superuser', v_owner),
            DETAIL = 'The owner of a schema can replace what is in it, and superusers would then run that code.',
            HINT = 'Rename or drop that schema, then install again.';
    END IF;
    IF EXISTS (SELECT FROM pg_depend
               WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace('pgrelay')
                 AND deptype = 'n')
       AND NOT EXISTS (SELECT FROM pg_class AS c JOIN pg_roles AS r ON r.oid = c.relowner
                       WHERE c.oid = to_regclass('pgrelay._installed_part') AND r.rolsuper)
    THEN
        RAISE duplicate_schema USING
            MESSAGE = 'schema "pgrelay" holds objects that pg_relay did not create',
            HINT = 'Rename or drop that schema, then install again.';
    END IF;
END
$$;

-- While we wait for a table, everyone who wants it after us waits too, notify() included. So give up
-- early and let the caller try again. Being under the default deadlock_timeout, we also yield first.
SET LOCAL lock_timeout = '250ms';
