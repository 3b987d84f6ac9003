-- Removing old rows. A NULL p_limit means all of them.

-- Called when a p_on_failure channel is told of the failure of this event or job, whose row the caller has locked.
CREATE OR REPLACE FUNCTION pgrelay._note_told(p_id bigint) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgrelay.queue SET told_at = clock_timestamp() WHERE id = p_id
$$;

-- A row stays while it is running, or while a retry or manual run still needs its options.
CREATE OR REPLACE FUNCTION pgrelay._purge_queue(p_before timestamptz, p_limit integer) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    WITH purged AS (
        DELETE FROM pgrelay.queue WHERE id = ANY (ARRAY(
            SELECT q.id FROM pgrelay.queue AS q
            WHERE q.resolved_at <= p_before AND q.run_id IS NULL AND q.node_id = pgrelay._this_node()
              AND NOT EXISTS (SELECT FROM pgrelay.queue AS r
                              WHERE r.job_id = q.id AND (r.resolved_at IS NULL OR r.run_id IS NOT NULL))
            ORDER BY q.resolved_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) FROM purged
$$;

-- A live job's latest result stays, however seldom the job runs.
CREATE OR REPLACE FUNCTION pgrelay._purge_log(p_from timestamptz, p_before timestamptz, p_limit integer) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    WITH purged AS (
        DELETE FROM pgrelay.log WHERE id = ANY (ARRAY(
            SELECT g.id FROM pgrelay.log AS g
            WHERE g.finished_at BETWEEN p_from AND p_before
              AND (g.job_name IS NULL OR g.id IS DISTINCT FROM (
                  SELECT j.last_run_id FROM pgrelay.queue AS j WHERE j.id = g.queue_id AND j.resolution IS NULL))
            ORDER BY g.finished_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) FROM purged
$$;

-- Purges among the next p_limit old rows, and is true if there are more. The results that stay would be read again
-- on every round, so the session remembers how far it has got past them. It starts again each hour.
CREATE OR REPLACE FUNCTION pgrelay._sweep_log(p_before timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_hour text := floor(extract(epoch FROM now()) / 3600);
    v_from timestamptz := coalesce(
        (nullif(current_setting('pgrelay.log_cursor', true), '')::jsonb ->> v_hour)::timestamptz, '-infinity');
    v_last timestamptz := (SELECT finished_at FROM pgrelay.log WHERE finished_at BETWEEN v_from AND p_before
                           ORDER BY finished_at OFFSET p_limit - 1 LIMIT 1);
BEGIN
    IF pgrelay._purge_log(v_from, coalesce(v_last, p_before), p_limit) < p_limit AND v_last IS NOT NULL THEN
        PERFORM set_config('pgrelay.log_cursor', jsonb_build_object(v_hour, v_last + interval '1 microsecond')::text, false);
    END IF;
    RETURN v_last IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._purge_job_changes(p_before timestamptz, p_limit integer) RETURNS bigint
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    WITH purged AS (
        DELETE FROM pgrelay._job_change WHERE id = ANY (ARRAY(
            SELECT id FROM pgrelay._job_change WHERE changed_at <= p_before
            ORDER BY changed_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) FROM purged
$$;

-- A receipt is kept while its email can be retried: a job's or a step's as long as the audit log, and an event's
-- as long as the event too.
CREATE OR REPLACE FUNCTION pgrelay._purge_email_receipts(p_before timestamptz, p_limit integer) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM pgrelay._email_receipt WHERE message_key = ANY (ARRAY(
        SELECT r.message_key FROM pgrelay._email_receipt AS r
        WHERE r.kept_at <= p_before AND (
            SELECT true FROM pgrelay.queue AS q WHERE q.id = r.queue_id AND q.job_name IS NULL) IS NULL
          AND (SELECT true FROM pgrelay.queue AS q WHERE q.job_id = r.queue_id LIMIT 1) IS NULL
        ORDER BY r.kept_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
$$;

CREATE OR REPLACE FUNCTION pgrelay._has_workflows() RETURNS boolean
LANGUAGE sql STABLE
RETURN to_regclass('pgrelay._workflow_run') IS NOT NULL;

-- True if it purged any, and so may have left some.
CREATE OR REPLACE FUNCTION pgrelay._purge_workflows(p_before timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pgrelay._has_workflows() THEN
        RETURN false;
    END IF;
    RETURN pgrelay._purge_workflow_runs(p_before, p_limit) > 0;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.purge_queue(p_older_than interval DEFAULT '7 days') RETURNS bigint
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._check_duration('p_older_than', nullif(p_older_than, '0'));
    SELECT pgrelay._purge_queue(clock_timestamp() - p_older_than, NULL)
$$;
COMMENT ON FUNCTION pgrelay.purge_queue IS 'Removes rows resolved that long ago, and returns how many.';

CREATE OR REPLACE FUNCTION pgrelay.purge_log(p_older_than interval DEFAULT '30 days') RETURNS bigint
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._check_duration('p_older_than', nullif(p_older_than, '0'));
    SELECT pgrelay._purge_job_changes(clock_timestamp() - p_older_than, NULL),
           pgrelay._purge_email_receipts(clock_timestamp() - p_older_than, NULL),
           pgrelay._purge_workflows(clock_timestamp() - p_older_than, NULL);
    SELECT pgrelay._purge_log('-infinity', clock_timestamp() - p_older_than, NULL)
$$;
COMMENT ON FUNCTION pgrelay.purge_log IS
    'Removes audit rows that old, except each live job''s latest, and returns how many.';

CREATE OR REPLACE FUNCTION pgrelay._check_retention(p_what text, p_value interval) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._check_duration(p_what, p_value);
    IF p_value < '10 minutes' THEN
        RAISE WARNING '% is % seconds, and Processors will remove whatever is older', p_what, date_part('epoch', p_value)
            USING HINT = 'A number without a unit is seconds. For days, write it as in "90 days".';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay.set_retention(
    p_queue interval DEFAULT NULL, p_log interval DEFAULT NULL, p_snapshots interval DEFAULT NULL,
    OUT queue interval, OUT log interval, OUT snapshots interval)
LANGUAGE sql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._check_retention('p_queue', p_queue), pgrelay._check_retention('p_log', p_log),
           pgrelay._check_retention('p_snapshots', p_snapshots);
    UPDATE pgrelay.retention AS r
    SET queue = coalesce(p_queue, r.queue), log = coalesce(p_log, r.log), snapshots = coalesce(p_snapshots, r.snapshots)
    RETURNING r.queue, r.log, r.snapshots
$$;
COMMENT ON FUNCTION pgrelay.set_retention IS
    'Sets how long Processors keep resolved rows, audit rows and health snapshots. NULL leaves one as it is.';

-- One small round of housekeeping. True if there is more to do.
CREATE OR REPLACE FUNCTION pgrelay._tidy() RETURNS boolean
LANGUAGE plpgsql VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    v_batch constant integer := 1000;
    v_keep pgrelay.retention;
    v_suspects uuid[];
    v_snapshots bigint;
    v_has_more boolean;
BEGIN
    PERFORM pgrelay._advance_ids(), pgrelay._note_original();
    SELECT * INTO v_keep FROM pgrelay.retention;
    -- A Processor may reconnect meanwhile, so only a look at the backends after the lock can declare it gone.
    v_suspects := ARRAY(SELECT id FROM pgrelay.processor WHERE NOT pgrelay._alive(backend_pid, backend_started_at)
                        FOR UPDATE SKIP LOCKED);
    PERFORM pg_stat_clear_snapshot();
    DELETE FROM pgrelay.processor WHERE id = ANY (v_suspects) AND NOT pgrelay._alive(backend_pid, backend_started_at);
    -- NOT EXISTS would be planned as a join, which stale statistics can turn into a scan of the leases for each mark.
    DELETE FROM pgrelay._commit_mark WHERE run_id = ANY (ARRAY(
        SELECT m.run_id FROM pgrelay._commit_mark AS m
        WHERE (SELECT true FROM pgrelay.lease AS l WHERE l.run_id = m.run_id) IS NULL FOR UPDATE SKIP LOCKED));
    DELETE FROM pgrelay.health_snapshot WHERE id = ANY (ARRAY(
        SELECT id FROM pgrelay.health_snapshot WHERE taken_at <= now() - v_keep.snapshots
        ORDER BY taken_at LIMIT v_batch FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS v_snapshots = ROW_COUNT;
    PERFORM pgrelay._purge_email_receipts(now() - v_keep.log, v_batch);
    v_has_more := pgrelay._sweep_log(now() - v_keep.log, v_batch)
        OR pgrelay._purge_workflows(now() - v_keep.log, v_batch);
    v_has_more := greatest(v_snapshots, pgrelay._purge_queue(now() - v_keep.queue, v_batch),
                           pgrelay._purge_job_changes(now() - v_keep.log, v_batch)) = v_batch OR v_has_more;
    -- Not while rounds come one after another: each try holds up the start and end of runs for a moment.
    IF NOT v_has_more AND pgrelay._dead_leases() > 2000 THEN
        PERFORM pgrelay._next_lease_generation();
    END IF;
    RETURN v_has_more;
END
$$;
