-- All that an import reads and writes in pg_cron. pg_relay import-cron takes the dollar-quoted statements from
-- this file by their tags and sends them to pg_cron's database, so they must not use anything of ours.

-- The extension of pg_relay cron-stub has the same name, and no members.
CREATE OR REPLACE FUNCTION pgrelay._has_real_pg_cron() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $is_real$
    SELECT EXISTS (SELECT FROM pg_extension AS e JOIN pg_depend AS d ON (d.refclassid, d.refobjid) = (e.tableoid, e.oid)
                   WHERE e.extname = 'pg_cron' AND d.deptype = 'e')
$is_real$;

-- The functions that test whether pg_cron is there. Without it or the stub, they skip their work and say nothing.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_guards() RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $guards$
    SELECT ARRAY(
        SELECT p.oid::regprocedure::text
        FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
        CROSS JOIN concat(p.prosrc, CASE WHEN p.prosrc = '' THEN pg_get_functiondef(p.oid) END) AS body
        WHERE n.nspname NOT IN ('pgrelay', 'pg_catalog', 'information_schema')
          AND body ~* 'pg_(available_)?extension' AND strpos(body, 'pg_cron') > 0
        ORDER BY 1)
$guards$;

-- Before pg_cron 1.5 the zone is always GMT.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_survey() RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_survey jsonb;
BEGIN
    EXECUTE $survey$
        SELECT jsonb_build_object(
            'source', concat((pg_control_system()).system_identifier, '/', e.oid),
            'timezone', coalesce(CASE WHEN x.default_version !~ '^1[.][0-4](-|$)'
                                      THEN current_setting('cron.timezone', true) END, 'GMT'),
            'host', coalesce(current_setting('cron.host', true), ''), 'port', current_setting('port')::integer,
            'launches', coalesce(current_setting('cron.launch_active_jobs', true)::boolean, true),
            'jobs', ARRAY(SELECT to_jsonb(j) FROM cron.job AS j ORDER BY j.jobid))
        FROM pg_extension AS e JOIN pg_available_extensions AS x ON x.name = e.extname
        WHERE e.extname = 'pg_cron'
    $survey$ INTO v_survey;
    RETURN v_survey || jsonb_build_object('guards', pgrelay._pg_cron_guards());
END
$$;

-- The second step of an import. p_originals are jobs from the survey; one that has changed since is left alone.
-- pg_cron abandons the run of a job that turns inactive, so a running job is left alone too, and so is the
-- turn of the minute, when it launches. A run of several statements is called succeeded once the first has, so
-- it is its backend that counts; one that started after the run's end has only been given the same pid.
-- Returns the jobids that are now inactive, and the time.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_deactivate(p_originals jsonb) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_stopped jsonb;
BEGIN
    EXECUTE $pass_the_minute$
        SELECT pg_sleep(seconds)::text
        FROM (SELECT mod(62 - extract(second FROM clock_timestamp())::numeric, 60)) AS wait (seconds)
        WHERE seconds < 4 AND $1 @> '[{"active": true}]'::jsonb
    $pass_the_minute$ USING p_originals;
    PERFORM pg_stat_clear_snapshot();
    EXECUTE 'UPDATE cron.job AS j SET active = false' || $may_stop$
        WHERE active AND to_jsonb(j) IN (SELECT jsonb_array_elements($1))
          AND jobid NOT IN (SELECT r.jobid FROM cron.job_run_details AS r
                            JOIN pg_stat_activity AS a ON a.pid = r.job_pid
                            WHERE r.status = 'running'
                               OR a.usename = r.username AND coalesce(a.backend_start, r.end_time) <= r.end_time)
    $may_stop$ USING p_originals;
    EXECUTE $stopped$
        SELECT jsonb_build_object('at', clock_timestamp(), 'jobids', ARRAY(
            SELECT jobid FROM cron.job AS j
            WHERE to_jsonb(j) IN (SELECT job || '{"active": false}' FROM jsonb_array_elements($1) AS job)))
    $stopped$ INTO v_stopped USING p_originals;
    RETURN v_stopped;
END
$$;
