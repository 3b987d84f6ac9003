-- The one way into pgrelay.log.

-- What a channel's p_log := 'errors' leaves out. A retry's success ends a failure, and a task's result is waited for.
CREATE OR REPLACE FUNCTION pgrelay._is_bare_success(p_row pgrelay.log) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_row.status = 'ok' AND p_row.cause = 'event' AND p_row.message IS NULL AND p_row.output IS NULL;

-- `problems` must still tell a channel that works from one that fails or stands still. So a success is noted, if it is the
-- first in a second or the first after an error. Rows are only added and removed, so no run waits for another.
CREATE OR REPLACE FUNCTION pgrelay._note_unlogged_success(p_channel text, p_at timestamptz, p_run_id bigint) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_noted_at timestamptz := pgrelay._last_unlogged_success(p_channel);
BEGIN
    IF v_noted_at < greatest(p_at - interval '1 second', least(p_at, pgrelay._last_result_at(p_channel, 'error'))) THEN
        DELETE FROM pgrelay._unlogged_success WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgrelay._unlogged_success WHERE channel = p_channel FOR UPDATE SKIP LOCKED));
        INSERT INTO pgrelay._unlogged_success VALUES (p_channel, p_at, p_run_id);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._last_unlogged_success(p_channel text) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((SELECT max(finished_at) FROM pgrelay._unlogged_success
                     WHERE channel = p_channel AND finished_at <= clock_timestamp()), '-infinity');
END
$$;

-- pgspot: PS001, PS005 its callers have pinned the search_path.
CREATE OR REPLACE FUNCTION pgrelay._audit(p_rows pgrelay.log[], p_may_renumber boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    v_rows pgrelay.log[] := p_rows;
    v_success record;
BEGIN
    FOR v_success IN
        SELECT * FROM (SELECT r.channel, pg_catalog.max(r.finished_at) AS at, pg_catalog.max(r.id) AS id
                       FROM pg_catalog.unnest(p_rows) AS r WHERE pgrelay._is_bare_success(r) GROUP BY 1 OFFSET 0) AS s
        WHERE (SELECT c.options ? 'log' FROM pgrelay.channel AS c WHERE c.name = s.channel)
    LOOP
        PERFORM pgrelay._note_unlogged_success(v_success.channel, v_success.at, v_success.id);
        v_rows := ARRAY(SELECT r FROM pg_catalog.unnest(v_rows) AS r
                        WHERE NOT (r.channel = v_success.channel AND pgrelay._is_bare_success(r)));
    END LOOP;
    INSERT INTO pgrelay.log SELECT * FROM pg_catalog.unnest(v_rows);
EXCEPTION WHEN unique_violation THEN
    IF NOT p_may_renumber THEN
        RAISE;
    END IF;
    -- The run drew its id while the sequence was behind the tables. With that id, it could never end.
    PERFORM pgrelay._advance_ids();
    PERFORM pgrelay._audit(p_may_renumber := false, p_rows := ARRAY(
        SELECT pg_catalog.jsonb_populate_record(r, pg_catalog.jsonb_build_object(
            'id', CASE WHEN EXISTS (SELECT FROM pgrelay.log WHERE id = r.id)
                       THEN pg_catalog.nextval('pgrelay.log_id_seq') ELSE r.id END))
        FROM pg_catalog.unnest(p_rows) AS r));
END
$$;

-- Why a row is to run. Every claim and finish evaluates it, so it tests columns rather than call _kind() three times.
CREATE OR REPLACE FUNCTION pgrelay._cause(p_row pgrelay.queue) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN p_row.workflow_run_id IS NOT NULL THEN 'step'
    WHEN p_row.attempt > 1 THEN 'retry'
    WHEN p_row.backfill IS NOT NULL THEN 'backfill'
    WHEN p_row.job_id IS NOT NULL AND p_row.scheduled_for IS NULL THEN 'manual'
    WHEN p_row.job_id IS NOT NULL OR p_row.job_name IS NOT NULL THEN 'schedule'
    ELSE 'event'
END;

-- Withdrawing a row ends no run, so nothing follows from it but this audit row.
CREATE OR REPLACE FUNCTION pgrelay._audit_withdrawal(p_row pgrelay.queue, p_message text) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._audit(ARRAY[jsonb_populate_record(NULL::pgrelay.log, jsonb_build_object(
        'id', nextval('pgrelay.log_id_seq'), 'queue_id', coalesce(p_row.job_id, p_row.id),
        'scheduled_for', coalesce(p_row.scheduled_for, nullif(p_row.run_at, 'infinity')),
        'started_at', clock_timestamp(), 'finished_at', clock_timestamp(), 'skipped_slots', 0,
        'attempt', p_row.attempt, 'node_id', p_row.node_id, 'status', 'cancelled', 'cause', pgrelay._cause(p_row),
        'channel', p_row.channel, 'owner', p_row.owner, 'message', p_message,
        'period', CASE WHEN pgrelay._kind(p_row) = 'extra_run' AND p_row.attempt > 1 THEN p_row.period END,
        'job_name', (SELECT job_name FROM pgrelay.queue WHERE id = coalesce(p_row.job_id, p_row.id))))])
$$;
