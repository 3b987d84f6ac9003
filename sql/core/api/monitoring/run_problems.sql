-- Sources of problems with jobs' results and with runs in progress: failing, failed, missed, paused and slow.

-- The audit row of a failing job's latest error.
CREATE OR REPLACE FUNCTION pgrelay._latest_error(p_job pgrelay.queue) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF p_job.last_status = 'error' THEN
        RETURN p_job.last_run_id;
    END IF;
    RETURN (SELECT e.id FROM pgrelay.log AS e
            WHERE e.job_name = p_job.job_name AND e.started_at >= p_job.failing_since AND e.status = 'error'
            ORDER BY e.job_name DESC, e.started_at DESC LIMIT 1);
END
$$;

-- The change that paused a job, which the purge keeps. A job that was adopted or imported as paused has none.
CREATE OR REPLACE FUNCTION pgrelay._paused_at(p_job pgrelay.queue) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((
        SELECT c.changed_at FROM pgrelay._job_change AS c
        WHERE c.name BETWEEN p_job.job_name AND p_job.job_name AND c.job_id = p_job.id AND c.change = 'paused'
        ORDER BY c.name DESC, c.changed_at DESC LIMIT 1), p_job.created_at);
END
$$;

-- A failure is a warning for five minutes, while the run that failed at p_since has an automatic retry to come.
-- A later occurrence's retry does not count, or a problem would turn back into a warning and its alert would clear.
CREATE OR REPLACE FUNCTION pgrelay._severity_of_failure(p_job pgrelay.queue, p_since timestamptz) RETURNS text
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN p_since > clock_timestamp() - interval '5 minutes' AND EXISTS (
        SELECT FROM (SELECT * FROM pgrelay.queue WHERE job_id = p_job.id UNION ALL SELECT p_job.*) AS r
        WHERE r.resolution IS NULL AND NOT r.paused AND r.scheduled_for <= p_since
          AND r.attempt - 1 BETWEEN 1 AND coalesce(
              p_job.max_retries, (SELECT c.max_retries FROM pgrelay.channel AS c WHERE c.name = p_job.channel))
    ) THEN 'warning' ELSE 'problem' END;
END
$$;

-- A run that was only interrupted or skipped says nothing about a job, so it does not end a spell of failures.
-- Pausing a job accepts the failures that it has had, but not that of a later manual run.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_results(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    WITH unwell AS MATERIALIZED (
        SELECT j AS job FROM pgrelay.queue AS j
        WHERE j.job_name IS NOT NULL AND j.last_status <> 'ok'
          AND (j.last_status = 'error' OR j.failing_since IS NOT NULL))
    SELECT k.kind, j.job_name,
           CASE WHEN k.kind = 'failing' THEN pgrelay._severity_of_failure(unwell.job, j.failing_since)
                WHEN pgrelay._was_told(unwell.job) THEN 'warning' ELSE 'problem' END,
           coalesce(j.failing_since, j.last_run_at), format('%s: %s', said.lead, said.reason), said.hint,
           pgrelay._owning_user(j.owner, j.by_admin), NULL,
           said.lead || ': ' || g.message, g.hint || ' ' || said.hint
    FROM unwell CROSS JOIN LATERAL (SELECT (unwell.job).*) AS j
    LEFT JOIN pgrelay.log AS g ON g.id = pgrelay._latest_error(unwell.job)
    CROSS JOIN LATERAL (SELECT CASE
        -- The workflow's run that failed has been resumed, and now only waits for a signal or a delay.
        WHEN j.channel = 'pg_relay.workflow' AND (
            SELECT true FROM pgrelay.queue AS r WHERE r.workflow_id = j.id AND r.scheduled_for = g.scheduled_for
              AND r.options ? 'resting_since_us' AND NOT r.options ? 'failure' LIMIT 1) THEN NULL
        WHEN pgrelay._is_live_job(unwell.job) AND NOT j.paused THEN 'failing'
        WHEN EXISTS (SELECT FROM pgrelay.queue AS r WHERE r.job_id = j.id AND r.resolution IS NULL) THEN NULL
        WHEN j.resolution = 'failed' OR (j.resolution = 'done' AND j.last_status = 'error')
          OR (j.resolution IS NULL AND j.last_run_at > pgrelay._paused_at(unwell.job)) THEN 'failed'
    END OFFSET 0) AS k (kind)
    CROSS JOIN LATERAL (SELECT
        CASE WHEN j.resolution = 'broken' THEN format('Job "%s" has stopped, as its spec is broken', j.job_name)
             ELSE format('Failure of job %s', j.job_name) END,
        format('SQLSTATE %s (its owner and admins see the message)', coalesce(g.sqlstate, 'unknown')),
        CASE WHEN j.resolution = 'broken' THEN 'Register the job again with pgrelay.schedule_job().'
             WHEN g.id IS NULL THEN format('To run it again: SELECT pgrelay.run_job_now(%L);', j.job_name)
             WHEN j.resolution IS NULL THEN format('Remove the cause, then run SELECT pgrelay.retry(%s);', g.id)
             ELSE format('pgrelay.cancel(%s) dismisses it. Or remove the cause, then run SELECT pgrelay.retry(%s);',
                         j.id, g.id) END
    ) AS said (lead, reason, hint)
    WHERE k.kind IS NOT NULL AND j.node_id = (SELECT pgrelay._this_node()) AND (p_owner IS NULL OR j.owner = p_owner);
END
$$;

-- A job that has no occurrence left is done, even if its last one was skipped.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_skips(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT 'missed', j.job_name, 'problem', j.last_run_at,
           format('The latest occurrence of job "%s" was skipped: it was later than p_max_lateness allows.', j.job_name),
           concat(format('To do that work now, run SELECT pgrelay.retry(%s);', j.last_run_id),
                  CASE WHEN j.resolution = 'done' THEN format(' pgrelay.cancel(%s) dismisses it.', j.id) END),
           pgrelay._owning_user(j.owner, j.by_admin), NULL, NULL, NULL
    FROM (SELECT * FROM pgrelay.queue WHERE job_name IS NOT NULL AND last_status <> 'ok' OFFSET 0) AS j
    WHERE j.last_status = 'skipped' AND NOT j.paused AND coalesce(j.resolution, 'done') = 'done'
      AND j.node_id = pgrelay._this_node() AND (p_owner IS NULL OR j.owner = p_owner);
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._problems_of_paused_jobs(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    WITH paused AS MATERIALIZED (
        SELECT j.job_name, pgrelay._owning_user(j.owner, j.by_admin) AS owner, pgrelay._paused_at(j) AS since
        FROM pgrelay.queue AS j
        WHERE j.job_name IS NOT NULL AND j.resolution IS NULL AND j.paused
          AND j.node_id = (SELECT pgrelay._this_node()) AND (p_owner IS NULL OR j.owner = p_owner)
        ORDER BY j.run_at)
    SELECT 'paused', j.job_name, 'warning', j.since,
           format('Job "%s" has been paused for %s.', j.job_name, pgrelay._spell_duration(v_now - j.since)),
           format('Unschedule it if it is no longer wanted, or run SELECT pgrelay.resume_job(%L);', j.job_name),
           j.owner, NULL, NULL, NULL
    FROM paused AS j WHERE j.since < v_now - interval '1 day';
END
$$;

-- Without p_slow_after, no run is slow sooner than this, so the sources need not look into younger runs.
CREATE OR REPLACE FUNCTION pgrelay._least_slow_after() RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN interval '1 minute';

-- How long a run may last before it is slow.
CREATE OR REPLACE FUNCTION pgrelay._slow_after(p_job pgrelay.queue, p_usual interval) RETURNS interval
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_next timestamptz;
    v_period interval;
BEGIN
    IF p_job.options ? 'slow_after' THEN
        RETURN (p_job.options ->> 'slow_after')::interval;
    ELSIF p_usual IS NULL AND p_job.spec IS NOT NULL THEN
        BEGIN
            v_next := pgrelay._next_run_in(p_job.spec, now(), p_job.timezone);
            v_period := pgrelay._next_run_in(p_job.spec, v_next, p_job.timezone) - v_next;
        EXCEPTION WHEN invalid_parameter_value THEN
            NULL;  -- The next launch reports a broken spec.
        END;
    END IF;
    RETURN greatest(pgrelay._least_slow_after(), coalesce(5 * p_usual, least(3 * v_period, '1 hour')));
END
$$;

-- A slow run is a problem if its owner has said so, or once it has cost its job an occurrence.
CREATE OR REPLACE FUNCTION pgrelay._severity_of_slow(p_job pgrelay.queue, p_due_at timestamptz) RETURNS text
LANGUAGE sql VOLATILE
RETURN CASE WHEN p_job.options ? 'slow_after' OR (
    p_job.spec IS NOT NULL AND p_job.resolution IS NULL AND NOT p_job.paused AND p_job.run_at < clock_timestamp()
    AND p_job.run_at <> p_due_at  -- Unmoved during a rule's last run.
) THEN 'problem' ELSE 'warning' END;

-- Of a channel's slow events, only the oldest is reported. A run is a problem, whatever is usual, if its timeout
-- could not end it, as with a caller of claim(), or if its claimer is frozen. A workflow is judged by its whole run,
-- in its own part.
CREATE OR REPLACE FUNCTION pgrelay._problems_of_slow_runs(p_owner text) RETURNS SETOF pgrelay._problem
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_channels text[] := '{}';
    v_lease pgrelay.lease;
    v_job pgrelay.queue;
    v_usual interval;
    v_limit interval;
    v_blocker integer;
    v_since timestamptz;
    v_frozen record;
BEGIN
    FOR v_lease IN
        SELECT * FROM pgrelay.lease
        WHERE node_id = pgrelay._this_node() AND outcome IS NULL AND channel <> 'pg_relay.step' ORDER BY launched_at
    LOOP
        -- An interruption must not hide a lock that the repeat waits for in its turn.
        v_since := v_lease.launched_at;
        IF v_lease.due_at < v_now - pgrelay._least_slow_after()
           AND (SELECT refire FROM pgrelay.queue WHERE id = v_lease.queue_id) THEN
            v_since := CASE WHEN pgrelay._blockers(pgrelay._executing_pid(v_lease)) IS NULL THEN v_since ELSE v_lease.due_at END;
        END IF;
        SELECT j.* INTO v_job FROM pgrelay.queue AS q JOIN pgrelay.queue AS j ON j.id = coalesce(q.job_id, q.id)
        WHERE q.id = v_lease.queue_id AND (p_owner IS NULL OR j.owner = p_owner)
          AND (j.options ? 'slow_after' OR v_since < v_now - pgrelay._least_slow_after()
               OR v_lease.deadline_at < v_now);
        CONTINUE WHEN NOT FOUND OR (v_job.job_name IS NULL AND v_lease.channel = ANY (v_channels));
        v_usual := pgrelay._usual_duration(v_job.job_name, v_job.id);
        v_frozen := pgrelay._why_frozen(CASE WHEN v_lease.processor_id IS NOT NULL THEN v_lease.claimer_pid END);
        v_limit := least(pgrelay._slow_after(v_job, v_usual), v_lease.deadline_at - v_lease.launched_at + '2 seconds',
                         CASE WHEN v_frozen.cause IS NOT NULL THEN pgrelay._least_slow_after() END);
        CONTINUE WHEN v_since + v_limit >= v_now OR pgrelay._lease_status(v_lease) <> 'running';

        v_channels := v_channels || CASE WHEN v_job.job_name IS NULL THEN v_lease.channel END;
        v_blocker := pgrelay._root_blocker(pgrelay._executing_pid(v_lease));
        RETURN QUERY SELECT
            'slow', coalesce(v_job.job_name, v_lease.channel),
            CASE WHEN v_frozen.cause IS NOT NULL OR v_lease.deadline_at + '2 seconds' < v_now THEN 'problem'
                 ELSE pgrelay._severity_of_slow(v_job, v_lease.due_at) END,
            v_since + v_limit,
            concat(coalesce('Job "' || v_job.job_name || '"', format('An event of channel "%s"', v_lease.channel)),
                   ' has run for ', pgrelay._spell_duration(v_now - v_lease.launched_at),
                   CASE WHEN v_since <> v_lease.launched_at THEN ' since it was interrupted' END,
                   ', and usually takes ' || pgrelay._spell_duration(v_usual), '.',
                   ' It waits for a lock held by ' || pgrelay._spell_backend(v_blocker) || '.',
                   ' It waits for a lock held by ' || (v_lease.remote ->> 'blocker') || ' on its server.',
                   ' It cannot end, as ' || v_frozen.cause || '.'),
            coalesce(pgrelay._how_to_end(v_blocker), v_frozen.hint,
                     'pgrelay.running shows what it is doing. If this is normal, set p_slow_after. To end it, run '
                         || 'SELECT pgrelay.stop_job(' || quote_literal(v_job.job_name) || ');',
                     'pgrelay.running shows what it is doing.'),
            pgrelay._owning_user(v_job.owner, v_job.by_admin),
            CASE WHEN v_job.job_name IS NULL THEN v_lease.channel END, NULL, NULL;
    END LOOP;
END
$$;
