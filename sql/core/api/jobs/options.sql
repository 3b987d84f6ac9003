-- Checking what a job is to do, and as whom.

-- Raises PostgreSQL's own error for a value that no role or database could use, such as work_mem = '256mb'.
CREATE OR REPLACE FUNCTION pgrelay._check_setting_values(p_settings jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_setting record;
BEGIN
    FOR v_setting IN
        SELECT s.name, e.value FROM jsonb_each_text(p_settings) AS e JOIN pg_settings AS s ON lower(s.name) = lower(e.key)
        WHERE s.context <> 'superuser' AND (s.context <> 'user' OR s.vartype <> 'string' OR s.name = 'TimeZone')
          -- What these accept depends on what the session has done, or setting them could end it.
          AND s.name !~ '^(transaction_|temp_buffers$|exit_on_error$)'
    LOOP
        BEGIN
            PERFORM pg_catalog.set_config(v_setting.name, v_setting.value, true);
            RAISE transaction_rollback;
        EXCEPTION WHEN transaction_rollback THEN
            NULL;
        END;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_settings(p_settings jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_hint constant text := 'For example: {"work_mem": "256MB", "lock_timeout": "5s"}';
    v_name text;
    v_value jsonb;
BEGIN
    PERFORM pgrelay._check_size('p_settings', p_settings::text);
    IF jsonb_typeof(p_settings) <> 'object' THEN
        PERFORM pgrelay._reject(format('p_settings is a JSON %s, not an object', jsonb_typeof(p_settings)), v_hint);
    ELSIF (SELECT count(*) FROM jsonb_object_keys(p_settings)) > 1000 THEN
        PERFORM pgrelay._reject('p_settings has more than the limit of 1000 settings', v_hint);
    END IF;
    FOR v_name, v_value IN SELECT lower(key), value FROM jsonb_each(p_settings) LOOP
        PERFORM pgrelay._check_name('the setting name', v_name);
        IF jsonb_typeof(v_value) NOT IN ('string', 'number', 'boolean') THEN
            PERFORM pgrelay._reject(format('setting "%s" needs a string, a number or a boolean', v_name), v_hint);
        ELSIF v_name IN ('role', 'session_authorization', 'client_encoding', 'pgrelay.job_name', 'pgrelay.run_id',
                         'pgrelay.scheduled_for', 'pgrelay.period_from', 'pgrelay.period_to',
                         'pgrelay.window_ends_at', 'pgrelay.input', 'pgrelay.item', 'pgrelay.task_id') THEN
            PERFORM pgrelay._reject(format('p_settings cannot set "%s"', v_name),
                                    'The Processor sets it. To choose a role, use p_run_as.');
        END IF;
        BEGIN
            IF strpos(v_name, '.') = 0 AND current_setting(v_name, true) IS NULL THEN
                PERFORM pgrelay._reject(format('PostgreSQL has no setting "%s"', v_name), v_hint);
            END IF;
        EXCEPTION WHEN insufficient_privilege THEN
            NULL;  -- It exists, and whether the job's role may set it shows at launch.
        END;
    END LOOP;
    PERFORM pgrelay._known_zone(pgrelay._zone_setting(p_settings));
    PERFORM pgrelay._check_setting_values(p_settings);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_run_as(p_owner text, p_run_as text, p_login boolean) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_role record;
    v_superuser name;
BEGIN
    PERFORM pgrelay._check_role(p_run_as);
    SELECT rolcanlogin INTO v_role FROM pg_roles WHERE rolname::text = p_run_as;
    SELECT rolname INTO v_superuser FROM pg_roles
    WHERE CASE WHEN rolsuper THEN pgrelay._holds(p_run_as, rolname::text) END ORDER BY rolname::text <> p_run_as LIMIT 1;
    IF NOT pgrelay._holds(p_owner, p_run_as) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" cannot run a job as "%s", which it is not a member of', p_owner, p_run_as),
            HINT = 'Choose a role that you can SET ROLE to.';
    ELSIF p_login THEN
        IF NOT v_role.rolcanlogin THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('the job would log in as role "%s", which cannot log in', p_run_as),
                HINT = format('Name a role with LOGIN in p_run_as, or run ALTER ROLE %I LOGIN.', p_run_as);
        END IF;
    ELSIF NOT pgrelay._holds('pgrelay', p_run_as) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('the Processor cannot switch to role "%s"', p_run_as),
            HINT = CASE WHEN v_superuser IS NOT NULL
                THEN 'Add p_login := true. Granting a superuser to pgrelay would let every job become one.'
                ELSE format('Run %s, or add p_login := true.', pgrelay._grant_sql(p_run_as, 'pgrelay', 'SET')) END;
    END IF;
    IF v_superuser IS NOT NULL AND pgrelay._holds('pgrelay', p_run_as) THEN
        RAISE WARNING 'pgrelay is a member of superuser "%", so every job can become a superuser', v_superuser
            USING HINT = format('Run REVOKE %I FROM pgrelay, and use p_login := true.', p_run_as);
    END IF;
END
$$;

-- The job with the role filled in that its SQL is to run as.
CREATE OR REPLACE FUNCTION pgrelay._with_role(p_job pgrelay.queue) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_job.options ? 'server' AND (p_job.by_admin AND (p_job.login OR p_job.run_as IS NOT NULL)
                                     OR p_job.run_as <> p_job.owner) THEN
        PERFORM pgrelay._reject('p_run_as and p_login do not apply with p_server',
                                'The job runs as the role in the server''s DSN. Register that server again for another role.');
    END IF;
    -- SET ROLE can be undone, so only a login keeps a non-admin's SQL from acting as pgrelay.
    p_job.login := p_job.login OR NOT p_job.by_admin;
    IF p_job.login THEN
        p_job.run_as := coalesce(p_job.run_as, p_job.owner);
    ELSE
        p_job.run_as := nullif(p_job.run_as, 'pgrelay');
    END IF;
    IF p_job.run_as IS NOT NULL THEN
        PERFORM pgrelay._check_run_as(p_job.owner, p_job.run_as, p_job.login);
    END IF;
    RETURN p_job;
END
$$;

-- A job that has its own SQL.
CREATE OR REPLACE FUNCTION pgrelay._checked_adhoc_job(p_job pgrelay.queue) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_command text := CASE WHEN p_job.options ? 'atomic' THEN pgrelay._controls_transaction(p_job.payload) END;
BEGIN
    p_job.channel := 'pg_relay.adhoc';
    p_job.pinned := false;
    IF p_job.payload IS NULL OR p_job.payload !~ E'\\S' THEN
        PERFORM pgrelay._reject(format('job "%s" has nothing to run', p_job.job_name),
                                'Give SQL in p_payload, or a channel in p_channel.');
    ELSIF v_command IS NOT NULL THEN
        PERFORM pgrelay._reject(
            format('the SQL of job "%s" has its own %s, which p_atomic does not allow', p_job.job_name, v_command),
            'Take it out: p_atomic puts all of the SQL in one transaction.');
    END IF;
    PERFORM pgrelay._check_place(p_job, p_job.options ->> 'server', p_job.database);
    RETURN pgrelay._with_role(p_job);
END
$$;

-- A job that hands its payload to a channel.
CREATE OR REPLACE FUNCTION pgrelay._checked_channel_job(p_job pgrelay.queue) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    p_job.pinned := (pgrelay._channel_for(p_job.owner, p_job.channel)).node_restricted;
    PERFORM pgrelay._check_payload(pgrelay._channel(p_job.channel), p_job.payload);
    IF p_job.login OR num_nonnulls(p_job.run_as, p_job.settings, p_job.database, p_job.options -> 'server') > 0 THEN
        PERFORM pgrelay._reject('p_run_as, p_login, p_settings, p_server and p_database do not apply with p_channel',
                                'A channel''s action always runs as pgrelay, in this database.');
    ELSIF p_job.options ? 'atomic' THEN
        PERFORM pgrelay._reject('p_atomic does not apply with p_channel',
                                'It is for a job''s own SQL. A "sql" channel takes effect exactly once without it.');
    END IF;
    PERFORM pgrelay._refuse_row_options(p_job.options, 'with p_channel');
    RETURN p_job;
END
$$;

-- Whether a workflow of that name, even one that was unscheduled, has a run that is not over.
CREATE OR REPLACE FUNCTION pgrelay._has_workflow_runs(p_name text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgrelay.queue WHERE pgrelay._is_workflow_run(queue) AND options ->> 'name' = p_name);
END
$$;

-- The job with those changes made and its defaults filled in. The schedule is checked apart.
CREATE OR REPLACE FUNCTION pgrelay._checked_job(p_job pgrelay.queue, p_changes jsonb) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET intervalstyle = postgres AS $$
BEGIN
    PERFORM pgrelay._check_name('the job name', p_job.job_name);
    IF NOT p_job.by_admin AND NOT pgrelay._inherits(p_job.owner, 'pgrelay_user') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may not schedule jobs', p_job.owner),
            HINT = format('An administrator can run %s.', pgrelay._grant_sql('pgrelay_user', p_job.owner, 'INHERIT'));
    END IF;
    p_job := jsonb_populate_record(p_job, pgrelay._checked_columns(
        pgrelay._subjects_of(p_job), pgrelay._options_of(p_job) || p_changes, p_job.owner));
    IF date_part('epoch', p_job.timeout) > 12 * 3600 AND NOT p_job.detached THEN
        PERFORM pgrelay._reject(format('p_timeout "%s" is over the limit of 12 hours for an inline job', p_job.timeout),
                                'Add p_detached := true for work that takes longer.');
    ELSIF p_job.options ? 'catch_up' AND p_job.max_lateness IS NOT NULL THEN
        PERFORM pgrelay._reject('p_catch_up cannot be combined with p_max_lateness',
                                'One runs every occurrence however late, and the other skips late ones. Choose one.');
    END IF;

    p_job.log_mode := lower(btrim(p_job.log_mode));
    p_job.key_hash := pgrelay._key_hash(p_job.concurrency_key, p_job.owner, p_job.by_admin);
    -- A claim takes only so many bytes, so jobs with very long SQL wait in a line of their own.
    p_job.track := CASE WHEN p_job.key_hash IS NOT NULL THEN 'keyed' WHEN octet_length(p_job.payload) > 65536 THEN 'solo'
                        WHEN p_job.detached THEN 'detached' ELSE 'inline' END;
    IF p_job.options ? 'graph' THEN
        RETURN pgrelay._checked_workflow(p_job);
    ELSIF pgrelay._has_workflow_runs(p_job.job_name) THEN
        RAISE object_in_use USING
            MESSAGE = format('a run of workflow "%s" is in progress, so that name cannot be a plain job yet', p_job.job_name),
            HINT = 'Let the run finish, or call pgrelay.cancel_workflow().';
    END IF;
    p_job := CASE WHEN p_job.channel IS NULL THEN pgrelay._checked_adhoc_job(p_job)
                  ELSE pgrelay._checked_channel_job(p_job) END;
    IF p_job.options ? 'role_defaults' AND NOT p_job.login AND NOT p_job.options ? 'server' THEN
        PERFORM pgrelay._reject('p_role_defaults needs p_login', 'A role''s defaults apply when it logs in.');
    END IF;
    RETURN p_job;
END
$$;
