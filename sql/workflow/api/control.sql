-- Starting, resuming and cancelling runs. Locks are taken in one order: the job's row, the run's, its tasks'.

-- run_job_now() calls this too, with no input.
CREATE OR REPLACE FUNCTION pgrelay._check_input(p_job pgrelay.queue, p_input jsonb) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_keys text[] := ARRAY(SELECT jsonb_array_elements_text(p_job.options -> 'inputs'));
    v_missing text := (SELECT string_agg(format('"%s"', key), ', ') FROM unnest(v_keys) AS key WHERE p_input -> key IS NULL);
BEGIN
    IF v_missing IS NOT NULL THEN
        PERFORM pgrelay._reject(
            format('workflow "%s" needs %s in its input', p_job.job_name, v_missing),
            format('Give it an object with a value for each key, as in pgrelay.start_workflow(%L, %L).', p_job.job_name,
                   (SELECT jsonb_object_agg(key, '...'::text) FROM unnest(v_keys) AS key)));
    END IF;
END
$$;

-- It takes no lock, so any number of transactions may start runs at once, and none holds up the schedule.
CREATE OR REPLACE FUNCTION pgrelay.start_workflow(p_name text, p_input jsonb DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_job pgrelay.queue := pgrelay._managed_job(p_name);
    v_run_id bigint;
BEGIN
    IF v_job.id IS NULL THEN  -- _job_id() tells a job of another role from one that does not exist.
        PERFORM pgrelay._job_id(p_name), pgrelay._no_such_job(p_name);
    ELSIF v_job.channel <> 'pg_relay.workflow' THEN
        PERFORM pgrelay._reject(format('job "%s" is not a workflow', p_name), 'Use pgrelay.run_job_now().');
    ELSIF v_job.expire_at <= now() THEN
        PERFORM pgrelay._refuse_state(format('workflow "%s" has expired', p_name), 'Register it again.');
    ELSIF v_job.options ? 'inputs' THEN
        PERFORM pgrelay._check_input(v_job, p_input);
    END IF;
    IF v_job.options ? 'catch_up' THEN
        PERFORM pgrelay._remark_on_half_done_gap(v_job);
    END IF;
    v_run_id := pgrelay._queue_run(v_job, '{"cause": "manual"}', clock_timestamp());
    IF p_input IS NOT NULL THEN
        PERFORM pgrelay._keep_value('the input', v_run_id, 0, p_input);
    END IF;
    PERFORM pgrelay._wake();
    RETURN v_run_id;
END
$$;
COMMENT ON FUNCTION pgrelay.start_workflow IS
    'Starts a run of a workflow as part of the caller''s transaction, and returns the run''s id.';

-- The job of a run that the caller manages, locked, or a row of NULLs if that is gone.
CREATE OR REPLACE FUNCTION pgrelay._locked_job_of_run(p_run_id bigint) RETURNS pgrelay.queue
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job_id bigint;
    v_job pgrelay.queue;
BEGIN
    SELECT job_id INTO v_job_id FROM pgrelay._workflow_state
    WHERE run_id = p_run_id AND pgrelay._caller_manages(owner, by_admin);
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('there is no workflow run %s', p_run_id),
            HINT = 'Use a run_id from pgrelay.workflow_runs.';
    END IF;
    SELECT * INTO v_job FROM pgrelay.queue WHERE id = v_job_id AND pgrelay._caller_manages(owner, by_admin) FOR UPDATE;
    PERFORM pgrelay._require_home(v_job);
    RETURN v_job;
END
$$;

-- A run keeps the steps that it started with, by name. So a step that was renamed while it was corrected would run
-- its old SQL, and its new SQL would not run.
CREATE OR REPLACE FUNCTION pgrelay._note_renamed_steps(p_run_id bigint, p_steps text[], p_to_run text[], p_current text[])
RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_removed text := (SELECT string_agg(format('"%s"', s), ', ') FROM unnest(p_to_run) AS s WHERE s <> ALL (p_current));
    v_added text := (SELECT string_agg(format('"%s"', s), ', ') FROM unnest(p_current) AS s WHERE s <> ALL (p_steps));
BEGIN
    IF v_removed IS NOT NULL THEN
        RAISE NOTICE USING
            MESSAGE = format('run %s uses the old SQL of steps that the workflow no longer has: %s', p_run_id, v_removed),
            HINT = 'To correct a step, keep its name. To leave it out, name it in p_skip.';
    END IF;
    IF v_added IS NOT NULL THEN
        RAISE NOTICE USING MESSAGE = format('run %s leaves out steps that were added after it started: %s', p_run_id, v_added),
            HINT = 'Only a new run has them.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.retry_workflow(p_run_id bigint, p_from text DEFAULT NULL, p_skip text[] DEFAULT NULL)
RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_job pgrelay.queue := pgrelay._locked_job_of_run(p_run_id);
    v_run pgrelay._workflow_run;
    v_old pgrelay._workflow_graph;
    v_current pgrelay._workflow_graph;
    v_resumed jsonb;
    v_to_run text[];
BEGIN
    -- The update makes a second retry under repeatable read fail, which would not see this one's row.
    UPDATE pgrelay.queue SET paused = paused WHERE id = v_job.id;
    SELECT * INTO v_run FROM pgrelay._workflow_run WHERE run_id = p_run_id
    ORDER BY round DESC, finished_at DESC LIMIT 1 FOR KEY SHARE;
    IF NOT FOUND OR EXISTS (SELECT FROM pgrelay.queue WHERE workflow_run_id = p_run_id AND workflow_id IS NOT NULL) THEN
        RAISE object_in_use USING MESSAGE = format('workflow run %s is in progress', p_run_id),
            HINT = 'Wait for its result, or call pgrelay.cancel_workflow().';
    ELSIF v_run.status = 'ok' AND p_from IS NULL THEN
        PERFORM pgrelay._refuse_state(format('workflow run %s did not fail', p_run_id),
                                      'To do some of it again, name the first such step in p_from.');
    ELSIF v_job.id IS NULL OR v_job.resolution = 'cancelled' THEN
        v_job := pgrelay._locked_job(v_run.name);  -- It may have been unscheduled and registered again.
    END IF;
    IF v_job.channel IS DISTINCT FROM 'pg_relay.workflow' THEN
        PERFORM pgrelay._refuse_state(format('there is no longer a workflow "%s"', v_run.name),
                                      'Register it again with pgrelay.schedule_workflow().');
    ELSIF (v_job.owner, v_job.by_admin, v_job.run_as) IS DISTINCT FROM (v_run.owner, v_run.by_admin, v_run.run_as) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('the owner or role of workflow "%s" has changed since run %s', v_run.name, p_run_id),
            HINT = 'A run goes on only as the role that it began as. Start a new one with pgrelay.start_workflow().';
    -- A run that has succeeded before, or was asked to do its period again, may do so. No other covers time twice.
    ELSIF (v_run.period).from_at < (v_run.period).to_at AND NOT EXISTS (
        SELECT FROM pgrelay._workflow_run WHERE run_id = p_run_id AND (status = 'ok' OR state ? 'again')
    ) AND (SELECT range_agg(part) @> pgrelay._period_range(v_run.period)
           FROM pgrelay._open_parts(v_job, pgrelay._period_range(v_run.period), false) AS part) IS NOT TRUE THEN
        PERFORM pgrelay._refuse_covered(v_job, p_run_id, v_run.period);
    END IF;

    SELECT * INTO v_old FROM pgrelay._workflow_graph WHERE id = v_run.graph_id;
    SELECT * INTO v_current FROM pgrelay._workflow_graph WHERE id = (v_job.options -> 'graph')::bigint;
    v_resumed := pgrelay._ask_workflows('resume', jsonb_build_object(
        'state', v_run.state, 'start', p_from, 'skip', coalesce(p_skip, '{}'),
        'as_started', v_old.steps, 'current', v_current.steps));
    v_to_run := ARRAY(
        SELECT s.name FROM unnest(v_old.step_names) WITH ORDINALITY AS s (name, place)
        WHERE substr(v_resumed #>> '{state,steps}', s.place::integer, 1) = 'w' AND s.name <> ALL (coalesce(p_skip, '{}')));
    -- A step that has since been removed did not keep its channel from being dropped.
    PERFORM pgrelay._check_step(v_job, step) FROM jsonb_array_elements(v_resumed -> 'steps') AS step
    WHERE step ? 'channel' AND step ->> 'name' = ANY (v_to_run);
    PERFORM pgrelay._note_renamed_steps(p_run_id, v_old.step_names, v_to_run, v_current.step_names);
    PERFORM pgrelay._queue_run(
        v_job, v_resumed -> 'state' || jsonb_build_object(
            'graph', pgrelay._store_graph(v_run.name, v_resumed -> 'steps', v_run.graph_id)),
        v_run.scheduled_for, v_run.period, v_run.input, p_run_id);
    PERFORM pgrelay._record_change(v_job.id, 'retried', NULL, jsonb_build_object('run_id', p_run_id)), pgrelay._wake();
    RETURN p_run_id;
END
$$;
COMMENT ON FUNCTION pgrelay.retry_workflow IS
    'Resumes a run from what failed, with each step''s current SQL, and returns the run''s id.';

-- For retry(), which is given the id of any round's audit row. NULL if that ended no run, as when it was skipped.
CREATE OR REPLACE FUNCTION pgrelay._run_audited_in(p_audit pgrelay.log) RETURNS bigint
LANGUAGE sql STABLE
RETURN (SELECT run_id FROM pgrelay._workflow_run WHERE finished_at = p_audit.finished_at AND log_id = p_audit.id);

-- The caller has locked the job of these runs.
CREATE OR REPLACE FUNCTION pgrelay._cancel_runs(p_run_ids bigint[], p_verb text) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_run pgrelay.queue;
    v_row_ids bigint[];
BEGIN
    FOR v_run IN
        SELECT * FROM pgrelay.queue WHERE workflow_run_id = ANY (p_run_ids) AND workflow_id IS NOT NULL
        ORDER BY id FOR UPDATE
    LOOP
        PERFORM pgrelay._require_home(v_run),
                pgrelay._record_change(v_run.workflow_id, 'stopped', NULL, jsonb_build_object('run_id', v_run.workflow_run_id));
        v_row_ids := v_row_ids || v_run.id;
    END LOOP;
    IF v_row_ids IS NOT NULL THEN
        PERFORM pgrelay._ask_workflows('cancel', jsonb_build_object(
            'run_rows', v_row_ids, 'message', format('%s by %s', p_verb, pgrelay._caller())));
    END IF;
    RETURN v_row_ids IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.cancel_workflow(p_run_id bigint) RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._locked_job_of_run(p_run_id);
    RETURN pgrelay._cancel_runs(ARRAY[p_run_id], 'cancelled');
END
$$;
COMMENT ON FUNCTION pgrelay.cancel_workflow IS
    'Ends a run''s steps in progress and starts no more. False if the run was already over.';

-- For stop_job(): the runs in progress of that name, also if it has just been unscheduled.
CREATE OR REPLACE FUNCTION pgrelay._stop_workflow(p_name text) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_run_ids bigint[];
    v_job_id bigint;
BEGIN
    SELECT array_agg(workflow_run_id), min(workflow_id) INTO v_run_ids, v_job_id FROM pgrelay.queue
    WHERE pgrelay._is_workflow_run(queue) AND first_run_at IS NOT NULL AND options ->> 'name' = p_name
      AND pgrelay._caller_manages(owner, by_admin);
    IF v_run_ids IS NOT NULL THEN
        PERFORM pgrelay._locked_job_of_run(v_run_ids[1]), pgrelay._cancel_runs(v_run_ids, 'stopped');
    END IF;
    RETURN v_job_id;
END
$$;
