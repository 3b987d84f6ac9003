-- What `pg_relay export` and `pg_relay apply` ask of the server. Both follow from the declared options.

-- The names of the caller's jobs and channels that this transaction has changed, and of some that others have changed
-- meanwhile. Changes to jobs are on record, except those written by hand and moves between nodes. Where either is
-- possible, the jobs' rows are searched too.
CREATE OR REPLACE FUNCTION pgrelay._changed_names() RETURNS text[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN ARRAY(
        SELECT c.name FROM pgrelay._job_change AS c
        WHERE c.changed_at >= now() AND (v_viewer.is_admin OR pgrelay._owns(v_viewer.name, c.owner, c.by_admin))
        UNION
        SELECT j.job_name FROM pgrelay.queue AS j
        WHERE v_viewer.is_admin AND (has_table_privilege(v_viewer.name::name, 'pgrelay.queue', 'UPDATE') OR pgrelay._in_cluster())
          AND pgrelay._is_live_job(j) AND age(j.xmin) <= 0
        UNION
        SELECT c.name FROM pgrelay.channel AS c WHERE v_viewer.is_admin AND age(c.xmin) <= 0);
END
$$;

-- What the caller may register. `subject` is server, channel, recurring, once, workflow, alert or freeze.
-- `role` is the owner of a job that no admin registered. `options` are those that are not at their defaults, in their
-- declared order, as [{"name", "value"}].
-- p_names, unless it is NULL, selects among the jobs and channels.
CREATE OR REPLACE FUNCTION pgrelay._definitions(p_names text[] DEFAULT NULL)
RETURNS TABLE (subject text, name text, options jsonb, paused boolean, role text)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET intervalstyle = postgres_verbose
SET jit = off SET enable_seqscan = off AS $$
DECLARE
    v_viewer record := pgrelay._viewer();
BEGIN
    RETURN QUERY
    WITH declared AS MATERIALIZED (SELECT * FROM pgrelay._option),
    registered (subjects, name, options, paused, role) AS MATERIALIZED (
        SELECT '{channel}'::text[], c.name, pgrelay._options_of(c), c.paused, NULL FROM pgrelay.channel AS c
        WHERE v_viewer.is_admin AND c.dropped_at IS NULL AND NOT starts_with(c.name, 'pg_relay.')
          AND (p_names IS NULL OR c.name = ANY (p_names))
        UNION ALL
        SELECT pgrelay._subjects_of(j), j.job_name, pgrelay._options_of(j), j.paused, pgrelay._owning_user(j.owner, j.by_admin)
        FROM pgrelay.queue AS j
        WHERE pgrelay._is_live_job(j) AND (v_viewer.is_admin OR pgrelay._owns(v_viewer.name, j.owner, j.by_admin))
          AND (p_names IS NULL OR j.job_name = ANY (p_names)))
    SELECT 'server', s.name, jsonb_agg(jsonb_build_object('name', o.name, 'value', o.value) ORDER BY o.name), false, NULL
    FROM pgrelay._server AS s, LATERAL (VALUES ('dsn', to_jsonb(s.dsn)), ('users', to_jsonb(s.users))) AS o (name, value)
    WHERE v_viewer.is_admin AND o.value IS NOT NULL GROUP BY s.name
    UNION ALL
    SELECT coalesce(r.subjects[3], r.subjects[2], r.subjects[1]), r.name, (
               SELECT jsonb_agg(jsonb_build_object('name', o.name, 'value', CASE o.type
                   WHEN 'interval' THEN to_jsonb(ltrim((r.options ->> o.name)::interval::text, '@ '))
                   WHEN 'jsonb' THEN to_jsonb((r.options -> o.name)::text)
                   ELSE r.options -> o.name END) ORDER BY o.position)
               FROM declared AS o
               WHERE o.subject = ANY (r.subjects) AND r.options -> o.name NOT IN ('null', coalesce(o.fallback, 'null'))),
           r.paused, r.role
    FROM registered AS r
    UNION ALL
    SELECT 'alert', a.name, jsonb_agg(jsonb_build_object('name', o.name, 'value', o.value) ORDER BY o.name), false, NULL
    FROM pgrelay._alert AS a, LATERAL (
        VALUES ('channel', to_jsonb(a.channel)), ('kinds', to_jsonb(a.kinds)), ('subjects', to_jsonb(nullif(a.subjects, '%')))
    ) AS o (name, value)
    WHERE v_viewer.is_admin AND o.value IS NOT NULL GROUP BY a.name
    UNION ALL
    SELECT 'freeze', f.name, jsonb_agg(jsonb_build_object('name', o.name, 'value', o.value) ORDER BY o.name), false, NULL
    FROM pgrelay._freeze AS f, LATERAL (
        VALUES ('during', concat('[', to_jsonb(nullif(f.from_at, '-infinity')) #>> '{}', ',',
                                 to_jsonb(nullif(f.to_at, 'infinity')) #>> '{}', ')')), ('jobs', nullif(f.jobs, '%'))
    ) AS o (name, value)
    WHERE v_viewer.is_admin AND o.value IS NOT NULL GROUP BY f.name;
END
$$;

-- Tells `pg_relay apply` what a statement did with a definition, in an INFO message, which no setting can
-- silence. p_verdict is registered, altered or paused, or why a job was skipped: past, ended or expired.
CREATE OR REPLACE FUNCTION pgrelay._tell_apply(p_kind text, p_name text, p_verdict text DEFAULT 'registered') RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('pgrelay.applying', true) = 'on' THEN
        RAISE INFO USING ERRCODE = 'RL017', MESSAGE = coalesce(p_name, ''), DETAIL = p_kind || ' ' || p_verdict;
    END IF;
END
$$;

-- Why a job with these options has nothing left to run, or NULL if it has. p_old is its namesake, if any.
CREATE OR REPLACE FUNCTION pgrelay._why_over(p_options jsonb, p_old pgrelay.queue) RETURNS text
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_at timestamptz := p_options ->> 'at';
    v_spec text := p_options ->> 'spec';
BEGIN
    IF v_at < clock_timestamp() AND v_at <> now() AND v_at IS DISTINCT FROM p_old.start_at THEN
        RETURN 'past';
    ELSIF p_old.id IS NULL AND (p_options ->> 'expire_at')::timestamptz <= now() THEN
        RETURN 'expired';
    ELSIF v_spec IS NULL OR pgrelay._next_run_in(v_spec, clock_timestamp(), p_options ->> 'timezone') IS NOT NULL THEN
        RETURN NULL;
    END IF;
    -- A spec that never had an occurrence is either "manual" or a mistake, which registering reports.
    RETURN CASE WHEN pgrelay._next_run_in(v_spec, 'epoch', p_options ->> 'timezone') IS NOT NULL THEN 'ended' END;
END
$$;

-- While the setting pgrelay.applying is on, registering a job starts here. A file is applied again and again, and by
-- any admin, so two kinds of job are left out: one that is just so already, which keeps the admin who owns it, and one
-- that is over, which may have run although its history has been purged.
CREATE OR REPLACE FUNCTION pgrelay._apply_skips(p_job pgrelay.queue, p_changes jsonb, OUT skips boolean, OUT job_id bigint)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_wanted jsonb := pgrelay._options_of(p_job) || p_changes;
    v_old pgrelay.queue := pgrelay._managed_job(p_job.job_name);
    v_why_over text;
BEGIN
    skips := coalesce(
        v_old.by_admin = p_job.by_admin AND v_old.resolution IS NULL AND pgrelay._options_of(v_old) = v_wanted
        AND pgrelay._launch_refusal(v_old.owner, v_old.by_admin, v_old.run_as, v_old.channel, NULL) IS NULL, false);
    IF NOT skips AND (v_wanted ->> 'at')::timestamptz < clock_timestamp() THEN
        v_old := pgrelay._locked_job(p_job.job_name);  -- So that it cannot run and end after this look.
    END IF;
    IF NOT skips THEN
        v_why_over := pgrelay._why_over(v_wanted, v_old);
        skips := v_why_over IS NOT NULL;
    END IF;
    -- The file has given the job an end, and is applied after that. The old spec must not go on.
    IF v_why_over = 'ended' AND v_old.id IS NOT NULL
       AND pgrelay._squeezed(v_old.spec) IS DISTINCT FROM pgrelay._squeezed(v_wanted ->> 'spec') THEN
        PERFORM pgrelay.unschedule_job(p_job.job_name);
        v_old := NULL;
    END IF;
    PERFORM pgrelay._tell_apply('job', p_job.job_name, coalesce(
        v_why_over, CASE WHEN p_job.id IS NULL THEN 'registered' ELSE 'altered' END));
    job_id := v_old.id;
END
$$;

-- Pausing or resuming a job starts here. `pg_relay apply` leaves a job unlocked that is just so already, and does not
-- miss one that it has skipped as being over.
CREATE OR REPLACE FUNCTION pgrelay._apply_skips_pause(p_name text, p_paused boolean) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('pgrelay.applying', true) IS DISTINCT FROM 'on' THEN
        RETURN false;
    END IF;
    PERFORM pgrelay._tell_apply('job', p_name, 'paused') WHERE p_paused;
    RETURN coalesce((pgrelay._managed_job(p_name)).paused = p_paused,
                    current_setting('pgrelay.skipped_jobs', true)::jsonb ? p_name, false);
END
$$;
