-- Storing a job, and what registering a name again keeps.

CREATE OR REPLACE FUNCTION pgrelay._offset_us(text, bigint) RETURNS bigint
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.jitter:offset_us $python$;

-- How long after each of its occurrences the job is due.
CREATE OR REPLACE FUNCTION pgrelay._offset_of(p_job pgrelay.queue) RETURNS interval
LANGUAGE sql STABLE
RETURN interval '1 microsecond' * (
    coalesce(extract(epoch FROM (p_job.options ->> 'delay')::interval) * 1000000, 0) + coalesce(pgrelay._offset_us(
        p_job.job_name, (extract(epoch FROM (p_job.options ->> 'jitter')::interval) * 1000000)::bigint), 0))::float8;

-- When the job is first due. A manual one never is.
CREATE OR REPLACE FUNCTION pgrelay._first_run_at(p_job pgrelay.queue) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_at timestamptz;
BEGIN
    IF p_job.spec IS NULL THEN
        RETURN p_job.start_at;
    END IF;
    v_at := pgrelay._first_occurrence(p_job.spec, p_job.timezone, p_job.start_at);
    IF v_at IS NULL AND (pgrelay._spec_facts(p_job.spec)).form <> 'manual' THEN
        PERFORM pgrelay._reject(format('the spec "%s" has no occurrence left', left(p_job.spec, 200)),
                                'Check it with pgrelay.preview().');
    END IF;
    RETURN coalesce(v_at + pgrelay._offset_of(p_job), 'infinity');
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._remark_on_spec(p_spec text, p_timezone text, p_has_window boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_remark record;
    v_zone text;
BEGIN
    FOR v_remark IN SELECT * FROM pgrelay._spec_remarks(p_spec, p_timezone) LOOP
        IF v_remark.level = 'warning' THEN
            RAISE WARNING USING MESSAGE = v_remark.message, HINT = v_remark.hint;
        ELSE
            RAISE NOTICE USING MESSAGE = v_remark.message, HINT = v_remark.hint;
        END IF;
    END LOOP;

    IF p_timezone IS NULL AND (SELECT follows_zone OR (p_has_window AND own_zone IS NULL) FROM pgrelay._spec_facts(p_spec)) THEN
        SELECT timezone INTO v_zone FROM pgrelay.processor
        WHERE CASE WHEN regexp_replace(timezone, '^Etc/', '') <> regexp_replace(current_setting('TimeZone'), '^Etc/', '')
                   THEN pgrelay._alive(backend_pid, backend_started_at) END
        LIMIT 1;
        IF FOUND THEN
            RAISE WARNING 'this session''s time zone is "%", but a Processor evaluates jobs in "%"',
                current_setting('TimeZone'), v_zone
                USING HINT = format('Add p_timezone := %L, or the zone you mean.', current_setting('TimeZone'));
        END IF;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._zone_setting(p_settings jsonb) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN (SELECT max(value) FROM jsonb_each_text(p_settings) WHERE lower(key) = 'timezone');

-- Refuses a zone that would be misread, unless the job has it already: that job can still be changed in other ways.
CREATE OR REPLACE FUNCTION pgrelay._check_new_zones(p_old pgrelay.queue, p_new pgrelay.queue, p_typed_zone text)
RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_new.spec IS DISTINCT FROM p_old.spec THEN
        PERFORM pgrelay._checked_spec(p_new.spec);
    END IF;
    IF p_new.timezone IS DISTINCT FROM p_old.timezone THEN
        PERFORM pgrelay._checked_zone(p_typed_zone);
    END IF;
    IF pgrelay._zone_setting(p_new.settings) IS DISTINCT FROM pgrelay._zone_setting(p_old.settings) THEN
        PERFORM pgrelay._checked_zone(pgrelay._zone_setting(p_new.settings));
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._remark_on_expiry(p_run_at timestamptz, p_expire_at timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_expire_at <= greatest(nullif(p_run_at, 'infinity'), now()) THEN
        RAISE WARNING 'the job will not run: it expires at %, and is next due at %', p_expire_at, p_run_at
            USING HINT = 'Give a later p_expire_at, or leave it out.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._same_schedule(p_old pgrelay.queue, p_new pgrelay.queue) RETURNS boolean
LANGUAGE sql STABLE
RETURN lower(pgrelay._squeezed(p_old.spec)) IS NOT DISTINCT FROM lower(pgrelay._squeezed(p_new.spec))
    AND p_old.timezone IS NOT DISTINCT FROM p_new.timezone
    AND (p_old.start_at IS NOT DISTINCT FROM p_new.start_at
         OR (p_new.spec IS NOT NULL AND greatest(p_old.start_at, p_new.start_at) <= now()));

-- Runs of one name never overlap, so a new job would wait for an unscheduled namesake that is still running.
CREATE OR REPLACE FUNCTION pgrelay._check_name_is_idle(p_job pgrelay.queue) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_other record;
BEGIN
    SELECT q.owner, q.by_admin INTO v_other FROM pgrelay.lease AS l JOIN pgrelay.queue AS q ON q.id = l.queue_id
    WHERE l.job_name = p_job.job_name AND q.run_id = l.run_id AND q.owner <> p_job.owner LIMIT 1;
    IF FOUND AND NOT pgrelay._caller_is_admin() THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('job "%s" belongs to another role until its last run ends', p_job.job_name),
            HINT = 'Job names are shared by all roles; choose another.';
    ELSIF NOT v_other.by_admin THEN
        RAISE WARNING 'job "%" will not launch until a run of that name by role "%" ends', p_job.job_name, v_other.owner
            USING HINT = 'pgrelay.stop_job() ends that run.';
    END IF;
END
$$;

-- An admin may take over a user's job. The runs that the user queued must not then run the admin's SQL.
CREATE OR REPLACE FUNCTION pgrelay._take_over(p_old pgrelay.queue, p_owner text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay.cancel(id) FROM pgrelay.queue WHERE job_id = p_old.id AND resolution IS NULL;
    RAISE WARNING 'job "%" belonged to role "%", and now belongs to "%"', p_old.job_name, p_old.owner, p_owner
        USING HINT = CASE WHEN p_old.paused THEN 'It is still paused; see pgrelay.resume_job().'
                          ELSE 'To change a job for its owner, SET ROLE to that role first.' END;
END
$$;

-- Has the next poll look again at a workflow's rows that wait for room: those held with the run id 0, and its runs,
-- of which one is enough to admit all that fit.
CREATE OR REPLACE FUNCTION pgrelay._look_for_room(p_job_id bigint) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgrelay.queue SET run_id = NULL WHERE p_job_id IN (id, job_id) AND run_id = 0;
    UPDATE pgrelay.queue SET run_at = now()
    WHERE id = (SELECT min(id) FROM pgrelay.queue
                WHERE workflow_id = p_job_id AND first_run_at IS NULL AND node_id = pgrelay._this_node());
    SELECT pgrelay._wake()
$$;

-- Whether storing p_new, which has been checked, would leave p_old as it is.
CREATE OR REPLACE FUNCTION pgrelay._is_unchanged(p_old pgrelay.queue, p_new pgrelay.queue) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_old.id IS NULL OR p_old.resolution IS NOT NULL THEN
        RETURN false;
    END IF;
    RETURN (p_old.by_admin, p_old.pinned, p_old.track) = (p_new.by_admin, p_new.pinned, p_new.track)
        AND pgrelay._definition(p_old)::text = pgrelay._definition(p_new)::text  -- As jsonb, 1.0 equals 1.00.
        AND (p_old.doubt - 'since') IS NOT DISTINCT FROM pgrelay._doubt_about(p_new.spec, p_new.timezone, p_new.settings);
END
$$;

-- Inserts the job or updates its namesake. p_job has its name, its owner and any options; p_changes has
-- options by name, which override those. One transaction may register thousands, with plans made for an empty queue.
CREATE OR REPLACE FUNCTION pgrelay._register_job(p_job pgrelay.queue, p_changes jsonb DEFAULT '{}') RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_old pgrelay.queue;
    v_as_it_was pgrelay.queue;
    v_keeps_schedule boolean;
    v_typed_zone text;
    v_applied record;
BEGIN
    IF current_setting('pgrelay.applying', true) = 'on' THEN
        v_applied := pgrelay._apply_skips(p_job, p_changes);
        IF v_applied.skips THEN
            RETURN v_applied.job_id;
        END IF;
    END IF;
    p_job := pgrelay._checked_job(p_job, p_changes);
    IF p_job.options ? 'requires' THEN
        PERFORM pgrelay._register_requirements(p_job, p_changes ? 'requires');
    END IF;
    v_typed_zone := pgrelay._squeezed(p_job.timezone);
    p_job.timezone := pgrelay._known_zone(p_job.timezone);
    p_job.run_at := pgrelay._first_run_at(p_job);
    p_job.spec := btrim(p_job.spec, E' \t\r\n');
    p_job.node_id := pgrelay._home_for(p_job.pinned, p_changes ->> 'node');

    -- Claims pass over a job while its row is locked, which a deployment would hold until it commits.
    v_old := pgrelay._managed_job(p_job.job_name);
    IF pgrelay._is_unchanged(v_old, p_job) THEN
        PERFORM pgrelay._remark_on_spec(p_job.spec, v_typed_zone, p_job.options ? 'window') WHERE p_job.spec IS NOT NULL;
        PERFORM pgrelay._remark_on_expiry(v_old.run_at, p_job.expire_at);
        RETURN v_old.id;
    END IF;

    -- The second pass is for a name that another transaction registered meanwhile.
    LOOP
        v_old := pgrelay._locked_job(p_job.job_name, 'Job names are shared by all roles; choose another.');
        PERFORM pgrelay._check_new_zones(v_old, p_job, v_typed_zone);
        PERFORM pgrelay._remark_on_spec(p_job.spec, v_typed_zone, p_job.options ? 'window') WHERE p_job.spec IS NOT NULL;
        EXIT WHEN v_old.id IS NOT NULL;
        PERFORM pgrelay._check_name_is_idle(p_job);
        p_job.id := pgrelay._enqueue(
            p_job.channel, p_job.owner, p_job.by_admin, p_job.payload, p_job.run_at, p_job.expire_at, p_job.track,
            p_job.concurrency_key, p_job.key_hash, p_job.pinned, p_job.node_id, p_job.options, p_job := p_job);
        IF p_job.id IS NOT NULL THEN
            p_job.run_at := pgrelay._inherit_coverage(p_job);
            PERFORM pgrelay._remark_on_past_start(p_job.id) WHERE p_job.options ? 'catch_up';
            PERFORM pgrelay._remark_on_expiry(p_job.run_at, p_job.expire_at), pgrelay._wake(p_job.run_at);
            PERFORM pgrelay._record_change(p_job.id, 'created', NULL, pgrelay._definition(p_job));
            PERFORM pgrelay._note_doubt(p_job.id, pgrelay._doubt_about(p_job.spec, p_job.timezone, p_job.settings));
            RETURN p_job.id;
        END IF;
    END LOOP;

    v_as_it_was := v_old;
    v_old.run_at := pgrelay._release_job(v_old);
    IF v_old.owner <> p_job.owner AND NOT v_old.by_admin THEN
        PERFORM pgrelay._take_over(v_old, p_job.owner);
    END IF;
    v_keeps_schedule := v_old.resolution IS NULL AND pgrelay._same_schedule(v_old, p_job);
    IF v_keeps_schedule THEN
        v_old.run_at := v_old.run_at - pgrelay._offset_of(v_old) + pgrelay._offset_of(p_job);
    ELSE
        -- A run that was cut short is still owed, whatever the new schedule says.
        IF v_old.refire AND v_old.run_id IS NULL AND v_old.resolution IS NULL THEN
            PERFORM pgrelay._add_run(v_old.id, v_old.run_at, 1, v_old.run_at, v_old.paused);
            UPDATE pgrelay.queue SET run_count = run_count + 1, first_run_at = coalesce(first_run_at, now())
            WHERE id = v_old.id AND attempt = 1;
        END IF;
        v_old.period := pgrelay._span_to_keep(v_old);
        v_old.run_at := p_job.run_at;
        v_old.spec_version := v_old.spec_version + 1;
        v_old := jsonb_populate_record(
            v_old, '{"attempt": 1, "scheduled_for": null, "interruptions": 0, "refire": false}');
    END IF;
    UPDATE pgrelay.queue SET
        run_at = v_old.run_at, spec_version = v_old.spec_version, attempt = v_old.attempt,
        scheduled_for = v_old.scheduled_for, interruptions = v_old.interruptions, refire = v_old.refire,
        resolved_at = NULL, resolution = NULL, period = v_old.period,
        spec = p_job.spec, timezone = p_job.timezone, start_at = p_job.start_at, expire_at = p_job.expire_at,
        channel = p_job.channel, payload = p_job.payload, track = p_job.track, detached = p_job.detached,
        owner = p_job.owner, by_admin = p_job.by_admin, run_as = p_job.run_as, login = p_job.login,
        database = p_job.database, settings = p_job.settings, timeout = p_job.timeout,
        max_lateness = p_job.max_lateness, max_retries = p_job.max_retries, on_failure = p_job.on_failure,
        concurrency_key = p_job.concurrency_key, key_hash = p_job.key_hash, log_mode = p_job.log_mode,
        pinned = p_job.pinned, node_id = p_job.node_id, options = p_job.options
    WHERE id = v_old.id;
    UPDATE pgrelay.queue AS r SET
        channel = j.channel, track = 'keyed', key_hash = pgrelay._key_of_runs(j), detached = j.detached, owner = j.owner,
        by_admin = j.by_admin, pinned = j.pinned, node_id = j.node_id, options = j.options
    FROM pgrelay.queue AS j WHERE j.id = v_old.id AND r.job_id = v_old.id;
    IF v_old.options -> 'max_runs' IS DISTINCT FROM p_job.options -> 'max_runs' THEN
        PERFORM pgrelay._look_for_room(v_old.id);
    END IF;
    PERFORM pgrelay._remark_on_expiry(v_old.run_at, p_job.expire_at), pgrelay._wake(v_old.run_at);
    PERFORM pgrelay._remark_on_past_start(v_old.id)
    WHERE p_job.options ? 'catch_up' AND (v_old.options ? 'catch_up' AND v_old.start_at = p_job.start_at) IS NOT TRUE;
    PERFORM pgrelay._record_registration(v_as_it_was);
    PERFORM pgrelay._note_doubt(v_old.id, pgrelay._doubt_about(p_job.spec, p_job.timezone, p_job.settings));
    RETURN v_old.id;
END
$$;
