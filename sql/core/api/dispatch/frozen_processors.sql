-- A backend that is blocked on a full socket heeds no timeout, so a frozen Processor's control connection
-- would keep its leases, and its batches their rows, for ever. The other Processors end them.
--
-- pg_stat_activity tells when a control connection last spoke, and a batch's query starts with its Processor's
-- id. With track_activities off it shows neither, so polls and batches then leave traces of their own.

CREATE OR REPLACE FUNCTION pgrelay._note_poll() RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgrelay.processor SET polled_at = clock_timestamp()
    WHERE id = ANY (ARRAY(
        SELECT id FROM pgrelay.processor
        WHERE backend_pid = pg_backend_pid()
          AND coalesce(abs(date_part('epoch', clock_timestamp() - polled_at)) > 1, true)
        FOR UPDATE SKIP LOCKED))
$$;

-- The id of the Processor that sent a batch, from its query.
CREATE OR REPLACE FUNCTION pgrelay._batch_sender(p_query text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN substring(p_query FROM E'^/\\*batch of ([0-9a-f-]{36})\\*/');

-- The lock is only a label in pg_locks. Nothing waits for it.
CREATE OR REPLACE FUNCTION pgrelay._label_batch() RETURNS boolean
LANGUAGE sql VOLATILE
RETURN CASE WHEN NOT current_setting('track_activities')::boolean THEN pg_try_advisory_xact_lock_shared(
    hashtext('pg_relay batch'), hashtext(pgrelay._batch_sender(current_query()))) END;

-- It has no more than pgrelay's own right to signal pgrelay's backends.
CREATE OR REPLACE FUNCTION pgrelay._end_stuck_backends(p_silence interval) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
    WITH ours AS MATERIALIZED (
        SELECT a.pid, a.query, a.wait_event, p.id AS controls,
               coalesce(a.state_change, p.polled_at) < now() - p_silence AS silent
        FROM pg_stat_activity AS a
        LEFT JOIN pgrelay.processor AS p ON (p.backend_pid, p.backend_started_at) = (a.pid, a.backend_start)
        WHERE a.usename = current_user AND a.datname = current_database())
    SELECT pg_terminate_backend(pid) FROM ours
    WHERE CASE
        WHEN controls IS NOT NULL THEN silent AND wait_event IN ('ClientWrite', 'ClientRead')
        WHEN wait_event = 'ClientWrite' AND silent IS NOT false THEN coalesce(
            hashtext(pgrelay._batch_sender(query))::oid,
            (SELECT min(k.objid) FROM pg_locks AS k
             WHERE k.pid = ours.pid AND k.locktype = 'advisory' AND k.classid = hashtext('pg_relay batch')::oid)
        ) NOT IN (SELECT hashtext(controls::text)::oid FROM ours WHERE controls IS NOT NULL)
    END
$$;
