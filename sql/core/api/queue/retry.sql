-- Retrying by hand.

-- The latest run of the event or job with that id. Its audit row may have been purged, or left out by p_log, so
-- the queue row has the last word on how it ended.
CREATE OR REPLACE FUNCTION pgrelay._latest_run(p_id bigint) RETURNS pgrelay.log
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_row pgrelay.queue;
    v_run pgrelay.log;
BEGIN
    SELECT * INTO v_row FROM pgrelay.queue
    WHERE id = p_id AND pgrelay._kind(queue) IN ('job', 'event') AND pgrelay._caller_manages(owner, false);
    SELECT * INTO v_run FROM pgrelay.log
    WHERE pgrelay._caller_manages(owner, false) AND id = coalesce(
        v_row.last_run_id, (SELECT max(id) FROM pgrelay.log WHERE queue_id = p_id GROUP BY queue_id));
    IF v_run.id IS NULL AND (v_row.resolution = 'failed' OR v_row.attempt > 1 OR v_row.last_status = 'ok') THEN
        v_run := jsonb_populate_record(v_run, jsonb_build_object(
            'queue_id', v_row.id, 'job_name', v_row.job_name, 'channel', v_row.channel, 'status', 'error',
            'attempt', v_row.attempt, 'scheduled_for', coalesce(v_row.scheduled_for, v_row.run_at)));
    END IF;
    IF v_row.last_status = 'ok' AND v_run.status <> 'ok' THEN
        v_run.id := NULL;
        v_run.status := 'ok';
    END IF;
    RETURN v_run;
END
$$;

-- For a message. A run that is known only from its queue row has no id.
CREATE OR REPLACE FUNCTION pgrelay._spell_run(p_run pgrelay.log) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce('run ' || p_run.id, format('the latest run of %s', p_run.queue_id));

-- The run with that id, or else the latest run of the event or job with that id.
CREATE OR REPLACE FUNCTION pgrelay._run_to_retry(p_id bigint) RETURNS pgrelay.log
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_run pgrelay.log;
    v_latest pgrelay.log := pgrelay._latest_run(p_id);
BEGIN
    SELECT * INTO v_run FROM pgrelay.log WHERE id = p_id AND pgrelay._caller_manages(owner, false);

    -- Ids from release 0.1, which counted rows and runs apart, can name both.
    IF v_run.id IS NULL OR (v_run.status = 'ok' AND v_latest.status <> 'ok' AND v_latest.job_name IS NULL) THEN
        v_run := v_latest;
    ELSIF v_latest.status = 'error' AND v_latest.job_name IS NULL AND v_run.queue_id <> p_id THEN
        RAISE WARNING '% is taken to be a run''s id, but a failed event has the same id', p_id
            USING HINT = format('To retry that event, use its run''s id, %s.', v_latest.id);
    END IF;

    IF v_run.queue_id IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('there is no run %s, nor any run of an event or job %1$s', p_id),
            HINT = 'Use an id or a queue_id from pgrelay.log, or a run_id from pgrelay.scheduled_job_runs().';
    ELSIF v_run.status = 'ok' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('%s did not fail', pgrelay._spell_run(v_run)),
            HINT = 'To do the work again, use pgrelay.run_job_now() or pgrelay.notify().';
    END IF;
    RETURN v_run;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._refuse_covered(p_job pgrelay.queue, p_run_id bigint, p_period pgrelay._period) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('another run has covered the period of run %s, or is running it', p_run_id),
        HINT = format('To run what is left of it: SELECT pgrelay.backfill(%L, %L, %L, p_exact := true); '
                      'To run all of it, add p_again := true.', p_job.job_name, p_period.from_at, p_period.to_at);
END
$$;

-- An occurrence has at most one run waiting or in progress. The caller has locked the job's row.
CREATE OR REPLACE FUNCTION pgrelay._retry_job(p_job pgrelay.queue, p_run pgrelay.log) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_id bigint;
BEGIN
    IF p_run.cause = 'backfill' AND (p_run.period).to_at IS NULL THEN
        PERFORM pgrelay._reject(format('run %s records the end of a backfill, and has no period to run again', p_run.id),
                                'Call pgrelay.backfill() for the time that is left.');
    ELSIF EXISTS (SELECT FROM pgrelay.lease WHERE job_name = p_job.job_name AND scheduled_for = p_run.scheduled_for) THEN
        RAISE object_in_use USING MESSAGE = format('%s is being retried now', pgrelay._spell_run(p_run)),
            HINT = 'Wait for its result.';
    ELSIF (p_run.period).is_fixed AND (p_run.period).from_at < (p_run.period).to_at
          AND pgrelay._first_open_part(p_job, pgrelay._period_range(p_run.period), false) IS NULL THEN
        PERFORM pgrelay._refuse_covered(p_job, p_run.id, p_run.period);
    ELSIF EXISTS (SELECT FROM pgrelay.log
                  WHERE job_name = p_run.job_name AND started_at >= p_run.started_at AND queue_id = p_job.id
                    AND scheduled_for = p_run.scheduled_for AND status = 'ok') THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('a retry of run %s has succeeded', p_run.id),
            HINT = 'To do the work again, use pgrelay.run_job_now().';
    END IF;
    IF p_job.spec IS NOT NULL AND p_job.refire AND p_job.run_id IS NULL AND p_job.resolution IS NULL
       AND p_run.status = 'interrupted' AND p_run.cause = 'schedule' AND p_run.scheduled_for = (
           SELECT scheduled_for FROM pgrelay.log WHERE id = p_job.last_run_id) THEN
        RETURN;  -- The job's own row is due again for it already.
    END IF;

    -- A retry that is overdue becomes due now, or p_max_lateness would skip it.
    UPDATE pgrelay.queue SET run_at = CASE WHEN attempt > 1 THEN now() ELSE least(run_at, now()) END, paused = false
    WHERE (job_id = p_job.id OR (id = p_job.id AND spec IS NULL)) AND resolution IS NULL AND run_id IS NULL
      AND coalesce(scheduled_for, run_at) = p_run.scheduled_for;
    IF FOUND THEN
        PERFORM pgrelay._wake();
    ELSE
        v_id := pgrelay._add_run(p_job.id, now(), p_run.attempt + 1, p_run.scheduled_for, p_period := p_run.period);
        UPDATE pgrelay.queue SET message_prefix = p_run.message_prefix WHERE id = v_id;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.retry(p_run_id bigint) RETURNS bigint
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_run pgrelay.log := pgrelay._run_to_retry(p_run_id);
    v_row pgrelay.queue;
BEGIN
    IF v_run.cause = 'step' THEN
        PERFORM pgrelay._reject(format('run %s is of one step of a workflow', v_run.id),
                                'Call pgrelay.retry_workflow() with the run_id from pgrelay.workflow_runs.');
    ELSIF v_run.channel = 'pg_relay.workflow' AND pgrelay._has_workflows() THEN
        PERFORM pgrelay.retry_workflow(run_id) FROM pgrelay._run_audited_in(v_run) AS run_id WHERE run_id IS NOT NULL;
        IF FOUND THEN
            RETURN v_run.queue_id;
        END IF;
    END IF;
    SELECT * INTO v_row FROM pgrelay.queue
    WHERE id = v_run.queue_id AND pgrelay._caller_manages(owner, by_admin) FOR UPDATE;
    IF NOT FOUND OR (pgrelay._kind(v_row) = 'job' AND v_row.resolution = 'cancelled') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the %s of %s is no longer queued',
                             CASE WHEN v_run.job_name IS NULL THEN 'event' ELSE 'job' END, pgrelay._spell_run(v_run)),
            HINT = 'It has since succeeded, expired, or been merged, unscheduled or purged.';
    ELSIF v_row.channel NOT IN ('pg_relay.adhoc', 'pg_relay.workflow') THEN
        PERFORM pgrelay._channel_for(pgrelay._caller(), v_row.channel);
    END IF;
    PERFORM pgrelay._require_home(v_row);

    IF pgrelay._kind(v_row) = 'job' THEN
        PERFORM pgrelay._record_change(v_row.id, 'retried', NULL, jsonb_build_object('run_id', v_run.id));
        PERFORM pgrelay._retry_job(v_row, v_run);
    ELSIF v_row.run_id IS NOT NULL THEN
        RAISE object_in_use USING MESSAGE = format('the event of %s is running now', pgrelay._spell_run(v_run)),
            HINT = 'Wait for its result.';
    ELSE
        PERFORM pgrelay._requeue_events(ARRAY[v_row.id]);
    END IF;
    RETURN v_row.id;
END
$$;
COMMENT ON FUNCTION pgrelay.retry IS
    'Runs a failed run again, now, given its id or that of its event or job. Returns the latter.';
