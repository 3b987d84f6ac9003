-- For pg_relay doctor. It reads only the catalog.

CREATE OR REPLACE FUNCTION pgrelay._cron_part_findings() RETURNS TABLE (message text, fix text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT DISTINCT format('View %s shows each role only its own rows of cron.%s; under pg_cron it would show all.',
                           v.widening, relation),
           format('Define it over pgrelay.cron_%s, which has every row.', relation)
    FROM unnest('{job,job_run_details}'::text[]) AS relation, pgrelay._cron_widening_views(relation) AS v
    WHERE EXISTS (SELECT FROM pg_roles AS r
                  WHERE r.rolcanlogin AND NOT r.rolbypassrls AND NOT pg_has_role(r.oid, 'pgrelay_admin', 'USAGE')
                    AND has_any_column_privilege(r.oid, v.reached_by, 'SELECT'))
$$;
