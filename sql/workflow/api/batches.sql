-- Tasks with p_batch, for the batch executor in core's dispatch/batch.sql. They wait on the track 'event', where claims
-- take them too. A batch does not move their runs on: it queues a report for the next poll, and so never locks a run.

-- Locks the first p_limit tasks of a line, and gives those of the commonest step. It gives none if a claim may have
-- to hold, withdraw or refuse any of them, or if one is a repeat after a crash. `is_empty` says that none is due.
CREATE OR REPLACE FUNCTION pgrelay._lock_tasks(
    p_line pgrelay._line, p_from_at timestamptz, p_from_id bigint, p_now timestamptz, p_limit integer,
    OUT ids bigint[], OUT action text, OUT timeout interval, OUT is_empty boolean)
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_task pgrelay.queue;
    v_run_rows bigint[];
    v_needs_claim boolean;
BEGIN
    SELECT array_agg(front.id ORDER BY front.run_at, front.id), array_agg(DISTINCT (front.options -> 'run_row')::bigint),
           bool_or(front.refire OR front.hold IS NOT NULL)
    INTO ids, v_run_rows, v_needs_claim FROM (
        SELECT q.id, q.run_at, q.options, q.run_as, q.refire, q.hold FROM pgrelay.queue AS q
        WHERE pgrelay._waits_in(q, p_line) AND q.run_at <= p_now AND (q.run_at, q.id) >= (p_from_at, p_from_id)
        ORDER BY q.run_at, q.id LIMIT p_limit FOR UPDATE SKIP LOCKED) AS front
    GROUP BY front.options -> 'graph', front.options -> 'step', front.run_as ORDER BY count(*) DESC, min(front.id) LIMIT 1;
    is_empty := ids IS NULL;
    SELECT * INTO v_task FROM pgrelay.queue WHERE id = ids[1];
    IF NOT FOUND OR v_needs_claim OR pgrelay._may_hold_tasks(v_run_rows)
       OR EXISTS (SELECT FROM pgrelay._freezes_in_force(v_task.options ->> 'name', v_task.run_at, p_now))
       OR EXISTS (SELECT FROM pgrelay.queue WHERE id = ANY (v_run_rows) AND options ? 'stop')
       OR (v_task.run_as IS NOT NULL
           AND pgrelay._launch_refusal(v_task.owner, v_task.by_admin, v_task.run_as, v_task.channel, NULL) IS NOT NULL) THEN
        ids := NULL;
        RETURN;
    END IF;
    SELECT g.steps -> (v_task.options -> 'step')::integer ->> 'payload', v_task.timeout INTO action, timeout
    FROM pgrelay._workflow_graph AS g WHERE g.id = (v_task.options -> 'graph')::bigint;
END
$$;

-- The settings of each of these tasks: an array of names and values, as text. Under a lease the Processor's job_settings.py
-- chooses them. _run_batch() adds pgrelay.run_id and pgrelay.scheduled_for. A task with p_settings or a window is in no
-- batch, and the role's lock_timeout is left out because the Processor cancels a batch that waits for a lock.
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
-- of _consume_events(). One report is for up to 32 tasks, and its claim_bytes bounds how many reports one claim takes.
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
