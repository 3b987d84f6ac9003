-- Tasks with p_batch, for the batch executor in core's dispatch/batch.sql. They wait on the track 'event', where claims
-- take them too. A batch does not move their runs on: it queues a report for the next poll, and so never locks a run.

-- Locks the first p_limit tasks of a line, and gives those of the commonest step. It gives none if a claim must see to
-- any of them. `is_empty` says that none is due.
CREATE OR REPLACE FUNCTION pgrelay._lock_tasks(
    p_line pgrelay._line, p_from_at timestamptz, p_from_id bigint, p_now timestamptz, p_limit integer,
    OUT ids bigint[], OUT action text, OUT timeout interval, OUT is_empty boolean)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_task pgrelay.queue;
    v_run_rows bigint[];
    v_has_held boolean;
BEGIN
    SELECT array_agg(front.id ORDER BY front.run_at, front.id), array_agg(DISTINCT (front.options -> 'run_row')::bigint),
           bool_or(front.refire OR front.hold IS NOT NULL)
    INTO ids, v_run_rows, v_has_held FROM (
        SELECT q.id, q.run_at, q.options, q.run_as, q.refire, q.hold FROM pgrelay.queue AS q
        WHERE pgrelay._waits_in(q, p_line) AND q.run_at <= p_now AND (q.run_at, q.id) >= (p_from_at, p_from_id)
        ORDER BY q.run_at, q.id LIMIT p_limit FOR UPDATE SKIP LOCKED) AS front
    GROUP BY front.options -> 'graph', front.options -> 'step', front.run_as ORDER BY count(*) DESC, min(front.id) LIMIT 1;
    is_empty := ids IS NULL;
    SELECT * INTO v_task FROM pgrelay.queue WHERE id = ids[1];
    IF NOT FOUND OR v_has_held OR NOT pgrelay._may_share_a_batch(v_task, p_now)
       OR EXISTS (SELECT FROM pgrelay.queue WHERE id = ANY (v_run_rows) AND options ? 'stop')
       -- The steps of a manual run wait, in its place, for late commits and required jobs.
       OR (EXISTS (SELECT FROM pgrelay.queue AS r WHERE r.id = ANY (v_run_rows) AND pgrelay._is_manual_with_period(r))
           AND (SELECT j.options ? 'requires' OR EXISTS (SELECT FROM pgrelay._settles_in(j))
                FROM pgrelay._job_named(v_task.options ->> 'name') AS j)) THEN
        ids := NULL;
        RETURN;
    END IF;
    SELECT g.steps -> (v_task.options -> 'step')::integer ->> 'payload', v_task.timeout INTO action, timeout
    FROM pgrelay._workflow_graph AS g WHERE g.id = (v_task.options -> 'graph')::bigint;
END
$$;

-- False if a claim may have to refuse or hold the tasks of this one's workflow.
CREATE OR REPLACE FUNCTION pgrelay._may_share_a_batch(p_task pgrelay.queue, p_now timestamptz) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (p_task.run_as IS NULL
            OR pgrelay._launch_refusal(p_task.owner, p_task.by_admin, p_task.run_as, p_task.channel, NULL) IS NULL)
        AND NOT EXISTS (SELECT FROM pgrelay._freeze AS f
                        WHERE f.to_at > p_task.run_at AND f.from_at <= p_now AND p_task.options ->> 'name' LIKE f.jobs_like)
        AND (SELECT options ? 'window' FROM pgrelay.queue WHERE id = (
                SELECT workflow_id FROM pgrelay.queue WHERE id = (p_task.options -> 'run_row')::bigint)) IS NOT TRUE;
END
$$;

-- For each of these tasks, what the Processor would set for it under a lease: an array of names and values, as text.
CREATE OR REPLACE FUNCTION pgrelay._settings_of_tasks(p_ids bigint[], p_role_path text) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT (SELECT (
            ARRAY[['pgrelay.task_id', q.id::text], ['pgrelay.job_name', q.options ->> 'name']]
            || CASE WHEN (q.period).to_at IS NOT NULL THEN ARRAY[
                   ['pgrelay.period_from', to_json((q.period).from_at) #>> '{}'],
                   ['pgrelay.period_to', to_json((q.period).to_at) #>> '{}']] END
            || CASE WHEN q.run_as IS NOT NULL THEN ARRAY[['role', q.run_as], ['search_path', p_role_path]] END)::text
            FROM pgrelay.queue AS q WHERE q.id = t.id)
        FROM unnest(p_ids) AS t (id));
END
$$;

-- Queues the reports of tasks that have succeeded, and removes those whose success is not audited. The arrays are those
-- of _consume_events(). claim_bytes bounds how many reports one claim takes.
CREATE OR REPLACE FUNCTION pgrelay._report_tasks(p_ids bigint[], p_started timestamptz[], p_finished timestamptz[]) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_task pgrelay.queue := (SELECT q FROM pgrelay.queue AS q WHERE q.id = (array_remove(p_ids, NULL))[1]);
BEGIN
    PERFORM pgrelay._queue_report(
        v_task, jsonb_build_object('report_to', v_task.options -> 'run_row', 'of_batch', true, 'claim_bytes', 4096 * count(*)),
        json_agg(json_build_array(q.id, q.attempt, pgrelay._to_micros(p_started[t.place]),
                                  pgrelay._to_micros(p_finished[t.place]), q.options))::text, clock_timestamp())
    FROM unnest(p_ids) WITH ORDINALITY AS t (id, place)
    CROSS JOIN LATERAL (SELECT id, attempt, options FROM pgrelay.queue WHERE id = t.id LIMIT 1) AS q
    GROUP BY (t.place - 1) / 32;
    DELETE FROM pgrelay.queue WHERE id = ANY (p_ids) AND log_mode = 'errors';
END
$$;
