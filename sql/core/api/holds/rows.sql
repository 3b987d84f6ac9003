-- Held rows: those that are due and must wait. plpy/pg_relay_server/holds decides which, and until when.

-- A row is held only while it has the run_at that its hold gave it. So any other change of run_at ends the hold.
CREATE OR REPLACE FUNCTION pgrelay._is_held(p_row pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (p_row.run_at = p_row.held_until) IS TRUE;

-- The row's run_at, were it not held. For a job that is its next occurrence, with its delay and jitter.
CREATE OR REPLACE FUNCTION pgrelay._due_at(p_row pgrelay.queue) RETURNS timestamptz
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN pgrelay._is_held(p_row) THEN p_row.held_from ELSE p_row.run_at END;

-- The expression of the index queue_hold.
CREATE OR REPLACE FUNCTION pgrelay._hold_key(p_row pgrelay.queue) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN p_row.hold ->> 'key';

-- Since when a held row counts as late. NULL while it waits on purpose.
CREATE OR REPLACE FUNCTION pgrelay._late_since(p_row pgrelay.queue) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN CASE WHEN pgrelay._is_held(p_row) THEN to_timestamp((p_row.hold -> 'late_us')::float8 / 1000000) END;

-- Python has no infinity, and gives the end of the calendar instead.
CREATE OR REPLACE FUNCTION pgrelay._or_never(p_at timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN p_at >= '10000-01-01 00:00+00' THEN 'infinity' ELSE p_at END;

-- Makes locked rows due as they were. A claim then decides afresh, and may hold them again.
CREATE OR REPLACE FUNCTION pgrelay._release(p_ids bigint[]) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_now_us bigint := pgrelay._to_micros(clock_timestamp());
BEGIN
    UPDATE pgrelay.queue AS q SET run_at = pgrelay._due_at(q), held_from = NULL, held_until = NULL, hold = jsonb_strip_nulls(
        jsonb_build_object(
            'key', 'released', 'since_us', q.hold -> 'since_us',
            'excused_us', int8smaller((q.hold -> 'excused_us')::bigint, v_now_us),
            'thaw_us', int8smaller((q.hold -> 'thaw_us')::bigint, v_now_us)))
    WHERE q.id = ANY (p_ids);
END
$$;

-- Releases a locked job that is about to change, its retries and manual runs, and its steps. Returns the job's run_at.
CREATE OR REPLACE FUNCTION pgrelay._release_job(p_job pgrelay.queue) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._release(array_agg(held.id)), pgrelay._wake() FROM (
        SELECT p_job.id WHERE pgrelay._is_held(p_job)
        UNION ALL
        SELECT r.id FROM pgrelay.queue AS r WHERE r.job_id = p_job.id AND pgrelay._is_held(r)
        UNION ALL
        SELECT t.id FROM pgrelay.queue AS t
        WHERE t.workflow_run_id = ANY (ARRAY(SELECT workflow_run_id FROM pgrelay.queue WHERE workflow_id = p_job.id))
          AND t.node_id = p_job.node_id AND pgrelay._is_held(t)) AS held
    HAVING count(*) > 0;
    RETURN pgrelay._due_at(p_job);
END
$$;

-- Rows whose run_at is over a minute old only because they waited on purpose: one that has just been released, and a
-- job that is catching up on what came due while it was held.
CREATE OR REPLACE FUNCTION pgrelay._excused_rows() RETURNS SETOF bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_before timestamptz := statement_timestamp() - pgrelay._late_after();
BEGIN
    RETURN QUERY
    SELECT q.id FROM pgrelay.queue AS q, pgrelay._from_micros((q.hold -> 'excused_us')::bigint) AS excused_at
    WHERE q.hold IS NOT NULL AND pgrelay._hold_key(q) COLLATE "C" = 'released' AND q.run_at < v_before
      AND (excused_at > v_before OR (
          q.run_at BETWEEN pgrelay._from_micros((q.hold -> 'since_us')::bigint) - pgrelay._late_after() AND excused_at
          AND (q.run_id IS NOT NULL OR q.last_run_at > v_before)));
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._check_window(p_window text) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._check_name('the window', p_window);
    SELECT pgrelay._ask('check_window', p_window)
$$;

-- The job that a row belongs to, be it the job's own, one of its extra runs, or a task.
CREATE OR REPLACE FUNCTION pgrelay._job_name_of(p_row pgrelay.queue) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(p_row.job_name, (SELECT j.job_name FROM pgrelay.queue AS j WHERE j.id = p_row.job_id), p_row.options ->> 'name');

-- A workflow's run that was given its period without a launch, so that its steps must wait for that period to be ready.
CREATE OR REPLACE FUNCTION pgrelay._is_manual_with_period(p_run pgrelay.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_run.options ->> 'cause' = 'manual' AND (p_run.period).from_at < (p_run.period).to_at;

-- The freezes of a job that were in force at some time from p_from to p_to.
CREATE OR REPLACE FUNCTION pgrelay._freezes_in_force(p_job_name text, p_from timestamptz, p_to timestamptz)
RETURNS SETOF pgrelay._freeze
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pgrelay._freeze AS f WHERE f.to_at > p_from AND f.from_at <= p_to AND p_job_name LIKE f.jobs_like;
END;

-- Whether anything but a freeze may hold the tasks of these runs of one workflow. If so, a claim puts them through
-- holds/gate.py, and a batch leaves them to a claim.
CREATE OR REPLACE FUNCTION pgrelay._may_hold_tasks(p_run_rows bigint[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN j.options ? 'window' THEN true
                        WHEN runs.has_manual THEN j.options ? 'requires' OR EXISTS (SELECT FROM pgrelay._settles_in(j)) END
            FROM (SELECT max(r.workflow_id) AS job_id, bool_or(pgrelay._is_manual_with_period(r)) AS has_manual
                  FROM pgrelay.queue AS r WHERE r.id = ANY (p_run_rows)) AS runs
            JOIN pgrelay.queue AS j ON j.id = ANY (ARRAY[runs.job_id])) IS TRUE;
END
$$;

-- The live job of that name, whoever owns it: any role may require any job, as any may ask covered() of it.
CREATE OR REPLACE FUNCTION pgrelay._job_named(p_name text) RETURNS pgrelay.queue
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT j FROM pgrelay.queue AS j WHERE j.job_name = p_name AND pgrelay._is_live_job(j) LIMIT 1);
END
$$;
