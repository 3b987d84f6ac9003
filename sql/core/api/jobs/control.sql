-- Managing a job by name. Everything that waits takes its locks in one order: the job's row, the rows
-- of its retries and manual runs, the lease. No lock is held while a run is in progress.

-- The job with that name if the caller manages it, or a row of NULLs. It takes no lock.
CREATE OR REPLACE FUNCTION pgrelay._managed_job(p_name text) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_job pgrelay.queue;
BEGIN
    SELECT * INTO v_job FROM pgrelay.queue
    WHERE job_name = p_name AND pgrelay._is_live_job(queue) AND pgrelay._caller_manages(owner, by_admin);
    RETURN v_job;
END
$$;

-- The job with that name, locked, or a row of NULLs.
CREATE OR REPLACE FUNCTION pgrelay._locked_job(p_name text, p_hint_if_refused text DEFAULT NULL) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_job pgrelay.queue;
BEGIN
    -- The check comes before the lock, so that nobody can hold up another role's job by naming it.
    SELECT * INTO v_job FROM pgrelay.queue
    WHERE job_name = p_name AND pgrelay._is_live_job(queue)
      AND pgrelay._caller_manages(owner, by_admin)
    FOR UPDATE;
    IF NOT FOUND AND EXISTS (
        SELECT FROM pgrelay.queue
        WHERE job_name = p_name AND pgrelay._is_live_job(queue)
          AND NOT pgrelay._caller_manages(owner, by_admin)
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('job "%s" belongs to another role', p_name),
            HINT = coalesce(p_hint_if_refused, format(
                'Only its owner and members of pgrelay_admin have the right to manage it, and this is role "%s".',
                pgrelay._caller()));
    END IF;
    PERFORM pgrelay._require_home(v_job);
    RETURN v_job;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._no_such_job(p_name text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE undefined_object USING
        MESSAGE = format('there is no job "%s"', left(p_name, 200)),
        HINT = coalesce('Did you mean "' || pgrelay._nearest_job(p_name) || '"?', 'See pgrelay.list_scheduled_jobs().');
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._job_id(p_name text) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id bigint := (pgrelay._locked_job(p_name)).id;
BEGIN
    IF v_id IS NULL THEN
        PERFORM pgrelay._no_such_job(p_name);
    END IF;
    RETURN v_id;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._job_state(p_id bigint)
RETURNS TABLE (job_id bigint, name text, state text, next_run_at timestamptz)
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT j.job_id, j.name, CASE WHEN j.paused AND j.state = 'running' THEN 'paused' ELSE j.state END, j.next_run_at
    FROM pgrelay._job AS j
    -- With the name, either of two indexes finds the one row. Otherwise the planner may read all of queue_job_name.
    WHERE j.job_id = p_id AND j.name = (SELECT job_name FROM pgrelay.queue WHERE id = p_id)
$$;

CREATE OR REPLACE FUNCTION pgrelay.unschedule_job(p_name text)
RETURNS TABLE (job_id bigint, name text, state text, next_run_at timestamptz)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    job_id := pgrelay._job_id(p_name);
    PERFORM pgrelay.cancel(job_id);
    RETURN QUERY SELECT job_id, p_name, 'unscheduled', NULL::timestamptz;
END
$$;
COMMENT ON FUNCTION pgrelay.unschedule_job IS 'Withdraws a job and frees its name. A run in progress finishes.';

-- Retries and re-fires pause with their job; a manual run does not.
CREATE OR REPLACE FUNCTION pgrelay._set_paused(p_id bigint, p_paused boolean) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._record_change(id, CASE WHEN p_paused THEN 'paused' ELSE 'resumed' END,
                                  jsonb_build_object('paused', paused), jsonb_build_object('paused', p_paused))
    FROM pgrelay.queue WHERE id = p_id AND paused <> p_paused;
    UPDATE pgrelay.queue SET paused = p_paused WHERE id = p_id OR (job_id = p_id AND scheduled_for IS NOT NULL)
$$;

CREATE OR REPLACE FUNCTION pgrelay.pause_job(p_name text)
RETURNS TABLE (job_id bigint, name text, state text, next_run_at timestamptz)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF NOT pgrelay._apply_skips_pause(p_name, true) THEN
        PERFORM pgrelay._set_paused(pgrelay._job_id(p_name), true);
    END IF;
    RETURN QUERY SELECT * FROM pgrelay._job_state((pgrelay._managed_job(p_name)).id);
END
$$;
COMMENT ON FUNCTION pgrelay.pause_job IS 'Stops a job from launching. A run in progress finishes.';

CREATE OR REPLACE FUNCTION pgrelay.resume_job(p_name text)
RETURNS TABLE (job_id bigint, name text, state text, next_run_at timestamptz)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF NOT pgrelay._apply_skips_pause(p_name, false) THEN
        PERFORM pgrelay._set_paused(pgrelay._job_id(p_name), false), pgrelay._wake();
    END IF;
    RETURN QUERY SELECT * FROM pgrelay._job_state((pgrelay._managed_job(p_name)).id);
END
$$;
COMMENT ON FUNCTION pgrelay.resume_job IS 'Lets a paused job launch again. If it missed occurrences, it fires once.';

CREATE OR REPLACE FUNCTION pgrelay.run_job_now(p_name text)
RETURNS TABLE (job_id bigint, name text, state text, next_run_at timestamptz)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_id bigint := pgrelay._job_id(p_name);
    v_job pgrelay.queue := (SELECT j FROM pgrelay.queue AS j WHERE j.id = v_id);
BEGIN
    IF v_job.options ? 'inputs' THEN
        PERFORM pgrelay._check_input(v_job, NULL);
    END IF;
    IF v_job.options ?& '{graph,catch_up}' THEN
        PERFORM pgrelay._remark_on_half_done_gap(v_job);
    END IF;
    -- The time tells runs apart, in pgrelay.scheduled_for and in an email's Message-ID.
    PERFORM pgrelay._add_run(v_id, clock_timestamp(), 1, NULL), pgrelay._record_change(v_id, 'triggered');
    RETURN QUERY SELECT * FROM pgrelay._job_state(v_id);
END
$$;
COMMENT ON FUNCTION pgrelay.run_job_now IS 'Adds one run of a job, even a paused one, and leaves its schedule alone.';

-- A claim cannot read the lease until this transaction ends, so the intent is never seen after the signal.
-- A job that stops itself is ended by the next poll instead.
CREATE OR REPLACE FUNCTION pgrelay.stop_job(p_name text)
RETURNS TABLE (job_id bigint, name text, state text, next_run_at timestamptz)
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id bigint;
    v_run_id bigint;
BEGIN
    IF pgrelay._has_workflow_runs(p_name) THEN
        job_id := pgrelay._stop_workflow(p_name);
    END IF;
    -- The run itself may have locked the job, so that lock is taken only to wait for a claim in progress.
    WHILE job_id IS NULL LOOP
        -- By name, because the run may be of a job that has just been unscheduled.
        UPDATE pgrelay.lease AS l SET ending = 'stop', ending_detail = format('stopped by %s', pgrelay._caller())
        FROM pgrelay.queue AS q
        WHERE l.job_name = p_name AND l.node_id = pgrelay._this_node() AND q.id = l.queue_id
          AND l.outcome IS NULL AND pgrelay._caller_manages(q.owner, q.by_admin)
        RETURNING l.run_id, coalesce(q.job_id, q.id) INTO v_run_id, job_id;
        EXIT WHEN FOUND OR v_id IS NOT NULL;
        v_id := pgrelay._job_id(p_name);
    END LOOP;
    IF job_id IS NULL THEN
        RAISE NOTICE 'job "%" is not running', p_name;
    ELSE
        PERFORM pgrelay._record_change(job_id, 'stopped', NULL, jsonb_build_object('run_id', v_run_id)),
                pgrelay._end_worker(v_run_id), pgrelay._wake()
        WHERE v_run_id IS NOT NULL;
        SELECT j.job_id INTO v_id FROM pgrelay._job AS j
        WHERE j.name = p_name AND pgrelay._caller_manages(j.owner, j.by_admin);
    END IF;

    IF v_id IS NULL THEN
        RETURN QUERY SELECT job_id, p_name, 'unscheduled', NULL::timestamptz;
    ELSE
        RETURN QUERY SELECT * FROM pgrelay._job_state(v_id);
    END IF;
END
$$;
COMMENT ON FUNCTION pgrelay.stop_job IS 'Ends a job''s run in progress. The schedule goes on.';
