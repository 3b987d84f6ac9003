-- How an event of the caller's stands, with the fields of pg_relay.tasks.handle.State. One statement reads the
-- queue and the log, so an event that is ending is seen in one or the other.
CREATE OR REPLACE FUNCTION pgrelay._task_state(p_id bigint) RETURNS json
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN (
        WITH event AS (
            SELECT * FROM pgrelay.queue
            WHERE id = p_id AND job_name IS NULL AND job_id IS NULL AND pgrelay._caller_manages(owner, by_admin)),
        audit AS (
            SELECT * FROM pgrelay.log
            WHERE queue_id = p_id AND job_name IS NULL AND pgrelay._caller_manages(owner, false)
            ORDER BY finished_at DESC, id DESC LIMIT 100)
        SELECT json_strip_nulls(json_build_object(
            'status', CASE
                WHEN e.id IS NULL THEN CASE WHEN latest.status IN ('ok', 'cancelled', 'expired') THEN latest.status ELSE 'gone' END
                WHEN e.resolution IS NOT NULL THEN e.resolution
                WHEN l.run_id IS NOT NULL THEN 'running'
                WHEN e.expire_at <= clock_timestamp() THEN 'expired'
                ELSE 'waiting' END,
            'channel', coalesce(e.channel, latest.channel), 'payload', e.payload,
            'output', latest.output, 'message', coalesce(l.ending_detail, latest.message),
            'attempts', coalesce(l.attempt, ran.attempt, 0),
            'sent_at', coalesce(e.created_at, latest.scheduled_for),
            'started_at', coalesce(l.launched_at, ran.started_at),
            'first_started_at', least(l.launched_at, (SELECT min(started_at) FROM audit
                                                      WHERE status IN ('ok', 'error', 'interrupted'))),
            'finished_at', CASE WHEN l.run_id IS NULL THEN ran.finished_at END,
            'errors', (SELECT json_agg(json_build_object('message', coalesce(message, ''), 'detail', coalesce(detail, ''))
                                       ORDER BY finished_at, id)
                       FROM audit WHERE status = 'error'),
            'is_uncommitted', e.created_at = now() AND pg_current_xact_id_if_assigned() IS NOT NULL,
            'snapshot', CASE WHEN current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
                             THEN now() END))
        FROM (SELECT) AS one
        LEFT JOIN event AS e ON true
        LEFT JOIN pgrelay.lease AS l ON l.run_id = e.run_id AND pgrelay._run_status(l.run_id) = 'running'
        LEFT JOIN (SELECT * FROM audit ORDER BY finished_at DESC, id DESC LIMIT 1) AS latest ON true
        LEFT JOIN (SELECT * FROM audit WHERE status IN ('ok', 'error', 'interrupted')
                   ORDER BY finished_at DESC, id DESC LIMIT 1) AS ran ON true);
END
$$;
