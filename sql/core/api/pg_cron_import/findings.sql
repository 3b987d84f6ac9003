-- For pg_relay doctor, where jobs have come from pg_cron or are made in its terms.

CREATE OR REPLACE FUNCTION pgrelay._pg_cron_findings() RETURNS TABLE (message text, fix text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT format('These functions test for the extension pg_cron, and do not find it: %s.',
                  array_to_string(guards, ', ')),
           'Take the test out, or run pg_relay cron-stub on the database host and then CREATE EXTENSION pg_cron.'
    FROM pgrelay._pg_cron_guards() AS guards
    WHERE guards <> '{}' AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron')
      AND (EXISTS (SELECT FROM pgrelay._pg_cron_job) OR to_regclass('pgrelay.cron_job') IS NOT NULL)
    UNION ALL
    SELECT format('The import of job "%s" is unfinished. It is paused here, and may be inactive in pg_cron too.', j.job_name),
           format('Repeat pg_relay import-cron --apply or, if pg_cron is gone, run SELECT pgrelay.resume_job(%L).', j.job_name)
    FROM pgrelay._pg_cron_job AS c, pgrelay._pg_cron_job_by_id(c.job_id) AS j WHERE c.awaits_handover AND j.paused
    UNION ALL
    SELECT format('Job "%s" runs without its role''s or database''s %s, which pg_cron would apply.',
                  j.job_name, string_agg(DISTINCT setting.name, ', ')),
           format('To apply them, run SELECT pgrelay.alter_job(%L, ''{"role_defaults": true}'').', j.job_name)
    FROM pgrelay._pg_cron_job AS c
    JOIN pgrelay.queue AS j ON j.id = c.job_id AND pgrelay._is_live_job(j) AND j.login
    JOIN pg_database AS d ON d.datname::text = coalesce(j.database, current_database())
    JOIN pg_db_role_setting AS s
        ON s.setdatabase IN (0, d.oid) AND s.setrole IN (0, to_regrole(quote_ident(j.run_as))::oid)
    CROSS JOIN LATERAL (SELECT split_part(each, '=', 1), split_part(each, '=', 2) FROM unnest(s.setconfig) AS each)
        AS setting (name, value)
    WHERE j.options ? 'role_defaults' IS NOT TRUE AND j.settings ? setting.name IS NOT TRUE
      AND setting.name IN ('statement_timeout', 'transaction_timeout', 'default_transaction_isolation')
      AND setting.value NOT IN ('0', 'read committed')
    GROUP BY j.job_name
$$;
