-- What the functions and the views' triggers share. These run inside definer functions, and check the caller.

-- Scripts catch this by its words or its SQLSTATE, so both are pg_cron's.
CREATE OR REPLACE FUNCTION cron._no_such_job(p_shown text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE internal_error USING MESSAGE = format('could not find valid entry for job %s', left(p_shown, 200)),
        HINT = 'See cron.job. A name is looked up among your own jobs only.';
END
$$;

-- Another role's job is as good as absent.
CREATE OR REPLACE FUNCTION cron._locked(p_id bigint) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue := pgrelay._pg_cron_job_by_id(p_id);
BEGIN
    v_job := pgrelay._pg_cron_locked(CASE WHEN pgrelay._caller_manages(v_job.owner, v_job.by_admin) THEN p_id END);
    IF v_job.id IS NULL THEN
        PERFORM cron._no_such_job(coalesce(p_id::text, 'NULL'));
    END IF;
    RETURN v_job;
END
$$;

-- Whoever writes a job's command acts as its role, so being an admin is not enough.
CREATE OR REPLACE FUNCTION cron._check_may_act_for(p_role text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_role <> pgrelay._caller() THEN
        PERFORM pgrelay._check_role(p_role);
        IF NOT (pgrelay._caller_is_admin() AND pgrelay._holds(pgrelay._caller(), p_role)) THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('role "%s" may not write jobs for role "%s"', pgrelay._caller(), p_role),
                HINT = 'That takes a superuser, or a pgrelay_admin who is a member of the role.';
        END IF;
    END IF;
END
$$;

-- A setting that is not set leaves the job's own value, or gives a new job pg_cron's.
CREATE OR REPLACE FUNCTION cron._with_schedule(p_job pgrelay.queue, p_schedule text) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_lateness text := nullif(lower(btrim(current_setting('pgrelay.cron_max_lateness', true))), '');
    v_read record := pgrelay._pg_cron_spec(p_schedule);
    v_zone text := coalesce(nullif(current_setting('cron.timezone', true), ''), p_job.timezone, 'GMT');
    v_warning text;
BEGIN
    p_job.spec := v_read.spec;
    FOREACH v_warning IN ARRAY v_read.warnings LOOP
        RAISE WARNING USING MESSAGE = v_warning;
    END LOOP;
    IF p_job.id IS NOT NULL AND pgrelay._known_zone(v_zone) IS DISTINCT FROM p_job.timezone THEN
        RAISE WARNING 'job "%" moves from % to time zone "%"', p_job.job_name,
            coalesce('"' || p_job.timezone || '"', 'the Processor''s zone'), v_zone
            USING HINT = 'A pg_cron schedule is read in cron.timezone. Set that, or use pgrelay.schedule_job().';
    END IF;
    p_job.timezone := v_zone;
    IF v_lateness <> 'off' AND pgrelay._interval_bytes(v_lateness) IS NULL THEN
        PERFORM pgrelay._reject(format('pgrelay.cron_max_lateness "%s" is not an interval', left(v_lateness, 200)),
                                'Use one such as "10 minutes", or "off" to run a job however late.');
    ELSIF v_lateness IS NOT NULL OR p_job.id IS NULL THEN
        p_job.max_lateness := nullif(coalesce(v_lateness, '1 hour'), 'off')::interval;
    END IF;
    RETURN p_job;
END
$$;

-- As in pg_cron, p_active applies to a new job only.
CREATE OR REPLACE FUNCTION cron._schedule(
    p_jobname text, p_schedule text, p_command text, p_database text, p_username text, p_active boolean)
RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_username text := coalesce(p_username, pgrelay._caller());
    v_job pgrelay.queue;
    v_id bigint;
BEGIN
    PERFORM cron._check_given('schedule', p_schedule), cron._check_given('command', p_command);
    PERFORM pgrelay._check_name('the job name', p_jobname) WHERE p_jobname ~ E'\\S';
    PERFORM cron._check_may_act_for(v_username);
    -- A further pass is for a name that another transaction registered meanwhile.
    WHILE v_id IS NULL LOOP
        BEGIN
            v_job := pgrelay._pg_cron_locked(pgrelay._pg_cron_id(p_jobname, v_username));
            v_job := pgrelay._pg_cron_run_as(cron._with_schedule(v_job, p_schedule), v_username);
            v_job.job_name := coalesce(
                v_job.job_name, pgrelay._pg_cron_free_name(p_jobname, v_username, left(gen_random_uuid()::text, 8)));
            v_job.detached := coalesce(v_job.detached, true);
            v_job.payload := p_command;
            v_job.database := p_database;
            v_id := pgrelay._pg_cron_save(v_job, p_jobname, v_username, p_schedule);
        EXCEPTION WHEN SQLSTATE 'RL071' THEN
            NULL;
        END;
    END LOOP;
    IF v_job.id IS NULL THEN
        PERFORM setval('cron.jobid_seq', v_id);
        PERFORM pgrelay._set_paused(v_id, true) WHERE NOT p_active;
    END IF;
    RETURN v_id;
END
$$;

CREATE OR REPLACE FUNCTION cron._check_given(p_what text, p_value text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_value IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s is NULL', p_what), HINT = 'This argument is required.';
    END IF;
END
$$;

-- NULL leaves a thing as it is, and so do the options that pg_cron does not have.
CREATE OR REPLACE FUNCTION cron._alter(
    p_id bigint, p_jobname text, p_schedule text, p_command text, p_database text, p_username text,
    p_active boolean) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue := cron._locked(p_id);
    v_jobname text;
    v_username text;
BEGIN
    -- cron.job shows a spec from schedule_job() as it is, and pg_cron's reading of that text could differ.
    IF p_schedule = v_job.spec
       AND NOT EXISTS (SELECT FROM pgrelay._pg_cron_job WHERE job_id = p_id AND schedule = p_schedule) THEN
        p_schedule := NULL;
    END IF;
    IF num_nonnulls(p_jobname, p_schedule, p_command, p_database, p_username) > 0 THEN
        SELECT jobname, username INTO v_jobname, v_username FROM pgrelay._pg_cron_job WHERE job_id = p_id;
        v_jobname := coalesce(p_jobname, CASE WHEN FOUND THEN v_jobname ELSE v_job.job_name END);
        v_username := coalesce(p_username, v_username, v_job.owner);
        PERFORM pgrelay._check_name('the job name', p_jobname) WHERE p_jobname ~ E'\\S';
        IF p_username IS NOT NULL THEN
            PERFORM cron._check_may_act_for(p_username);
            v_job := pgrelay._pg_cron_run_as(v_job, p_username);
        END IF;
        PERFORM cron._check_may_act_for(v_job.owner);
        IF pgrelay._pg_cron_id(v_jobname, v_username) <> p_id THEN
            RAISE unique_violation USING
                MESSAGE = format('role "%s" already has a job "%s"', v_username, v_jobname),
                HINT = 'Unschedule that one first.';
        END IF;
        IF p_schedule IS NOT NULL THEN
            v_job := cron._with_schedule(v_job, p_schedule);
        END IF;
        v_job.payload := coalesce(p_command, v_job.payload);
        v_job.database := coalesce(p_database, v_job.database);
        PERFORM pgrelay._pg_cron_save(v_job, v_jobname, v_username, p_schedule);
    END IF;

    IF p_active AND v_job.paused THEN
        PERFORM pgrelay._pg_cron_resume(p_id, clock_timestamp());
    ELSIF NOT p_active THEN
        PERFORM pgrelay._set_paused(p_id, true);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION cron._unschedule(p_id bigint) RETURNS boolean
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay.cancel((cron._locked(p_id)).id);
    DELETE FROM pgrelay._pg_cron_job WHERE job_id = p_id AND source IS NULL;
    SELECT true
$$;
