-- Jobs in pg_cron's terms, for the import and for the cron part. Their callers check who is asking.

CREATE OR REPLACE FUNCTION pgrelay._pg_cron_translation(p_schedule text) RETURNS text
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.pg_cron.translate:answer $python$;

-- Scripts match on the first two words of the message, so they are pg_cron's.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_spec(p_schedule text, OUT spec text, OUT warnings text[])
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_answer jsonb := pgrelay._pg_cron_translation(p_schedule)::jsonb;
BEGIN
    IF v_answer ? 'cause' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid schedule: %s', v_answer ->> 'shown'),
            DETAIL = v_answer ->> 'cause', HINT = v_answer ->> 'hint';
    END IF;
    spec := v_answer ->> 'spec';
    warnings := ARRAY(SELECT jsonb_array_elements_text(v_answer -> 'warnings'));
END
$$;

-- The recurring SQL job with that id, or a row of NULLs. Only the id is in the WHERE clause: on a queue that was
-- analyzed while empty, the other tests would lead the planner to walk the partial index of all job names.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_job_by_id(p_id bigint) RETURNS pgrelay.queue
LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN j.channel = 'pg_relay.adhoc' AND j.spec IS NOT NULL AND pgrelay._is_live_job(j) THEN j END
        FROM pgrelay.queue AS j WHERE j.id = p_id);

-- The id of the job that a role knows by that name. One from schedule_job() goes by its own. Each server
-- has its own set of names.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_id(p_jobname text, p_username text, p_server text DEFAULT NULL) RETURNS bigint
LANGUAGE sql STABLE
RETURN coalesce(
    (SELECT j.id FROM pgrelay._pg_cron_job AS c, pgrelay._pg_cron_job_by_id(c.job_id) AS j
     WHERE c.jobname = p_jobname AND c.username = p_username AND j.options ->> 'server' IS NOT DISTINCT FROM p_server
       AND (p_username = j.owner OR p_username = j.run_as OR p_server IS NOT NULL) LIMIT 1),
    (SELECT (pgrelay._pg_cron_job_by_id(j.id)).id FROM pgrelay.queue AS j
     WHERE j.job_name = p_jobname AND pgrelay._is_live_job(j) AND j.owner = p_username
       AND j.options ->> 'server' IS NOT DISTINCT FROM p_server
       AND NOT EXISTS (SELECT FROM pgrelay._pg_cron_job AS c WHERE c.job_id = j.id) LIMIT 1));

-- The same job, locked. Raises if the caller does not manage it.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_locked(p_id bigint) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._locked_job((pgrelay._pg_cron_job_by_id(p_id)).job_name);
    RETURN pgrelay._pg_cron_job_by_id(p_id);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._job_name_is_taken(p_name text) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pgrelay.queue WHERE job_name = p_name AND pgrelay._is_live_job(queue));

-- "name" if no role has it yet, else "name@role". An unnamed job is "cron_" and the tag.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_free_name(p_jobname text, p_username text, p_tag text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_stem text := CASE WHEN p_jobname ~ E'\\S' THEN p_jobname ELSE 'cron_' || p_tag END;
    v_name text := left(v_stem, 200);
    v_try integer := 0;
BEGIN
    WHILE v_name !~ E'\\S' OR pgrelay._job_name_is_taken(v_name) LOOP
        v_try := v_try + 1;
        v_name := concat(left(v_stem, 120), '@', p_username, '_' || nullif(v_try, 1));
    END LOOP;
    RETURN v_name;
END
$$;

-- Makes the job log in as that role. It becomes the role's own unless the role may not own jobs, which
-- pg_cron never asked of it: then it is the caller's.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_run_as(p_job pgrelay.queue, p_username text) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_role(p_username);
    p_job.run_as := p_username;
    p_job.login := true;
    p_job.owner := CASE WHEN pgrelay._inherits(p_username, 'pgrelay_user')
                             OR pgrelay._inherits(p_username, 'pgrelay_admin')
                        THEN p_username ELSE pgrelay._caller() END;
    p_job.by_admin := pgrelay._inherits(p_job.owner, 'pgrelay_admin');
    RETURN p_job;
END
$$;

-- Registers a new job (no id, a free name) or a locked one. A NULL p_schedule means that it is unchanged.
-- Raises RL071 if another transaction took the free name first.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_save(
    p_job pgrelay.queue, p_jobname text, p_username text, p_schedule text) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id bigint;
    v_role text := coalesce(CASE WHEN p_job.login THEN p_job.run_as END, 'pgrelay');
    v_database text := coalesce(p_job.database, current_database());
    v_is_here boolean := p_job.options ->> 'server' IS NULL;
BEGIN
    -- Left unnamed, this database stays the job's through a rename or a restore.
    IF v_is_here THEN
        p_job.database := nullif(v_database, current_database());
    END IF;
    IF p_job.id IS NULL THEN
        p_job.options := coalesce(p_job.options, '{}') || '{"role_defaults": true}';
    END IF;
    BEGIN
        v_id := pgrelay._register_job(p_job);
    EXCEPTION WHEN insufficient_privilege THEN
        IF p_job.id IS NOT NULL OR NOT pgrelay._job_name_is_taken(p_job.job_name) THEN
            RAISE;
        END IF;
    END;
    IF p_job.id IS NULL AND (pgrelay._pg_cron_job_by_id(v_id)).created_at IS DISTINCT FROM now() THEN
        RAISE SQLSTATE 'RL071' USING MESSAGE = format('job "%s" was registered meanwhile', p_job.job_name),
            HINT = 'Try again.';
    END IF;
    IF (CASE WHEN v_is_here THEN NOT has_database_privilege(v_role::name, v_database, 'CONNECT') END) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may not connect to database "%s"', v_role, v_database),
            HINT = format('Run GRANT CONNECT ON DATABASE %I TO %I.', v_database, v_role);
    END IF;

    INSERT INTO pgrelay._pg_cron_job AS c (job_id, jobname, username, schedule, spec, is_native)
    VALUES (v_id, p_jobname, p_username, coalesce(p_schedule, p_job.spec), p_job.spec, p_job.id IS NOT NULL)
    ON CONFLICT (job_id) DO UPDATE SET
        jobname = excluded.jobname, username = excluded.username, schedule = coalesce(p_schedule, c.schedule),
        spec = CASE WHEN p_schedule IS NULL THEN c.spec ELSE excluded.spec END;
    RETURN v_id;
END
$$;

-- Resumes a locked job from that instant: pg_cron never makes up for the time that a job was inactive.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_resume(p_id bigint, p_after timestamptz) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgrelay.queue
    SET run_at = coalesce(pgrelay._next_run_in(spec, greatest(p_after, start_at), timezone), run_at)
    WHERE id = p_id AND resolution IS NULL AND NOT refire;
    SELECT pgrelay._set_paused(p_id, false), pgrelay._wake();
$$;

-- Tells a server from its neighbours: pg_cron can also send a job's SQL to another one.
CREATE OR REPLACE FUNCTION pgrelay._pg_cron_is_local(p_nodename text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN lower(p_nodename) IN ('', 'localhost', '127.0.0.1', '::1') OR p_nodename LIKE '/%';
