-- The first step of an import: register pg_cron's jobs here, paused. It runs with a superuser's own rights.
--
-- A survey is one JSON object that describes a pg_cron: source (its identity), timezone, host, port,
-- launches (cron.launch_active_jobs), jobs (the rows of cron.job) and guards (see _pg_cron_guards()). If the jobs
-- are to go on running there, it also has that server's registered name and role: server and server_role. A report is
-- a JSON array of rows of import_pg_cron().

CREATE OR REPLACE FUNCTION pgrelay._pg_cron_check_options(p_survey jsonb, p_roles jsonb, p_max_lateness interval)
RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_old text;
    v_new text;
BEGIN
    PERFORM pgrelay._check_duration('p_max_lateness', p_max_lateness), pgrelay._checked_zone(p_survey ->> 'timezone');
    IF jsonb_typeof(p_roles) <> 'object' OR p_roles @? 'strict $.* ? (@.type() != "string")' THEN
        PERFORM pgrelay._reject('p_roles must be a JSON object of role names',
                                'For example: {"postgres": "maintenance"}');
    END IF;
    FOR v_old, v_new IN SELECT key, value FROM jsonb_each_text(p_roles) LOOP
        PERFORM pgrelay._check_role(v_new) WHERE NOT p_survey ? 'server';
        -- A slip here would leave jobs with the very role that they were meant to give up.
        IF NOT p_survey -> 'jobs' @> jsonb_build_array(jsonb_build_object('username', v_old)) THEN
            PERFORM pgrelay._reject(format('the map of roles names "%s", which has no job in pg_cron', left(v_old, 200)),
                                    'Give the name as cron.job.username shows it.');
        END IF;
    END LOOP;
END
$$;

-- What an earlier import made of the job. Deployments often unschedule a job and schedule it again, so a
-- new jobid under the name of one that has gone is the same job.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_earlier(p_survey jsonb, p_original jsonb, p_role text)
RETURNS pgrelay._pg_cron_job
LANGUAGE sql STABLE
RETURN coalesce(
    (SELECT c FROM pgrelay._pg_cron_job AS c
     WHERE c.source = p_survey ->> 'source' AND c.source_jobid = (p_original ->> 'jobid')::bigint LIMIT 1),
    (SELECT c FROM pgrelay._pg_cron_job AS c
     WHERE c.jobname = p_original ->> 'jobname' AND c.username = p_role
       AND c.source IS NOT DISTINCT FROM p_survey ->> 'source'  -- Not "=": the index to use is the name's.
       AND NOT p_survey -> 'jobs' @> jsonb_build_array(jsonb_build_object('jobid', c.source_jobid))
     ORDER BY c.source_jobid DESC LIMIT 1));

-- Registers one job and returns its id and notes, or raises why it cannot move.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_stage_job(
    p_survey jsonb, p_original jsonb, p_role text, p_max_lateness interval, p_earlier pgrelay._pg_cron_job,
    OUT job_id bigint, OUT notes text[])
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue := pgrelay._pg_cron_locked(p_earlier.job_id);
    v_jobname text := p_original ->> 'jobname';
    v_server text := p_survey ->> 'server';
    v_namesake bigint := nullif(pgrelay._pg_cron_id(v_jobname, p_role, v_server), v_job.id);
    v_spec text;
BEGIN
    IF NOT (pgrelay._pg_cron_is_local(p_original ->> 'nodename') OR p_original -> 'nodename' = p_survey -> 'host')
       OR p_original -> 'nodeport' <> p_survey -> 'port' THEN
        PERFORM pgrelay._reject(
            format('it runs on another server, "%s" port %s', p_original ->> 'nodename', p_original ->> 'nodeport'),
            'Register that server, and schedule the job with p_server.');
    END IF;
    SELECT t.spec, t.warnings INTO v_spec, notes FROM pgrelay._pg_cron_spec(p_original ->> 'schedule') AS t;

    IF (SELECT c.source FROM pgrelay._pg_cron_job AS c WHERE c.job_id = v_namesake) = p_survey ->> 'source' THEN
        -- The map of roles has given two roles' jobs to one.
        v_jobname := concat(v_jobname, '@', p_original ->> 'username');
    ELSIF v_namesake IS NOT NULL THEN
        PERFORM pgrelay._reject(
            format('role "%s" already has a job "%s" here, which may be the same work', p_role, v_jobname),
            'Unschedule one of the two, or rename the original.');
    END IF;

    IF v_server IS NULL THEN
        PERFORM pgrelay._check_role(p_role);
        IF NOT (pgrelay._inherits(p_role, 'pgrelay_admin') OR pg_has_role(p_role::name, 'pgrelay_user', 'MEMBER')) THEN
            EXECUTE format('GRANT pgrelay_user TO %I', p_role);
            notes := notes || format('role "%s" becomes a member of pgrelay_user', p_role);
        END IF;
        v_job := pgrelay._pg_cron_run_as(v_job, p_role);
    ELSIF p_role <> p_survey ->> 'server_role' THEN
        PERFORM pgrelay._reject(
            format('it runs as "%s", and the DSN of server "%s" names "%s"', p_role, v_server, p_survey ->> 'server_role'),
            'Map the role with --role, or register the server under a second name for it and import again.');
    ELSE
        v_job := jsonb_populate_record(v_job, jsonb_build_object(
            'owner', pgrelay._caller(), 'by_admin', true, 'run_as', NULL, 'login', false));
    END IF;
    v_job.options := jsonb_strip_nulls(coalesce(v_job.options, '{}') || jsonb_build_object('server', v_server));
    v_job.job_name := coalesce(
        v_job.job_name, pgrelay._pg_cron_free_name(v_jobname, coalesce(v_server, p_role), p_original ->> 'jobid'));
    v_job.spec := v_spec;
    v_job.timezone := p_survey ->> 'timezone';
    v_job.payload := p_original ->> 'command';
    v_job.database := p_original ->> 'database';
    v_job.max_lateness := p_max_lateness;
    v_job.detached := true;
    job_id := pgrelay._pg_cron_save(v_job, v_jobname, p_role, p_original ->> 'schedule');

    PERFORM pgrelay._set_paused(job_id, true);
    DELETE FROM pgrelay._pg_cron_job AS c WHERE c.job_id = p_earlier.job_id AND v_job.id IS NULL;
    UPDATE pgrelay._pg_cron_job AS c
    SET source = p_survey ->> 'source', source_jobid = (p_original ->> 'jobid')::bigint,
        awaits_handover = (p_original -> 'active')::boolean
            OR (c.awaits_handover AND c.source_jobid = (p_original ->> 'jobid')::bigint)
    WHERE c.job_id = _pg_cron_stage_job.job_id;
    notes := notes || pgrelay._pg_cron_notes(p_survey, p_original, v_job);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._pg_cron_notes(p_survey jsonb, p_original jsonb, p_job pgrelay.queue)
RETURNS text[]
LANGUAGE sql STABLE
RETURN array_remove(ARRAY[
    CASE WHEN p_job.id IS NOT NULL THEN 'it updates the job that an earlier import made' END,
    CASE WHEN p_job.job_name <> p_original ->> 'jobname'
         THEN format('it is called "%s" here, where all roles share one set of names', p_job.job_name) END,
    CASE WHEN p_job.run_as <> p_original ->> 'username'
         THEN format('it runs as "%s" instead of "%s"', p_job.run_as, p_original ->> 'username') END,
    CASE WHEN p_job.owner <> p_job.run_as
         THEN format('it belongs to "%s", because "%s" does not inherit pgrelay_user', p_job.owner, p_job.run_as) END,
    CASE WHEN p_survey ? 'server' THEN format('it goes on running on server "%s"', p_survey ->> 'server')
         WHEN split_part(p_survey ->> 'source', '/', 1) <> (pg_control_system()).system_identifier::text
         THEN format('it runs in database "%s" of this server, not of pg_cron''s', p_job.database) END,
    CASE WHEN NOT (p_survey -> 'launches')::boolean AND (p_original -> 'active')::boolean
         THEN 'it starts to run, although cron.launch_active_jobs is off' END,
    CASE WHEN p_job.spec IN ('@yearly', '@annually')
         THEN format('it runs on 1 January, although pg_cron 1.6.5 never runs %s', p_job.spec) END,
    CASE WHEN p_job.payload ~* E'\\mcron"?\\s*\\.' AND NOT p_survey ? 'server'
         THEN format('its command uses schema cron, which in database "%s" means pg_cron until the "cron" part '
                     'replaces it there', p_job.database) END
], NULL);

-- One row of the report.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_outcome(p_original jsonb, p_status text, p_id bigint, p_notes text[])
RETURNS jsonb
LANGUAGE sql VOLATILE
RETURN (
    SELECT jsonb_build_object(
        'jobid', p_original -> 'jobid', 'jobname', p_original -> 'jobname', 'status', p_status,
        'job_id', j.id, 'name', j.job_name, 'schedule', p_original -> 'schedule', 'spec', j.spec,
        'timezone', j.timezone, 'run_as', coalesce(j.run_as, c.username, p_original ->> 'username'),
        'database', CASE WHEN j.id IS NULL THEN p_original ->> 'database'
                         ELSE coalesce(j.database, current_database()) END,
        'active', coalesce(NOT j.paused OR c.awaits_handover, (p_original -> 'active')::boolean),
        'next_runs', ARRAY(SELECT pgrelay._next_runs_in(j.spec, 3, clock_timestamp(), j.timezone)
                           WHERE j.id IS NOT NULL AND j.resolution IS NULL),
        'notes', p_notes)
    FROM pgrelay._pg_cron_job_by_id(p_id) AS j LEFT JOIN pgrelay._pg_cron_job AS c ON c.job_id = j.id);

-- A job that cannot move leaves no trace, and holds up no other.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_try_job(
    p_survey jsonb, p_original jsonb, p_roles jsonb, p_max_lateness interval) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_role text := coalesce(p_roles ->> (p_original ->> 'username'), p_original ->> 'username');
    v_earlier pgrelay._pg_cron_job := pgrelay._pg_cron_earlier(p_survey, p_original, v_role);
    v_job pgrelay.queue := pgrelay._pg_cron_job_by_id(v_earlier.job_id);
    v_staged record;
    v_detail text;
    v_hint text;
BEGIN
    -- Once handed over, the job is pg_relay's: what has been done to it here stands.
    IF NOT (p_original -> 'active')::boolean AND NOT v_earlier.awaits_handover THEN
        RETURN pgrelay._pg_cron_outcome(p_original, 'already imported', v_job.id, CASE
            WHEN v_job.id IS NULL THEN ARRAY['it has since been unscheduled here']
            WHEN (v_job.payload, v_earlier.schedule) <> (p_original ->> 'command', p_original ->> 'schedule')
                THEN ARRAY['it now differs from the original; to import it afresh, activate the original']
            ELSE '{}' END);
    END IF;
    BEGIN
        v_staged := pgrelay._pg_cron_stage_job(p_survey, p_original, v_role, p_max_lateness, v_earlier);
        RETURN pgrelay._pg_cron_outcome(p_original, 'ready', v_staged.job_id, v_staged.notes);
    EXCEPTION WHEN invalid_parameter_value OR insufficient_privilege OR undefined_object OR invalid_catalog_name THEN
        GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL, v_hint = PG_EXCEPTION_HINT;
        IF NOT (p_survey ? 'server' OR EXISTS (SELECT FROM pg_roles WHERE rolname::text = v_role AND rolcanlogin)) THEN
            v_hint := 'Provide a role of that name with LOGIN, or map it to another.';
        END IF;
        RETURN pgrelay._pg_cron_outcome(p_original, 'not portable', NULL,
                                        array_remove(ARRAY[SQLERRM, v_detail, v_hint], ''));
    END;
END
$$;

-- A dry run does the same work and rolls it back, so what it reports is what applying would do.
-- Plans are made while the tables are still empty, so they are held to the indexes.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_stage(
    p_survey jsonb, p_dry_run boolean, p_roles jsonb, p_max_lateness interval) RETURNS jsonb
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = off SET TimeZone = 'UTC' AS $$
DECLARE
    v_original jsonb;
    v_rows jsonb[] := '{}';
BEGIN
    PERFORM pgrelay._pg_cron_check_options(p_survey, p_roles, p_max_lateness);
    -- The report spells its instants in the zone that the schedules are in.
    PERFORM set_config('TimeZone', p_survey ->> 'timezone', true);
    IF (SELECT processors FROM pgrelay.health()) = 0 THEN
        RAISE WARNING 'no Processor is connected to database "%", and imported jobs run only while one is',
            current_database() USING HINT = 'Start one with pg_relay run.';
    END IF;
    IF p_survey -> 'guards' <> '[]' THEN
        RAISE WARNING 'these functions test for the extension pg_cron, and will not find it once it is dropped: %',
            (SELECT string_agg(name, ', ') FROM jsonb_array_elements_text(p_survey -> 'guards') AS name)
            USING HINT = 'Take the test out, or put an empty extension in its place with pg_relay cron-stub.';
    END IF;
    BEGIN
        -- One import at a time.
        LOCK TABLE pgrelay._pg_cron_job IN SHARE UPDATE EXCLUSIVE MODE;
        FOR v_original IN SELECT jsonb_array_elements(p_survey -> 'jobs') LOOP
            v_rows := array_append(v_rows, pgrelay._pg_cron_try_job(p_survey, v_original, p_roles, p_max_lateness));
        END LOOP;
        IF p_dry_run THEN
            RAISE SQLSTATE 'RL070';
        END IF;
    EXCEPTION WHEN SQLSTATE 'RL070' THEN
        v_rows := ARRAY(SELECT CASE WHEN r ->> 'status' = 'ready' THEN r || '{"job_id": null}' ELSE r END
                        FROM unnest(v_rows) AS r);
    END;
    RETURN to_jsonb(v_rows);
END
$$;
