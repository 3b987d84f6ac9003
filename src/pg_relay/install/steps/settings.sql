-- The result must not depend on the defaults of the server, the database or the role.
SET LOCAL statement_timeout = 0;
SET LOCAL lock_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = 0;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;
SET LOCAL standard_conforming_strings = on;
SET LOCAL quote_all_identifiers = off;
SET LOCAL transform_null_equals = off;
SET LOCAL array_nulls = on;
SET LOCAL check_function_bodies = on;
SET LOCAL DateStyle = 'ISO, MDY';
SET LOCAL IntervalStyle = postgres;
SET LOCAL TimeZone = 'UTC';

-- Settings that some versions lack.
DO $$
BEGIN
    PERFORM pg_catalog.set_config(wanted.name, wanted.setting, true)
    FROM (VALUES ('transaction_timeout', '0'), ('jit', 'off'), ('default_table_access_method', 'heap'),
                 ('plpgsql.extra_errors', 'none'), ('plpgsql.extra_warnings', 'none')) AS wanted (name, setting)
    WHERE pg_catalog.current_setting(wanted.name, true) IS NOT NULL;
END
$$;
