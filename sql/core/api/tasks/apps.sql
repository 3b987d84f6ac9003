-- What a Python app declares: a worker channel for each task, and a job for each periodic one.

-- Of the jobs that an app has declared, those that are the caller's and are dispatched here.
CREATE OR REPLACE FUNCTION pgrelay._jobs_of_app(p_app text) RETURNS SETOF pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgrelay.queue
    WHERE id = ANY (ARRAY(SELECT job_id FROM pgrelay._declared_job WHERE app = p_app))
      AND node_id = pgrelay._this_node() AND channel = job_name
      AND CASE WHEN pgrelay._caller_is_admin() THEN by_admin ELSE pgrelay._caller_manages(owner, by_admin) END;
END
$$;

-- The caller's code has the periodic jobs p_names. This withdraws the app's others, and returns those of p_names that
-- another version of the app has withdrawn.
--
-- In a rolling deploy two versions call it by turns. So a job stays while any worker serves its channel, for 30 seconds
-- after a caller last named it, and if it was made after p_code_loaded_at. But a caller that serves the channel
-- itself has a task that is no longer periodic, and does not wait for that channel's workers to go.
CREATE OR REPLACE FUNCTION pgrelay._reconcile_jobs(p_app text, p_names text[], p_code_loaded_at timestamptz)
RETURNS text[]
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job record;
    v_missing text[] := '{}';
BEGIN
    FOR v_job IN
        SELECT j.id, j.job_name AS name, j.created_at, pgrelay._is_live_job(j) AS is_live, d.was_withdrawn,
               clock_timestamp() - d.declared_at AS unseen_for, pgrelay._channel_needs(c) AS needs
        FROM pgrelay._jobs_of_app(p_app) AS j JOIN pgrelay._declared_job AS d ON d.job_id = j.id
        JOIN pgrelay.channel AS c ON c.name = j.channel
        FOR UPDATE OF d SKIP LOCKED
    LOOP
        IF NOT v_job.is_live THEN
            IF v_job.was_withdrawn AND v_job.name = ANY (p_names) THEN
                v_missing := v_missing || v_job.name;
            END IF;
        ELSIF v_job.name = ANY (p_names) THEN
            UPDATE pgrelay._declared_job SET declared_at = clock_timestamp() WHERE job_id = v_job.id;
        ELSIF v_job.unseen_for > '30 seconds' AND v_job.created_at < p_code_loaded_at
              AND (NOT pgrelay._is_served(v_job.needs) OR EXISTS (
                  SELECT FROM pgrelay._claimer WHERE backend_pid = pg_backend_pid() AND abilities @> v_job.needs)) THEN
            PERFORM FROM pgrelay.queue WHERE id = v_job.id FOR UPDATE SKIP LOCKED;
            CONTINUE WHEN NOT FOUND;
            UPDATE pgrelay._declared_job SET was_withdrawn = pgrelay.cancel(v_job.id) WHERE job_id = v_job.id;
        END IF;
    END LOOP;
    RETURN v_missing;
END
$$;

-- A worker calls this every few seconds.
CREATE OR REPLACE FUNCTION pgrelay._tidy_app(p_app text, p_periodic text[]) RETURNS text[]
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._reconcile_jobs(p_app, p_periodic, pgrelay._backend_started_at(pg_backend_pid()))
$$;

CREATE OR REPLACE FUNCTION pgrelay._declare_job(p_app text, p_name text, p_options jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id bigint;
BEGIN
    IF (pgrelay._managed_job(p_name)).channel <> p_name THEN
        PERFORM pgrelay._reject(format('job "%s" exists, and does not run the task of that name', p_name),
                                'Give the task another name, or unschedule the job.');
    END IF;
    v_id := pgrelay._register_job(pgrelay._new_job(p_name, p_options ->> 'spec'),
                                  (p_options - 'spec') || jsonb_build_object('channel', p_name));
    DELETE FROM pgrelay._declared_job
    WHERE job_id IN (SELECT id FROM pgrelay._jobs_of_app(p_app) WHERE job_name = p_name AND id <> v_id);
    IF NOT EXISTS (SELECT FROM pgrelay._declared_job WHERE job_id = v_id AND app = p_app) THEN
        INSERT INTO pgrelay._declared_job (job_id, app) VALUES (v_id, p_app)
        ON CONFLICT (job_id) DO UPDATE SET app = excluded.app;
    END IF;
END
$$;

-- Whoever owns a channel can read its events and call its task, so a name alone must not be trusted. The channel must be
-- the caller's, the admins', or that of the role which the app names as its owner. It is all NULL if there is none.
CREATE OR REPLACE FUNCTION pgrelay._check_is_task(p_caller text, p_channel pgrelay.channel, p_owner text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_owner text := p_channel.options ->> 'owner';
BEGIN
    IF p_channel.action_type <> 'worker' THEN
        PERFORM pgrelay._reject(format('channel "%s" exists, and is of type "%s"', p_channel.name, p_channel.action_type),
                                'Give the task another name, as in @app.task(name="...").');
    ELSIF v_owner NOT IN (p_caller, coalesce(p_owner, p_caller)) AND NOT pgrelay._owns_channel(p_caller, p_channel) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('channel "%s" belongs to role "%s"', p_channel.name, v_owner),
            HINT = format('Give the task another name. If that role runs this same app, say App(owner="%s").', v_owner);
    END IF;
END
$$;

-- Returns p_name, once it is safe to send a task's arguments there.
CREATE OR REPLACE FUNCTION pgrelay._channel_of_task(p_name text, p_owner text) RETURNS text
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_is_task(pgrelay._caller(), c, p_owner) FROM pgrelay.channel AS c
    WHERE c.name = p_name AND c.dropped_at IS NULL;
    IF NOT FOUND THEN
        PERFORM pgrelay._no_such_channel(p_name);
    END IF;
    RETURN p_name;
END
$$;

-- p_app has the app's name in `app`, options by name in `channels` and `jobs`, and `is_whole`. A task whose channel
-- another role has registered is left as it is, job and all. Returns those of them whose options differ.
CREATE OR REPLACE FUNCTION pgrelay._register_app(p_app jsonb) RETURNS text[]
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_caller text := pgrelay._caller();
    v_name text;
    v_options jsonb;
    v_old pgrelay.channel;
    v_differing text[] := '{}';
BEGIN
    -- A channel comes after the one that it tells of failures.
    FOR v_name, v_options IN
        WITH RECURSIVE told (name, next) AS (
            SELECT key, value ->> 'on_failure' FROM jsonb_each(p_app -> 'channels')
            UNION SELECT name, p_app -> 'channels' -> next ->> 'on_failure' FROM told)
        SELECT name, p_app -> 'channels' -> name FROM told GROUP BY name ORDER BY count(next), name COLLATE "C"
    LOOP
        SELECT * INTO v_old FROM pgrelay.channel WHERE name = v_name AND dropped_at IS NULL;
        PERFORM pgrelay._check_is_task(v_caller, v_old, v_options ->> 'owner');
        -- Code that names no roles keeps those that the channel has.
        v_options := jsonb_build_object('action_type', 'worker', 'owner', v_old.options -> 'owner',
                                        'senders', v_old.senders, 'workers', v_old.options -> 'workers') || v_options;
        IF v_old.name IS NULL OR pgrelay._owns_channel(v_caller, v_old)
           OR NOT (pgrelay._may_work(v_caller, v_old) OR pgrelay._may_send(v_caller, v_old.senders)) THEN
            PERFORM pgrelay._register_channel(v_name, v_options);
            PERFORM pgrelay._declare_job(p_app ->> 'app', v_name, p_app -> 'jobs' -> v_name) WHERE p_app -> 'jobs' ? v_name;
        ELSIF pgrelay._options_of(v_old) - '{senders,workers}'::text[] <> pgrelay._options_of(jsonb_populate_record(
                  v_old, pgrelay._checked_columns('{channel}', v_options, v_caller))) - '{senders,workers}'::text[]
              OR (p_app -> 'jobs' ? v_name AND NOT EXISTS (
                  SELECT FROM pgrelay.queue WHERE job_name = v_name AND pgrelay._is_live_job(queue)
                    AND spec = btrim(p_app -> 'jobs' -> v_name ->> 'spec'))) THEN
            v_differing := v_differing || v_name;
        END IF;
    END LOOP;
    IF (p_app -> 'is_whole')::boolean THEN
        PERFORM pgrelay._reconcile_jobs(p_app ->> 'app', ARRAY(SELECT jsonb_object_keys(p_app -> 'jobs')), now());
        DELETE FROM pgrelay._declared_job WHERE job_id IN (
            SELECT d.job_id FROM pgrelay._declared_job AS d WHERE (SELECT id FROM pgrelay.queue WHERE id = d.job_id) IS NULL
            FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN v_differing;
END
$$;
