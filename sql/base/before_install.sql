DO $$
DECLARE
    v_major integer := current_setting('server_version_num')::integer / 10000;
BEGIN
    CREATE EXTENSION IF NOT EXISTS plpython3u;
    EXECUTE $check$
        DO LANGUAGE plpython3u
        'import sys; plpy.execute("SET LOCAL pgrelay.python_version = ''%d.%d''" % sys.version_info[:2])'
    $check$;
EXCEPTION WHEN undefined_file OR feature_not_supported THEN
    RAISE feature_not_supported USING
        MESSAGE = 'pg_relay needs plpython3u, which this server does not have',
        DETAIL = SQLERRM,
        HINT = format('Install it on the database host (Debian, Ubuntu: postgresql-plpython3-%1$s; '
                      'RHEL, Fedora: postgresql%1$s-plpython3); no restart is needed. '
                      'RDS, Cloud SQL and Azure do not offer it.', v_major);
END
$$;

DO $$
BEGIN
    IF string_to_array(current_setting('pgrelay.python_version'), '.')::integer[] < '{3,10}' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('pg_relay needs Python 3.10 or later, and this server''s plpython3u runs %s',
                             current_setting('pgrelay.python_version')),
            HINT = 'Use a build of PostgreSQL that is linked to a newer Python.';
    END IF;
END
$$;
