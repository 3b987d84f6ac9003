-- The public ways to register or change a job. Each hands its arguments to _register_job() by name.
-- IntervalStyle is pinned wherever an interval becomes JSON, because some styles do not read back exactly.

-- A job of the caller's with every option at its default. Without a spec it runs once.
CREATE OR REPLACE FUNCTION pgrelay._new_job(p_name text, p_spec text) RETURNS pgrelay.queue
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue;
BEGIN
    v_job.job_name := p_name;
    v_job.spec := p_spec;
    v_job.owner := pgrelay._caller();
    v_job.by_admin := pgrelay._caller_is_admin();
    RETURN v_job;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_spec_is_given(p_spec text) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._reject('the spec is NULL', 'Give a cron spec, an interval or a pgrelay.schedule value, '
                                               'or "manual" for a job that runs only when asked to.')
    WHERE p_spec IS NULL
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_time_is_given(p_at text) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._reject('p_at is NULL', 'Give the time to run at; now() runs it at once.') WHERE p_at IS NULL
$$;

CREATE OR REPLACE FUNCTION pgrelay.schedule_job(
    p_name text, p_spec text, p_payload text DEFAULT NULL, p_channel text DEFAULT NULL,
    p_expire_at timestamptz DEFAULT NULL, p_detached boolean DEFAULT false, p_run_as text DEFAULT NULL,
    p_timeout interval DEFAULT NULL, p_timezone text DEFAULT NULL, p_start_at timestamptz DEFAULT NULL,
    p_max_lateness interval DEFAULT NULL, p_max_retries integer DEFAULT NULL, p_concurrency_key text DEFAULT NULL,
    p_settings jsonb DEFAULT NULL, p_database text DEFAULT NULL, p_login boolean DEFAULT false,
    p_on_failure text DEFAULT NULL, p_log text DEFAULT 'all', p_node text DEFAULT NULL,
    p_atomic boolean DEFAULT false, p_jitter interval DEFAULT NULL, p_slow_after interval DEFAULT NULL,
    p_on_success text DEFAULT NULL, p_catch_up boolean DEFAULT false, p_role_defaults boolean DEFAULT false,
    p_on_rows text DEFAULT NULL, p_fail_on_rows boolean DEFAULT false,
    p_window text DEFAULT NULL, p_delay interval DEFAULT NULL,
    p_server text DEFAULT NULL,
    p_settle boolean DEFAULT true, p_requires text[] DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601 AS $$
BEGIN
    PERFORM pgrelay._check_spec_is_given(p_spec);
    RETURN pgrelay._register_job(pgrelay._new_job(p_name, p_spec), jsonb_build_object(
        'payload', p_payload, 'channel', p_channel, 'expire_at', p_expire_at, 'detached', p_detached,
        'run_as', p_run_as, 'timeout', p_timeout, 'timezone', p_timezone, 'start_at', p_start_at,
        'max_lateness', p_max_lateness, 'max_retries', p_max_retries, 'concurrency_key', p_concurrency_key,
        'settings', p_settings, 'database', p_database, 'login', p_login, 'on_failure', p_on_failure, 'log', p_log,
        'node', p_node, 'atomic', p_atomic, 'jitter', p_jitter, 'slow_after', p_slow_after,
        'on_success', p_on_success, 'catch_up', p_catch_up, 'role_defaults', p_role_defaults,
        'on_rows', p_on_rows, 'fail_on_rows', p_fail_on_rows,
        'window', p_window, 'delay', p_delay, 'settle', p_settle, 'requires', p_requires,
        'server', p_server));
END
$$;
COMMENT ON FUNCTION pgrelay.schedule_job IS
    'Registers a recurring job, or updates the one with that name, and returns its id.';

CREATE OR REPLACE FUNCTION pgrelay.schedule_once(
    p_name text, p_at timestamptz, p_payload text DEFAULT NULL, p_channel text DEFAULT NULL,
    p_expire_at timestamptz DEFAULT NULL, p_detached boolean DEFAULT false, p_run_as text DEFAULT NULL,
    p_timeout interval DEFAULT NULL, p_max_lateness interval DEFAULT NULL, p_max_retries integer DEFAULT NULL,
    p_concurrency_key text DEFAULT NULL, p_settings jsonb DEFAULT NULL, p_database text DEFAULT NULL,
    p_login boolean DEFAULT false, p_on_failure text DEFAULT NULL, p_log text DEFAULT 'all',
    p_node text DEFAULT NULL, p_atomic boolean DEFAULT false, p_slow_after interval DEFAULT NULL,
    p_on_success text DEFAULT NULL,
    p_on_rows text DEFAULT NULL, p_fail_on_rows boolean DEFAULT false,
    p_server text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601 AS $$
BEGIN
    PERFORM pgrelay._check_time_is_given(p_at::text);
    RETURN pgrelay._register_job(pgrelay._new_job(p_name, NULL), jsonb_build_object(
        'at', p_at, 'payload', p_payload, 'channel', p_channel, 'expire_at', p_expire_at, 'detached', p_detached,
        'run_as', p_run_as, 'timeout', p_timeout, 'max_lateness', p_max_lateness, 'max_retries', p_max_retries,
        'concurrency_key', p_concurrency_key, 'settings', p_settings, 'database', p_database, 'login', p_login,
        'on_failure', p_on_failure, 'log', p_log, 'node', p_node, 'atomic', p_atomic,
        'slow_after', p_slow_after, 'on_success', p_on_success,
        'on_rows', p_on_rows, 'fail_on_rows', p_fail_on_rows,
        'server', p_server));
END
$$;
COMMENT ON FUNCTION pgrelay.schedule_once IS 'Registers a job that runs one time, and returns its id.';

-- The job keeps its owner, whose rights its role was checked against. Whoever changes what it runs acts as
-- that role, so being an admin is not enough.
CREATE OR REPLACE FUNCTION pgrelay._check_may_change(p_old pgrelay.queue, p_new pgrelay.queue) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_option text;
BEGIN
    IF p_new.run_as IS NULL OR pgrelay._holds(pgrelay._caller(), p_new.run_as) THEN
        RETURN;
    END IF;
    SELECT o.name INTO v_option
    FROM pgrelay._option AS o, pgrelay._options_of(p_old) AS before, pgrelay._options_of(p_new) AS after
    WHERE 'code' = ANY (o.traits) AND (before -> o.name)::text <> (after -> o.name)::text ORDER BY o.position LIMIT 1;
    IF FOUND THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" cannot change "%s" of a job that runs as "%s", which it is not a member of',
                             pgrelay._caller(), v_option, p_new.run_as),
            HINT = 'To take the job over instead, register it again with pgrelay.schedule_job().';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.alter_job(p_name text, p_changes jsonb)
RETURNS TABLE (job_id bigint, name text, state text, next_run_at timestamptz)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_old pgrelay.queue := pgrelay._locked_job(p_name);
    v_job pgrelay.queue := v_old;
BEGIN
    IF v_old.id IS NULL THEN
        PERFORM pgrelay._no_such_job(p_name);
    END IF;
    p_changes := pgrelay._named_changes(pgrelay._subjects_of(v_old), p_changes);
    PERFORM pgrelay._check_spec_is_given(p_changes ->> 'spec') WHERE p_changes ? 'spec';
    PERFORM pgrelay._check_time_is_given(p_changes ->> 'at') WHERE p_changes ? 'at';
    -- Registration filled these in for a user's own SQL, and will again unless the job moves to a channel.
    IF NOT v_job.by_admin THEN
        v_job.login := false;
        v_job.run_as := nullif(v_job.run_as, v_job.owner);
    END IF;
    PERFORM pgrelay._register_job(v_job, p_changes);
    PERFORM pgrelay._check_may_change(v_old, j) FROM pgrelay.queue AS j WHERE j.id = v_old.id;
    RETURN QUERY SELECT * FROM pgrelay._job_state(v_old.id);
END
$$;
COMMENT ON FUNCTION pgrelay.alter_job IS
    'Changes the options of a job that a JSON object names, and keeps the rest. null restores a default.';
